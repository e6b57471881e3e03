//! What `/proc` and a process's memory tell, without stopping it.

pub mod accounts;
pub mod address_space;
pub mod clock;
pub mod core_file;
pub mod cpus;
pub mod deadline;
pub mod descriptors;
pub mod environment;
pub mod file_locks;
pub mod freezer;
pub mod guarded;
pub mod handover;
pub mod identity;
pub mod legacy_calls;
pub mod mapping;
pub mod memory;
pub mod mounts;
pub mod open_files;
pub mod python;
pub mod sampler;
pub mod sockets;
pub mod table;
pub mod threads;

use std::io::{self, Read};
use std::path::Path;

/// Names and paths in `/proc` are any bytes, so the rest of a file must not be lost over one.
pub fn read_text(path: impl AsRef<Path>) -> io::Result<String> {
    // These files claim to be empty, and would be read in ever larger crumbs.
    let mut bytes = Vec::with_capacity(4096);
    std::fs::File::open(path)?.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The value on a "name: value" line.
fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.rev().find(|(key, _)| key.trim_end() == name).map(|(_, value)| value.trim())
}

/// The entries of a folder that are numbers.
fn numbered(folder: impl AsRef<Path>) -> Vec<u32> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}
