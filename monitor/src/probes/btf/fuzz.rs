//! Type information, through the search for the fields that the programs read.

use super::{Member, TypeId, Types, kind};
use crate::fuzz::Target;
use crate::fuzz::mutator::Format;
use crate::probes::offsets;
use std::collections::{BTreeMap, BTreeSet};
use zerocopy::{FromBytes, IntoBytes};

pub const TARGET: Target = Target {
    name: "btf",
    format: Format::Binary,
    seeds,
    parse: |input| Types::index(input).and_then(|types| offsets::read(&types)).is_ok(),
};

/// The running kernel's megabytes, cut down to what is looked up.
fn seeds() -> Vec<Vec<u8>> {
    let whole = std::fs::read("/sys/kernel/btf/vmlinux").expect("needs a kernel with BTF");
    let types = Types::index(&whole).unwrap();
    let quoted = include_str!("../offsets.rs").split('"').skip(1).step_by(2);
    let names = quoted.flat_map(|path| path.split('.')).collect();
    let mut excerpt = Excerpt {
        types: &types,
        names,
        ids: BTreeMap::new(),
        records: Vec::new(),
        strings: vec![0],
    };
    for name in ["task_struct", "upid", "inode"] {
        excerpt.copy(types.structure(name).unwrap());
    }
    let records = excerpt.records.concat();
    let len = records.as_bytes().len() as u32;
    let header = [0x1EB9F, 24, 0, len, len, excerpt.strings.len() as u32];
    let seed = [header.as_bytes(), records.as_bytes(), &excerpt.strings].concat();
    let [of_seed, of_whole] =
        [&seed, &whole].map(|it| offsets::read(&Types::index(it).unwrap()).unwrap());
    assert_eq!(of_seed.as_bytes(), of_whole.as_bytes());
    vec![seed]
}

struct Excerpt<'a> {
    types: &'a Types<'a>,
    /// Of the types and members to keep.
    names: BTreeSet<&'a str>,
    /// The new, by the old.
    ids: BTreeMap<TypeId, TypeId>,
    records: Vec<Vec<u32>>,
    strings: Vec<u8>,
}

impl Excerpt<'_> {
    fn copy(&mut self, old: TypeId) -> TypeId {
        let Some((record, tail)) = self.types.record(old) else { return 0 };
        if let Some(new) = self.ids.get(&old) {
            return *new;
        }
        self.records.push(Vec::new());
        let new = self.records.len();
        self.ids.insert(old, new as TypeId);
        let mut words = vec![self.name(record.name), record.info, record.size_or_type];
        if [kind::STRUCT, kind::UNION].contains(&record.kind()) {
            let (members, _) =
                <[Member]>::ref_from_prefix_with_elems(tail, record.count()).unwrap();
            for member in members {
                match self.name(member.name) {
                    0 if member.name != 0 => words[1] -= 1,
                    name => words.extend([name, self.copy(member.type_id), member.bits]),
                }
            }
        } else if record.kind() == kind::POINTER || kind::ALIASES.contains(&record.kind()) {
            words[2] = self.copy(record.size_or_type);
        } else {
            let tail = tail[..record.tail_len().unwrap()].as_chunks().0;
            words.extend(tail.iter().copied().map(u32::from_ne_bytes));
        }
        self.records[new - 1] = words;
        new as TypeId
    }

    /// 0 for a name that is not kept.
    fn name(&mut self, old: u32) -> u32 {
        let found = self.names.iter().find(|name| self.types.is_named(old, name));
        let Some(name) = found.filter(|name| !name.is_empty()) else { return 0 };
        let new = self.strings.len() as u32;
        self.strings.extend(name.bytes().chain([0]));
        new
    }
}
