//! An ELF file's segments and sections.

use crate::symbols::helper::arch;
use crate::symbols::protocol::Region;
use anyhow::ensure;
use memmap2::MmapOptions;
use object::elf::{PF_W, PF_X, PT_LOAD, ProgramHeader64, ProgramType};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{CompressionFormat, LittleEndian as LE, Object, ObjectSection};
use std::fs::File;
use std::ops::{Deref, Range};
use std::rc::Rc;

/// The most that zlib can reach, and far more than zstd does on debug information.
const MAX_COMPRESSION: u64 = 1032;

pub type Parsed<'a> = ElfFile64<'a, LE>;
type Segment = ProgramHeader64<LE>;
type Bytes = Box<dyn Deref<Target = [u8]>>;

self_cell::self_cell!(
    pub struct Elf {
        owner: Bytes,
        #[covariant]
        dependent: Parsed,
    }
);

/// A section's contents, which keep their file alive.
pub enum Contents {
    Mapped(Rc<Elf>, Range<u64>),
    Owned(Vec<u8>),
}

impl Elf {
    pub fn map(file: &File) -> anyhow::Result<Self> {
        // The library would ask with `statx`, which takes a path and so is refused here.
        let length = rustix::fs::fstat(file)?.st_size.try_into()?;
        // SAFETY: the file's owner can change or truncate it under us. The worst outcome is a wrong
        // answer or the death of this confined process, and the monitor is ready for both.
        Self::parse(Box::new(unsafe { MmapOptions::new().len(length).map(file) }?))
    }

    pub fn parse(bytes: Bytes) -> anyhow::Result<Self> {
        let elf = Self::try_new(bytes, |bytes| Parsed::parse(&***bytes))?;
        ensure!(elf.file().architecture() == arch::ARCHITECTURE, "it is for another processor");
        Ok(elf)
    }

    pub fn file(&self) -> &Parsed<'_> {
        self.borrow_dependent()
    }

    pub fn bytes(&self) -> &[u8] {
        self.borrow_owner()
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.file().build_id().ok().flatten()
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.file().section_by_name(name).is_some()
    }

    pub fn has_dwarf(&self) -> bool {
        self.has_section(".debug_info") || self.has_section(".zdebug_info")
    }

    /// Decompressed if need be; empty if there is no such section.
    pub fn section(self: &Rc<Self>, name: &str) -> anyhow::Result<Contents> {
        let file = self.file();
        let old_style = || file.section_by_name(&name.replacen(".debug", ".zdebug", 1));
        let Some(section) = file.section_by_name(name).or_else(old_style) else {
            return Ok(Contents::Owned(Vec::new()));
        };
        let place = section.compressed_file_range()?;
        Ok(if place.format == CompressionFormat::None {
            let end = place.offset.saturating_add(place.compressed_size);
            Contents::Mapped(Rc::clone(self), place.offset..end)
        } else {
            // The size that a section claims is allocated before anything is checked.
            let most = place.compressed_size.min(self.bytes().len() as u64) * MAX_COMPRESSION;
            ensure!(place.uncompressed_size <= most, "{name} claims an impossible size");
            Contents::Owned(section.uncompressed_data()?.into_owned())
        })
    }

    pub fn segments(&self, kind: ProgramType) -> impl Iterator<Item = &Segment> {
        self.file().elf_program_headers().iter().filter(move |it| it.p_type(LE) == kind)
    }

    /// What to add to the file's addresses to get those of the process that has this mapping.
    pub fn bias(&self, region: &Region) -> Option<u64> {
        let mapped_end = region.offset.saturating_add(region.end - region.start);
        let overlapping = self.segments(PT_LOAD).filter(|segment| {
            let (offset, size) = segment.file_range(LE);
            offset < mapped_end && region.offset < offset.saturating_add(size)
        });
        // Segments can share a page of the file.
        let segment = overlapping.min_by_key(|segment| !segment.p_flags(LE).contains(PF_X))?;
        let file_start = region.start.wrapping_sub(region.offset);
        Some(file_start.wrapping_add(segment.p_offset(LE)).wrapping_sub(segment.p_vaddr(LE)))
    }

    pub fn is_writable(&self, address: u64) -> bool {
        self.segment_at(address).is_some_and(|segment| segment.p_flags(LE).contains(PF_W))
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.segment_at(address).is_some_and(|segment| segment.p_flags(LE).contains(PF_X))
    }

    /// The part of the file that is loaded from `address` to the end of its segment.
    pub fn file_range(&self, address: u64) -> Option<Range<u64>> {
        let segment = self.segment_at(address)?;
        let (offset, size) = segment.file_range(LE);
        let range = offset.checked_add(address - segment.p_vaddr(LE))?..offset.checked_add(size)?;
        (!range.is_empty()).then_some(range)
    }

    pub fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        let range = self.file_range(address)?;
        self.bytes().get(range.start as usize..range.end as usize)
    }

    fn segment_at(&self, address: u64) -> Option<&Segment> {
        self.segments(PT_LOAD).find(|segment| {
            address.checked_sub(segment.p_vaddr(LE)).is_some_and(|it| it < segment.p_memsz(LE))
        })
    }
}

impl Deref for Contents {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(elf, range) => {
                elf.bytes().get(range.start as usize..range.end as usize).unwrap_or_default()
            }
            Self::Owned(bytes) => bytes,
        }
    }
}
