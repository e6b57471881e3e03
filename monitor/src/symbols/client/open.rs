//! Opens the file behind a mapping, whatever has become of its name.

use crate::process::address_space::AddressSpace;
use crate::process::guarded::{ReadTimedOut, guarded};
use crate::process::mapping::Mapping;
use crate::process::memory::Memory;
use itertools::Itertools;
use rustix::fs::{MemfdFlags, Mode, OFlags, memfd_create};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub const VDSO: &str = "[vdso]";
/// A worker opens files for this long, so that on a slow server each has nearly a whole deadline.
const TURN: Duration = Duration::from_millis(50);

pub fn modules(memory: Memory, mappings: &[Mapping]) -> Vec<io::Result<File>> {
    if let Some(core) = memory.core() {
        return mappings.iter().map(|mapping| core.open_module(mapping)).collect();
    }
    let open =
        move |it: &Mapping| if it.path == VDSO { vdso() } else { mapped_file(memory.tid, it) };
    let mut files = Vec::new();
    while files.len() < mappings.len() {
        let (rest, start) = (mappings[files.len()..].to_vec(), Instant::now());
        let some = move || {
            rest.iter().map(open).take_while_inclusive(|_| start.elapsed() < TURN).collect_vec()
        };
        match guarded(memory.pid, some) {
            Ok(some) => files.extend(some),
            Err(_) => files.resize_with(mappings.len(), || Err(ReadTimedOut.into())),
        }
    }
    files
}

fn mapped_file(tid: u32, mapping: &Mapping) -> io::Result<File> {
    let link = map_files_link(tid, mapping);

    let inode_matches = |file: &File| file.metadata().is_ok_and(|it| it.ino() == mapping.inode);
    let refusal = match regular_file(&link) {
        // Overlay file systems may show another inode in `maps` than in `stat`.
        Ok(file) if inode_matches(&file) || is_named(&file, &mapping.path) => return Ok(file),
        Ok(_) => io::Error::other("it is no longer mapped"),
        Err(error) => error,
    };
    // Only root may follow `map_files`.
    let path = exact_path(tid, mapping);
    let in_root = Path::new(&format!("/proc/{tid}/root")).join(inside_root(tid, &path));
    let same_device = |file: &File| file.metadata().is_ok_and(|it| it.dev() == mapping.device);
    [PathBuf::from(format!("/proc/{tid}/exe")), in_root]
        .iter()
        .find_map(|path| regular_file(path).ok().filter(inode_matches))
        // The process may have exited.
        .or_else(|| regular_file(&path).ok().filter(inode_matches).filter(same_device))
        .ok_or(refusal)
}

fn map_files_link(tid: u32, mapping: &Mapping) -> PathBuf {
    format!("/proc/{tid}/map_files/{:x}-{:x}", mapping.start, mapping.end).into()
}

/// The mapping's path with any bytes that are not UTF-8.
pub fn exact_path(tid: u32, mapping: &Mapping) -> PathBuf {
    fs::read_link(map_files_link(tid, mapping)).unwrap_or_else(|_| mapping.path.clone().into())
}

/// Makes a path from `maps` relative to the process's root. After `chroot` it starts with that root.
pub fn inside_root(tid: u32, path: &Path) -> PathBuf {
    let root = fs::read_link(format!("/proc/{tid}/root")).unwrap_or_else(|_| "/".into());
    path.strip_prefix(root).or_else(|_| path.strip_prefix("/")).unwrap_or(path).to_owned()
}

fn is_named(file: &File, path: &str) -> bool {
    fs::read_link(descriptor_path(file)).is_ok_and(|name| name.to_string_lossy() == path)
}

fn descriptor_path(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

pub fn regular_file(path: &Path) -> io::Result<File> {
    reopen_regular(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

/// Turns an `O_PATH` handle into a readable file. The type is checked first because merely opening
/// a FIFO or a device can block or have effects.
pub fn reopen_regular(handle: OwnedFd) -> io::Result<File> {
    let handle = File::from(handle);
    if !handle.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    // Without `O_NONBLOCK`, a lease on the file would hold us up.
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(descriptor_path(&handle))
}

/// Every process has the same vDSO, and a target could have tampered with its copy: use ours.
fn vdso() -> io::Result<File> {
    let pid = std::process::id();
    let ours = AddressSpace::read(Memory { pid, tid: pid })?;
    let mapping = ours.mappings.iter().find(|mapping| mapping.path == VDSO);
    let mapping = mapping.ok_or(io::ErrorKind::NotFound)?;
    let mut file = File::from(memfd_create("vdso", MemfdFlags::CLOEXEC)?);
    file.write_all(&ours.memory.read(mapping.start, (mapping.end - mapping.start) as usize))?;
    Ok(file)
}
