//! The entries of dictionaries, and the attributes of objects.

use super::heap::{FIRST_FIELD, Heap, MAX_ITEMS};
use std::collections::HashSet;
use std::rc::Rc;

const MAX_BASES: usize = 8;
const MAX_SLOTS: u64 = 64;

/// Fields of a type.
const BASIC_SIZE: u64 = 32;
const FLAGS: u64 = 168;
const MEMBERS: u64 = 240;
const BASE: u64 = 256;
const DICT: u64 = 264;
const DICT_OFFSET: u64 = 288;

const INLINE_VALUES: u64 = 1 << 2;
const MANAGED_DICT: u64 = 1 << 4;
const HEAP_TYPE: u64 = 1 << 9;

/// The address of a key, and that of its value.
pub type Entry = (u64, u64);

impl Heap<'_> {
    /// A large dictionary gives only its oldest entries.
    pub fn entries(&self, dict: u64) -> Rc<[Entry]> {
        let read = || {
            let keys = self.pointer(self.of_type(dict, "dict")?, 32)?;
            self.keyed(keys, self.pointer(dict, 40))
        };
        self.dicts.get(dict, read).unwrap_or_default()
    }

    /// `values`: they are kept apart from the keys, which other dictionaries share.
    fn keyed(&self, keys: u64, values: Option<u64>) -> Option<Rc<[Entry]>> {
        let (count, first, has_hashes) = if self.layout.minor < 11 {
            let size = self.word(keys, 8).filter(|size| *size < 1 << 31)?;
            let width = [1 << 8, 1 << 16].into_iter().filter(|it| size >= *it).count();
            (self.word(keys, 32)?, 40 + (size << width), true)
        } else {
            let index_bytes = 1u64 << self.byte(keys, 9).filter(|log| *log < 32)?;
            (self.word(keys, 24)?, 32 + index_bytes, self.byte(keys, 10)? == 0)
        };
        let (first, stride) = if has_hashes { (first + 8, 24) } else { (first, 16) };
        let (count, header) = match values.filter(|_| self.layout.minor >= 13) {
            Some(values) => (count.min(self.byte(values, 0)?.into()), 8),
            None => (count, 0),
        };
        let (count, first) = (count.min(MAX_ITEMS), keys.wrapping_add(first));
        let values = match values {
            Some(values) => self.pointers(values.wrapping_add(header), count, 8)?,
            None => self.pointers(first.wrapping_add(8), count, stride)?,
        };
        let entries = self.pointers(first, count, stride)?.into_iter().zip(values);
        Some(entries.filter(|(key, value)| *key != 0 && *value != 0).collect())
    }

    pub fn lookup(&self, entries: &[Entry], name: &str) -> Option<u64> {
        let is_it = |key: u64| self.string(key).is_some_and(|key| &*key == name);
        entries.iter().find(|(key, _)| is_it(*key)).map(|(_, value)| *value)
    }

    /// An instance's own attribute, a class's, or a module's variable.
    pub fn attribute(&self, object: u64, name: &str) -> Option<u64> {
        let in_slot = || self.slots(object).find(|it| &*it.0 == name).map(|it| it.1);
        self.lookup(&self.own_entries(object).unwrap_or_default(), name).or_else(in_slot)
    }

    /// The name of an attribute that has this value.
    pub fn attribute_with(&self, object: u64, value: u64) -> Option<Rc<str>> {
        let entries = self.own_entries(object).unwrap_or_default();
        let key = entries.iter().find(|it| it.1 == value).and_then(|it| self.string(it.0));
        key.or_else(|| self.slots(object).find(|it| it.1 == value).map(|it| it.0))
    }

    pub fn attribute_values(&self, object: u64) -> Vec<u64> {
        let entries = self.own_entries(object).unwrap_or_default();
        entries.iter().map(|it| it.1).chain(self.slots(object).map(|it| it.1)).collect()
    }

    /// The values of the entries that have one of these names.
    pub fn values_named(&self, entries: &[Entry], names: &HashSet<Rc<str>>) -> Vec<u64> {
        let is_named = |key: u64| self.string(key).is_some_and(|key| names.contains(&key));
        entries.iter().filter(|it| is_named(it.0)).map(|it| it.1).collect()
    }

    /// What the object's class, or a base of that, defines under a name.
    pub fn method(&self, object: u64, name: &str) -> Option<u64> {
        let defined = |class| self.lookup(&self.entries(self.pointer(class, DICT)?), name);
        self.classes(object).find_map(defined)
    }

    /// Its class, then the first base of each in turn.
    pub fn classes(&self, object: u64) -> impl Iterator<Item = u64> {
        let base = |class: &u64| self.pointer(*class, BASE);
        let all = std::iter::successors(self.type_of(object), base).take(MAX_BASES);
        all.take_while(|class| self.name_of_type(*class).is_some())
    }

    pub fn own_entries(&self, object: u64) -> Option<Rc<[Entry]>> {
        let class = self.classes(object).next()?;
        let flags = self.word(class, FLAGS)?;
        if self.layout.minor < 11 || flags & MANAGED_DICT == 0 {
            let offset = self.word(class, DICT_OFFSET).filter(|it| (1..1 << 16).contains(it))?;
            return Some(self.entries(self.pointer(object, offset)?));
        }
        // The dictionary lies before the object, and is only made when it is needed.
        let before = |bytes: u64| self.word(object, bytes.wrapping_neg());
        let values = match self.layout.minor {
            11 => before(32).filter(|values| *values != 0),
            12 => before(24).filter(|tagged| tagged & 1 != 0).map(|it| it.wrapping_add(1)),
            minor => {
                let size = if minor == 13 { FIRST_FIELD } else { self.word(class, BASIC_SIZE)? };
                let is_valid = flags & INLINE_VALUES != 0 && self.byte(object, size + 3)? != 0;
                is_valid.then_some(object.wrapping_add(size))
            }
        };
        match values {
            Some(_) => self.keyed(self.pointer(class, self.layout.cached_keys)?, values),
            None => Some(self.entries(before(24)?)),
        }
    }

    /// The attributes that `__slots__` declares.
    fn slots(&self, object: u64) -> impl Iterator<Item = (Rc<str>, u64)> {
        let all = self
            .type_of(object)
            .and_then(|class| self.slots.get(class, || Some(self.slot_offsets(object))));
        let all = all.unwrap_or_default().to_vec().into_iter();
        all.filter_map(move |(name, offset)| Some((name, self.pointer(object, offset)?)))
    }

    fn slot_offsets(&self, object: u64) -> Rc<[(Rc<str>, u64)]> {
        const MEMBER_BYTES: u64 = 40;
        const OBJECT_MEMBER: i32 = 16;
        let is_written_in_python =
            |class: &u64| self.word(*class, FLAGS).is_some_and(|flags| flags & HEAP_TYPE != 0);
        let tables = self.classes(object).filter(is_written_in_python);
        let members = tables.filter_map(|class| self.pointer(class, MEMBERS)).flat_map(|table| {
            let all = (0..MAX_SLOTS).map(move |index| table.wrapping_add(index * MEMBER_BYTES));
            all.map_while(|member| Some((member, self.word(member, 0).filter(|it| *it != 0)?)))
        });
        let slot = |(member, name)| {
            self.int(member, 8).filter(|kind| *kind == OBJECT_MEMBER)?;
            Some((self.c_string(name)?.into(), self.word(member, 16)?))
        };
        members.filter_map(slot).collect()
    }
}
