//! Reads the kernel's type information in place.
//!
//! It has some 150,000 types and we want a few dozen. The crates that parse it build them all,
//! which takes longer than a whole inspection.

#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;

use anyhow::{Context, Result, ensure};
use std::collections::HashSet;
use zerocopy::{FromBytes, Immutable, KnownLayout};

const MAGIC: u16 = 0xEB9F;
/// Deeper than any kernel nests its anonymous members or its type qualifiers.
const MAX_DEPTH: usize = 16;

pub type TypeId = u32;

pub struct Types<'a> {
    /// From the start of each type to the end of them all, by ID less one.
    records: Vec<&'a [u8]>,
    /// Each with its name.
    structures: Vec<(TypeId, u32)>,
    strings: &'a [u8],
}

#[derive(FromBytes)]
#[repr(C)]
struct Header {
    magic: u16,
    _version_and_flags: u16,
    len: u32,
    types: [u32; 2],
    strings: [u32; 2],
}

struct Record {
    name: u32,
    info: u32,
    size_or_type: u32,
}

#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C, packed)]
struct Member {
    name: u32,
    type_id: TypeId,
    bits: u32,
}

mod kind {
    pub const POINTER: u32 = 2;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    /// `typedef`, `volatile`, `const`, `restrict` and a type tag.
    pub const ALIASES: [u32; 5] = [8, 9, 10, 11, 18];
}

impl<'a> Types<'a> {
    pub fn index(bytes: &'a [u8]) -> Result<Self> {
        let header = Header::read_from_prefix(bytes).ok().filter(|(it, _)| it.magic == MAGIC);
        let (header, _) = header.context("the kernel's BTF has no header")?;
        let section = |[start, len]: [u32; 2]| {
            let rest = bytes.get(header.len as usize + start as usize..);
            rest.and_then(|it| it.get(..len as usize)).context("the kernel's BTF is cut short")
        };
        let (mut rest, mut records, mut structures) = (section(header.types)?, vec![], vec![]);
        while let Some((record, tail)) = Record::split(rest) {
            records.push(rest);
            if record.kind() == kind::STRUCT {
                structures.push((records.len() as TypeId, record.name));
            }
            let len = record.tail_len()?;
            ensure!(len <= tail.len(), "the kernel's BTF is cut short");
            rest = &tail[len..];
        }
        Ok(Self { records, structures, strings: section(header.strings)? })
    }

    pub fn structure(&self, name: &str) -> Option<TypeId> {
        let found = self.structures.iter().find(|(_, own_name)| self.is_named(*own_name, name));
        found.map(|(id, _)| *id)
    }

    /// The type and byte offset of a member such as `se.exec_start`.
    pub fn member(&self, structure: TypeId, path: &str) -> Option<(TypeId, u32)> {
        path.split('.').try_fold((structure, 0u32), |(outer, base), name| {
            let (inner, offset) =
                self.direct_member(outer, name, MAX_DEPTH, &mut HashSet::new())?;
            Some((inner, base.checked_add(offset)?))
        })
    }

    pub fn pointee(&self, pointer: TypeId) -> Option<TypeId> {
        let (record, _) = self.resolved(pointer)?;
        (record.kind() == kind::POINTER).then_some(record.size_or_type)
    }

    pub fn size(&self, structure: TypeId) -> Option<u32> {
        let (record, _) = self.resolved(structure)?;
        (record.kind() == kind::STRUCT).then_some(record.size_or_type)
    }

    /// No type is searched twice, or one that contains itself would take exponential time.
    fn direct_member(
        &self,
        outer: TypeId,
        name: &str,
        depth: usize,
        searched: &mut HashSet<TypeId>,
    ) -> Option<(TypeId, u32)> {
        if !searched.insert(outer) {
            return None;
        }
        let is_composite = |kind| kind == kind::STRUCT || kind == kind::UNION;
        let (record, tail) = self.resolved(outer).filter(|(it, _)| is_composite(it.kind()))?;
        let (members, _) = <[Member]>::ref_from_prefix_with_elems(tail, record.count()).ok()?;
        members.iter().find_map(|&Member { name: own_name, type_id, bits }| {
            // With the flag, the top byte is the width of a bit field, which has no byte offset.
            if record.info >> 31 != 0 && bits >> 24 != 0 || bits % 8 != 0 {
                None
            } else if own_name == 0 {
                let (inner, offset) =
                    self.direct_member(type_id, name, depth.checked_sub(1)?, searched)?;
                Some((inner, offset.checked_add(bits / 8)?))
            } else {
                self.is_named(own_name, name).then_some((type_id, bits / 8))
            }
        })
    }

    fn resolved(&self, id: TypeId) -> Option<(Record, &'a [u8])> {
        let chain = std::iter::successors(self.record(id), |(it, _)| self.record(it.size_or_type));
        chain.take(MAX_DEPTH).find(|(record, _)| !kind::ALIASES.contains(&record.kind()))
    }

    fn record(&self, id: TypeId) -> Option<(Record, &'a [u8])> {
        Record::split(self.records.get(id.checked_sub(1)? as usize)?)
    }

    fn is_named(&self, offset: u32, name: &str) -> bool {
        let text = self.strings.get(offset as usize..).unwrap_or_default();
        text.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.first() == Some(&0))
    }
}

impl Record {
    fn split(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (head, tail) = bytes.split_first_chunk::<12>()?;
        let [name, info, size_or_type]: [u32; 3] = zerocopy::transmute!(*head);
        Some((Self { name, info, size_or_type }, tail))
    }

    fn kind(&self) -> u32 {
        self.info >> 24 & 0x7F
    }

    fn count(&self) -> usize {
        (self.info & 0xFF_FFFF) as usize
    }

    /// What follows the record, by kind, as the kernel's `Documentation/bpf/btf.rst` gives it.
    fn tail_len(&self) -> Result<usize> {
        Ok(match self.kind() {
            2 | 7..=12 | 16 | 18 => 0,
            1 | 14 | 17 => 4,
            3 => 12,
            6 | 13 => 8 * self.count(),
            4 | 5 | 15 | 19 => 12 * self.count(),
            other => anyhow::bail!("the kernel's BTF has types of a new kind ({other})"),
        })
    }
}

#[test]
fn members_are_found_through_anonymous_unions_and_qualifiers() {
    use zerocopy::IntoBytes;
    let names = b"\0task\0inner\0flag\0\0\0\0";
    let records: [&[u32]; 4] = [
        &[1, 1 << 31 | 4 << 24 | 2, 24, 12, 4, 1 << 24, 0, 2, 128],
        &[0, 5 << 24 | 1, 8, 6, 3, 0],
        &[0, 10 << 24, 4],
        &[0, 2 << 24, 1],
    ];
    let records = records.concat();
    let len = records.as_bytes().len() as u32;
    let header = [0x1EB9F, 24, 0, len, len, names.len() as u32];
    let bytes = [header.as_bytes(), records.as_bytes(), names].concat();

    let types = Types::index(&bytes).unwrap();
    let task = types.structure("task").unwrap();
    assert_eq!(types.member(task, "inner"), Some((3, 16)));
    assert_eq!((types.pointee(3), types.size(task)), (Some(task), Some(24)));
    assert_eq!((types.member(task, "flag"), types.structure("tas")), (None, None));
    assert!((0..bytes.len()).all(|len| Types::index(&bytes[..len]).is_err()));
}
