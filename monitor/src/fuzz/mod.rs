//! Fuzzing. None of it is in the shipped binary.
//!
//! Each of `TARGETS` feeds bytes to one parser. The `lockmon-fuzz` crate runs them under libFuzzer,
//! and `tests.rs` replays their seeds and every past find. Smaller parsers have a `blind` test.

pub mod allocations;
#[cfg(test)]
mod blind;
pub mod captures;
#[cfg(test)]
mod identity;
mod locks;
pub mod mutate;
pub mod mutator;
pub mod programs;
mod random;
#[cfg(test)]
mod reports;
#[cfg(test)]
mod tests;

#[cfg(test)]
pub use self::blind::{run, text};
use self::mutator::Format;
pub use self::random::Random;
use crate::daemon::socket;
use crate::probes::btf;
use crate::process::{core_file, python};
use crate::symbols;
use rustix::fs::{MemfdFlags, memfd_create};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

pub const TARGETS: [Target; 8] = [
    symbols::fuzz::UNWIND,
    symbols::fuzz::ELF,
    btf::fuzz::TARGET,
    locks::TARGET,
    python::fuzz::TARGET,
    core_file::fuzz::TARGET,
    captures::TARGET,
    socket::fuzz::TARGET,
];

/// An input that takes more CPU time is a find.
pub const MAX_CPU_TIME: Duration = Duration::from_secs(10);
/// So is one that has more allocated in one piece.
const MAX_ALLOCATION: usize = 256 << 20;

pub struct Target {
    pub name: &'static str,
    pub format: Format,
    /// Sound inputs, made on this machine from real ones.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Asserts whatever must hold, and says whether the parser got anything out of the input.
    pub parse: fn(&[u8]) -> bool,
}

impl Target {
    /// Panics on a find.
    pub fn check(&self, input: &[u8]) -> bool {
        let (is_accepted, largest) = allocations::largest(|| (self.parse)(input));
        assert!(largest <= MAX_ALLOCATION, "{largest} bytes were allocated at once");
        is_accepted
    }
}

#[track_caller]
pub fn assert_harmless(output: &str) {
    assert!(!output.contains(|it: char| it.is_control() && it != '\n'), "{output:?}");
}

/// A file in memory, and a path that leads to it while it is open.
pub fn memory_file(bytes: &[u8]) -> (File, PathBuf) {
    let file = File::from(memfd_create("input", MemfdFlags::CLOEXEC).unwrap());
    file.write_all_at(bytes, 0).unwrap();
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    (file, path.into())
}
