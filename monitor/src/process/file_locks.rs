//! The kernel's table of `flock` and `fcntl` locks.

use super::{descriptors, read_text, table};
use monitor_core::observation::ids::Access;
use rustix::fs::makedev;

/// One line of `/proc/locks`. The procfs crate drops the mark that tells a request from a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileLock {
    pub granted: bool,
    pub family: Family,
    pub access: Access,
    /// The process that asked, which for a `flock` may since have handed the file on.
    pub pid: Option<u32>,
    pub device: u64,
    pub inode: u64,
    /// The first and last byte.
    pub range: (u64, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Flock,
    /// An `fcntl` lock that belongs to a process.
    Posix,
    /// An `fcntl` lock that belongs to an open file.
    OpenFile,
}

pub fn all() -> Vec<FileLock> {
    read_text("/proc/locks").unwrap_or_default().lines().filter_map(parse).collect()
}

impl FileLock {
    pub fn blocks(&self, request: &FileLock) -> bool {
        self.granted
            && (self.device, self.inode) == (request.device, request.inode)
            && (self.family == Family::Flock) == (request.family == Family::Flock)
            && self.access.excludes(request.access)
            && self.range.0 <= request.range.1
            && request.range.0 <= self.range.1
            && !(self.family == Family::Posix
                && request.family == Family::Posix
                && self.pid == request.pid)
    }

    /// The process that took the lock, if it still has it.
    pub fn taker(&self) -> Option<u32> {
        self.pid.filter(|pid| self.family == Family::Posix || self.is_open_in(*pid))
    }

    /// The path by which a process has the locked file open.
    pub fn path_in(&self, pid: u32) -> Option<String> {
        descriptors::target(pid, self.descriptor_in(pid)?)
    }

    /// Every process with a descriptor that carries the lock.
    pub fn carriers(&self) -> Vec<u32> {
        table::pids().into_iter().filter(|pid| self.is_open_in(*pid)).collect()
    }

    fn is_open_in(&self, pid: u32) -> bool {
        self.descriptor_in(pid).is_some()
    }

    fn descriptor_in(&self, pid: u32) -> Option<i32> {
        descriptors::all(pid).into_iter().find(|fd| {
            let info = descriptors::info(pid, *fd).unwrap_or_default();
            info.lines()
                .filter_map(|line| parse(line.strip_prefix("lock:")?))
                .any(|lock| lock == *self)
        })
    }
}

/// "1: [->] FLOCK ADVISORY WRITE 4117 fe:01:1234 0 EOF"
fn parse(line: &str) -> Option<FileLock> {
    let fields: Vec<&str> = line.split_whitespace().collect();
    let (marks, &[family, _, access, pid, file, first, last]) = fields.split_last_chunk()?;
    let [major, minor, inode] = file.split(':').collect::<Vec<_>>().try_into().ok()?;
    let hex = |digits| u32::from_str_radix(digits, 16).ok();
    let family = match family {
        "FLOCK" => Family::Flock,
        "POSIX" => Family::Posix,
        "OFDLCK" => Family::OpenFile,
        _ => return None,
    };
    Some(FileLock {
        granted: !marks.contains(&"->"),
        family,
        access: if access == "READ" { Access::Read } else { Access::Write },
        pid: pid.parse().ok().filter(|pid| *pid != 0),
        device: makedev(hex(major)?, hex(minor)?),
        inode: inode.parse().ok()?,
        range: (first.parse().ok()?, if last == "EOF" { u64::MAX } else { last.parse().ok()? }),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_overlapping_lock_of_another_owner_and_the_same_family_blocks() {
        let request = parse("1: -> POSIX  ADVISORY  READ 20 fe:01:77 10 19").unwrap();
        let blocks = |line| parse(line).unwrap().blocks(&request);
        assert!(blocks("1: POSIX  ADVISORY  WRITE 21 fe:01:77 19 EOF"));
        assert!(blocks("2: OFDLCK ADVISORY  WRITE -1 fe:01:77 0 10"));
        assert!(!blocks("1: POSIX  ADVISORY  WRITE 21 fe:01:77 20 EOF"));
        assert!(!blocks("1: POSIX  ADVISORY  WRITE 20 fe:01:77 0 EOF"));
        assert!(!blocks("1: POSIX  ADVISORY  READ 21 fe:01:77 0 EOF"));
        assert!(!blocks("1: FLOCK  ADVISORY  WRITE 21 fe:01:77 0 EOF"));
        assert!(!blocks("1:  -> POSIX  ADVISORY  WRITE 21 fe:01:77 0 EOF"));
    }

    #[test]
    fn fuzz_file_locks() {
        let lines = [
            "1: -> POSIX  ADVISORY  READ 20 fe:01:77 10 19",
            "2: OFDLCK ADVISORY  WRITE -1 fe:01:77 0 EOF",
        ];
        crate::fuzz::text(2000, &lines, |line| {
            parse(line).inspect(|lock| assert!(lock.granted || !lock.blocks(lock))).is_some()
        });
    }
}
