//! Bounded reads of an interpreter's memory, and its simplest objects.
//!
//! Every address comes from the target, so every read may fail, and an object is used only after
//! its type has been checked.

use super::layout::Layout;
use crate::process::clock::thread_time;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

const PAGE: u64 = 4096;
const MAX_CACHED_PAGES: usize = 2048;
/// Of CPU time, for one job.
const TIME_LIMIT: Duration = Duration::from_secs(1);
/// The clock is read once in this many reads.
const READS_PER_CHECK: u32 = 256;
/// Of all the strings and tables that one job copies.
const MAX_COPIED: u64 = 64 << 20;
/// In characters.
const MAX_STRING: u64 = 1024;
const MAX_TYPE_NAME: usize = 96;
const MAX_BYTES: u64 = 1 << 20;
pub const MAX_ITEMS: u64 = 4096;

const TYPE: u64 = 8;
/// The length of a string, bytes object, tuple or list. In other objects, the first field.
pub const FIRST_FIELD: u64 = 16;
const TYPE_NAME: u64 = 24;

/// Gives the readable prefix of a range.
pub type Read<'a> = &'a dyn Fn(u64, usize) -> Vec<u8>;

pub struct Heap<'a> {
    pub layout: Layout,
    read: Read<'a>,
    /// How much is read at once. The fuzzer lowers it, to learn which bytes matter.
    pub(super) page_bytes: u64,
    pages: Cache<[u8]>,
    type_names: Cache<str>,
    strings: Cache<str>,
    /// By the addresses of a dictionary, and of a class.
    pub(super) dicts: Cache<[(u64, u64)]>,
    pub(super) slots: Cache<[(Rc<str>, u64)]>,
    deadline: Duration,
    reads: Cell<u32>,
    copied: Cell<u64>,
    is_exhausted: Cell<bool>,
}

/// What has been decoded, by its address.
pub struct Cache<T: ?Sized>(RefCell<BTreeMap<u64, Option<Rc<T>>>>);

impl<T: ?Sized> Default for Cache<T> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<T: ?Sized> Cache<T> {
    pub fn get(&self, address: u64, decode: impl FnOnce() -> Option<Rc<T>>) -> Option<Rc<T>> {
        if let Some(known) = self.0.borrow().get(&address) {
            return known.clone();
        }
        let decoded = decode();
        self.0.borrow_mut().insert(address, decoded.clone());
        decoded
    }
}

impl<'a> Heap<'a> {
    pub fn new(layout: Layout, read: Read<'a>) -> Self {
        let (pages, type_names, strings, dicts, slots, reads, copied, is_exhausted) =
            Default::default();
        let deadline = thread_time() + TIME_LIMIT;
        Self {
            layout,
            read,
            page_bytes: PAGE,
            pages,
            type_names,
            strings,
            dicts,
            slots,
            deadline,
            reads,
            copied,
            is_exhausted,
        }
    }

    /// A limit was reached, so that something was not found does not mean that it is not there.
    pub fn is_exhausted(&self) -> bool {
        self.is_exhausted.get()
    }

    /// Later reads see the memory as it is by then.
    pub fn forget_pages(&self) {
        self.pages.0.borrow_mut().clear();
        self.dicts.0.borrow_mut().clear();
    }

    /// To be called for each step of a job.
    pub fn has_time(&self) -> bool {
        let reads = self.reads.replace(self.reads.get().wrapping_add(1));
        let is_late = reads.is_multiple_of(READS_PER_CHECK) && thread_time() > self.deadline;
        self.is_exhausted.update(|was| was || is_late || self.copied.get() > MAX_COPIED);
        !self.is_exhausted()
    }

    fn page(&self, start: u64) -> Option<Rc<[u8]>> {
        if !self.has_time() || start == 0 {
            return None;
        }
        if self.pages.0.borrow().len() >= MAX_CACHED_PAGES {
            self.forget_pages();
        }
        self.pages.get(start, || Some((self.read)(start, self.page_bytes as usize).into()))
    }

    fn fill(&self, mut address: u64, mut rest: &mut [u8]) -> Option<()> {
        while !rest.is_empty() {
            let within = (address % self.page_bytes) as usize;
            let (part, later) =
                rest.split_at_mut(rest.len().min(self.page_bytes as usize - within));
            let page = self.page(address - within as u64)?;
            part.copy_from_slice(page.get(within..within + part.len())?);
            (address, rest) = (address.checked_add(part.len() as u64)?, later);
        }
        Some(())
    }

    pub fn array<const N: usize>(&self, base: u64, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(base.wrapping_add(offset), &mut bytes).map(|()| bytes)
    }

    fn vector(&self, base: u64, offset: u64, length: u64) -> Option<Vec<u8>> {
        self.copied.update(|copied| copied + length);
        let mut bytes = vec![0; length as usize];
        self.fill(base.wrapping_add(offset), &mut bytes).map(|()| bytes)
    }

    pub fn byte(&self, base: u64, offset: u64) -> Option<u8> {
        self.array(base, offset).map(u8::from_ne_bytes)
    }

    pub fn int(&self, base: u64, offset: u64) -> Option<i32> {
        self.array(base, offset).map(i32::from_ne_bytes)
    }

    pub fn word(&self, base: u64, offset: u64) -> Option<u64> {
        self.array(base, offset).map(u64::from_ne_bytes)
    }

    /// None if it is null.
    pub fn pointer(&self, base: u64, offset: u64) -> Option<u64> {
        self.word(base, offset).filter(|it| *it != 0 && it % 8 == 0)
    }

    /// A frame's reference to an object. From 3.14 its lowest bit is a flag.
    pub fn reference(&self, base: u64, offset: u64) -> Option<u64> {
        self.word(base, offset).map(|it| it & !1).filter(|it| *it != 0 && it % 8 == 0)
    }

    pub fn c_string(&self, address: u64) -> Option<String> {
        let bytes = (0..MAX_TYPE_NAME as u64).map_while(|index| self.byte(address, index));
        String::from_utf8(bytes.take_while(|byte| *byte != 0).collect()).ok()
    }

    pub fn type_of(&self, object: u64) -> Option<u64> {
        self.pointer(object, TYPE)
    }

    pub fn type_name(&self, object: u64) -> Option<Rc<str>> {
        self.name_of_type(self.type_of(object)?)
    }

    pub fn name_of_type(&self, class: u64) -> Option<Rc<str>> {
        self.type_names.get(class, || {
            // Whatever its metaclass, the chain of types ends at `type`, which is its own.
            let root = (0..4).try_fold(class, |class, _| self.type_of(class))?;
            let name = self.c_string(self.word(class, TYPE_NAME)?)?;
            (self.type_of(root) == Some(root)).then(|| name.into())
        })
    }

    /// The object, if it is of exactly this type.
    pub fn of_type(&self, object: u64, name: &str) -> Option<u64> {
        (&*self.type_name(object)? == name).then_some(object)
    }

    pub fn string(&self, object: u64) -> Option<Rc<str>> {
        const COMPACT: u8 = 1 << 5;
        const ASCII: u8 = 1 << 6;
        self.strings.get(object, || {
            let length = self.word(self.of_type(object, "str")?, FIRST_FIELD)?.min(MAX_STRING);
            let state = self.byte(object, 32).filter(|state| state & COMPACT != 0)?;
            let width = Some(state >> 2 & 7).filter(|width| [1, 2, 4].contains(width))?;
            let (ascii, other) = self.layout.string;
            let start = if state & ASCII != 0 { ascii } else { other };
            let bytes = self.vector(object, start, length * u64::from(width))?;
            let characters = bytes.chunks(width.into()).map(|unit| {
                let code = unit.iter().rev().fold(0, |code, byte| code << 8 | u32::from(*byte));
                char::from_u32(code).filter(|it| !it.is_control()).unwrap_or('?')
            });
            Some(String::from_iter(characters).into())
        })
    }

    pub fn bytes(&self, object: u64) -> Option<Vec<u8>> {
        let length = self.word(self.of_type(object, "bytes")?, FIRST_FIELD)?;
        self.vector(object, 32, Some(length).filter(|it| *it <= MAX_BYTES)?)
    }

    /// A number that is not negative.
    pub fn integer(&self, object: u64) -> Option<u64> {
        const DIGIT_BITS: u32 = 30;
        let size = self.word(self.of_type(object, "int")?, FIRST_FIELD)?;
        let digits = match self.layout.minor {
            ..12 => size,
            _ if size & 3 == 2 => return None,
            _ => size >> 3,
        };
        (0..Some(digits).filter(|it| *it <= 3)?).rev().try_fold(0u64, |number, index| {
            let digit = u64::try_from(self.int(object, 24 + 4 * index)?).ok()?;
            number.checked_mul(1 << DIGIT_BITS)?.checked_add(digit)
        })
    }

    /// The members of a tuple, list or set. None if there are too many.
    pub fn items(&self, object: u64) -> Option<Vec<u64>> {
        let length = || self.word(object, FIRST_FIELD);
        match &*self.type_name(object)? {
            "tuple" => {
                let start = if self.layout.minor < 14 { 24 } else { 32 };
                self.pointers(object.wrapping_add(start), length()?, 8)
            }
            "list" => self.pointers(self.word(object, 24)?, length()?, 8),
            "set" => {
                let slots = self.word(object, 32)?.checked_add(1)?;
                let mut members = self.pointers(self.word(object, 40)?, slots, 16)?;
                members.retain(|it| *it != 0 && self.of_type(*it, "<dummy key> type").is_none());
                Some(members)
            }
            _ => None,
        }
    }

    pub fn pointers(&self, start: u64, count: u64, stride: u64) -> Option<Vec<u64>> {
        let count = Some(count).filter(|count| *count <= MAX_ITEMS)?;
        let bytes = self.vector(start, 0, (count * stride).saturating_sub(stride - 8))?;
        bytes
            .chunks(stride as usize)
            .map(|it| it.first_chunk().copied().map(u64::from_ne_bytes))
            .collect()
    }

    /// The strings in the tuple that a field points to.
    pub fn strings(&self, base: u64, offset: u64) -> Option<Vec<Rc<str>>> {
        self.items(self.pointer(base, offset)?)?.into_iter().map(|it| self.string(it)).collect()
    }
}
