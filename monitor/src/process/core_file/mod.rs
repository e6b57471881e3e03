//! A process as its core file has it.
//!
//! The file is read in small pieces, and never mapped, so its size costs nothing.

mod elf;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzz;
mod handles;
mod modules;
mod notes;
mod startup;
mod unpack;

use self::elf::Segment;
pub use self::handles::{Handle, by_id};
pub use self::modules::Search;
use self::modules::{Module, Modules};
pub use self::notes::{CoreThread, Notes};
pub use self::startup::Startup;
use super::mapping::Mapping;
use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use monitor_core::observation::note::FileTrouble;
use object::elf::{ET_CORE, PT_LOAD, PT_NOTE};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// A thread takes up to 12 KB of notes.
const MAX_NOTE_BYTES: u64 = 1 << 30;
const MAX_VDSO_BYTES: usize = 1 << 20;
/// What processes share through memory lies in one of these.
const SHARED_PATHS: [&str; 4] = ["/dev/zero", "/dev/shm/", "/SYSV", "/memfd:"];

pub struct Core {
    file: File,
    /// In order of address.
    segments: Vec<Segment>,
    modules: Modules,
    pub notes: Notes,
    /// How much of its memory the file lacks, because it is cut short.
    pub missing_bytes: u64,
}

impl Core {
    pub fn open(path: &Path, search: &Search) -> Result<Self> {
        Self::of_file(unpack::open(path)?, search)
            .with_context(|| format!("cannot use {}", path.display()))
    }

    fn of_file(file: File, search: &Search) -> Result<Self> {
        const CUT_SHORT: &str = "it is cut short before its list of threads; check `ulimit -c` and the free space, or copy it again";
        let size = file.metadata()?.len();
        let read = |offset, length| read_at(&file, offset, length);
        let (kind, mut segments) = elf::segments(&read)?;
        ensure!(
            kind == ET_CORE,
            "it is a program or a library, not a core file; name the program with --exe"
        );
        let mut notes = Notes::default();
        let mut room = MAX_NOTE_BYTES;
        for segment in segments.iter().filter(|it| it.kind == PT_NOTE) {
            let length = segment.file_size.min(size.saturating_sub(segment.offset));
            room =
                room.checked_sub(length).context("its notes are over 1 GiB, which is the limit")?;
            // With a part of the threads, a lock's owner could be taken for dead.
            ensure!(length == segment.file_size, CUT_SHORT);
            notes.add(&read(segment.offset, length as usize))?;
        }
        ensure!(!notes.threads.is_empty(), "it lists no thread; take it again with `gcore PID`");
        segments.retain(|it| it.kind == PT_LOAD && it.memory_size > 0);
        segments.sort_by_key(|segment| segment.address);
        let end = segments
            .iter()
            .filter(|it| it.file_size > 0)
            .map(|it| it.offset.saturating_add(it.file_size))
            .max();
        let missing_bytes = end.unwrap_or(0).saturating_sub(size);
        let mut core = Self { file, segments, modules: Modules::default(), notes, missing_bytes };
        core.modules =
            Modules::find(&core.notes, &|address, length| core.read(address, length), search)?;
        Ok(core)
    }

    /// The readable prefix of a range. What the process had not changed comes from its files.
    pub fn read(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        while bytes.len() < length {
            let at = address.wrapping_add(bytes.len() as u64);
            let piece = self.read_piece(at, (length - bytes.len()) as u64).unwrap_or_default();
            if piece.is_empty() {
                break;
            }
            bytes.extend(piece);
        }
        bytes
    }

    fn read_piece(&self, address: u64, most: u64) -> Option<Vec<u8>> {
        if let Some(segment) =
            self.segment(address).filter(|it| address - it.address < it.file_size)
        {
            let within = address - segment.address;
            let length = most.min(segment.file_size - within);
            return Some(read_at(&self.file, segment.offset.checked_add(within)?, length as usize));
        }
        let mapped = self.notes.file_at(address)?;
        let module = self.modules.get(&mapped.path)?;
        let offset = mapped.offset.checked_add(address - mapped.start)?;
        let file = module.file.as_ref().filter(|_| module.is_constant(mapped.offset))?;
        Some(read_at(file, offset, most.min(mapped.end - address) as usize))
    }

    fn segment(&self, address: u64) -> Option<&Segment> {
        let index = self.segments.partition_point(|it| it.address <= address).checked_sub(1)?;
        self.segments.get(index).filter(|it| address - it.address < it.memory_size)
    }

    /// As `/proc/PID/maps` would have them.
    pub fn mappings(&self) -> Vec<Mapping> {
        let files = self.notes.files.iter().map(|it| {
            let module = self.modules.get(&it.path);
            // `gcore` leaves out the mappings that it does not dump.
            let by_segment = self.segment(it.start).map(|segment| segment.is_executable);
            Mapping {
                start: it.start,
                end: it.end,
                offset: it.offset,
                device: 0,
                inode: module.map_or(0, |module| module.inode),
                executable: by_segment
                    .unwrap_or_else(|| module.is_some_and(|module| module.is_code(it.offset))),
                shared: SHARED_PATHS.iter().any(|prefix| it.path.starts_with(prefix)),
                path: it.path.clone(),
            }
        });
        let others = self.segments.iter().filter(|it| self.notes.file_at(it.address).is_none());
        let others = others.map(|it| Mapping {
            start: it.address,
            end: it.address.saturating_add(it.memory_size),
            offset: 0,
            device: 0,
            inode: 0,
            executable: it.is_executable,
            shared: false,
            path: if Some(it.address) == self.notes.vdso() { "[vdso]" } else { "" }.into(),
        });
        let all = files.chain(others).filter(|it| it.start < it.end).sorted_by_key(|it| it.start);
        let mut end = 0;
        all.filter(|it| it.start >= end && (end = it.end, true).1).collect()
    }

    /// The memory that the process could write and that the file has, as starts and lengths.
    pub fn writable(&self) -> impl Iterator<Item = (u64, u64)> {
        self.segments.iter().filter(|it| it.is_writable).map(|it| (it.address, it.file_size))
    }

    /// The code of one of its mappings.
    pub fn open_module(&self, mapping: &Mapping) -> io::Result<File> {
        if mapping.inode != 0 {
            let file = self.modules.get(&mapping.path).and_then(|it| it.file.as_ref());
            return file.ok_or(io::ErrorKind::NotFound)?.try_clone();
        }
        let mut vdso = tempfile::tempfile()?;
        vdso.write_all(
            &self.read(mapping.start, MAX_VDSO_BYTES.min((mapping.end - mapping.start) as usize)),
        )?;
        Ok(vdso)
    }

    /// Where that code is on this machine, and so where its debug file may be.
    pub fn local_path(&self, mapping: &Mapping) -> Option<PathBuf> {
        self.modules.get(&mapping.path)?.local_path.clone()
    }

    /// As the process had it.
    pub fn executable(&self) -> Option<&str> {
        self.notes.executable()
    }

    /// The programs and libraries that could not be used, by their paths in the process.
    pub fn troubles(&self) -> impl Iterator<Item = (&str, FileTrouble)> {
        self.modules
            .iter()
            .filter_map(|(path, module): (&str, &Module)| Some((path, module.trouble?)))
    }

    pub fn startup(&self) -> Startup {
        startup::read(&self.notes, &|address, length| self.read(address, length))
            .unwrap_or_default()
    }
}

/// The readable prefix of a range of a file.
fn read_at(file: &File, offset: u64, length: usize) -> Vec<u8> {
    let (mut bytes, mut filled) = (vec![0; length], 0);
    while let Ok(count @ 1..) =
        file.read_at(&mut bytes[filled..], offset.saturating_add(filled as u64))
    {
        filled += count;
    }
    bytes.truncate(filled);
    bytes
}
