//! What a process's file descriptors refer to. Nothing here touches the file's own filesystem,
//! which may be what is hanging.

use super::guarded::guarded;
use super::{field, numbered, read_text};
use rustix::fs::{AtFlags, CWD, Statx, StatxFlags, statx};

/// A path, or a label such as `socket:[123]`.
pub fn target(tid: u32, fd: i32) -> Option<String> {
    link(format!("/proc/{tid}/fd/{fd}"))
}

pub fn working_directory(tid: u32) -> Option<String> {
    link(format!("/proc/{tid}/cwd"))
}

pub fn all(tid: u32) -> Vec<i32> {
    numbered(format!("/proc/{tid}/fd")).into_iter().map(|fd| fd as i32).collect()
}

pub fn info(tid: u32, fd: i32) -> Option<String> {
    read_text(format!("/proc/{tid}/fdinfo/{fd}")).ok()
}

/// A number in a descriptor's `fdinfo`.
pub fn number(tid: u32, fd: i32, name: &str) -> Option<u64> {
    field(&info(tid, fd)?, name)?.parse().ok()
}

/// Whether it was opened for reading, and for writing.
pub fn access(tid: u32, fd: i32) -> Option<(bool, bool)> {
    let mode = i32::from_str_radix(field(&info(tid, fd)?, "flags")?, 8).ok()? & libc::O_ACCMODE;
    Some((mode != libc::O_WRONLY, mode != libc::O_RDONLY))
}

/// The descriptors in an epoll set, each with the events that are wanted.
pub fn epoll_set(tid: u32, fd: i32) -> Option<Vec<(i32, u32)>> {
    let entry = |line: &str| {
        let words: Vec<&str> = line.split_whitespace().collect();
        Some((words.get(1)?.parse().ok()?, u32::from_str_radix(words.get(3)?, 16).ok()?))
    };
    info(tid, fd)?.lines().filter(|line| line.starts_with("tfd:")).map(entry).collect()
}

/// From the kernel's cached attributes, so that no file server is asked.
pub fn status(pid: u32, tid: u32, fd: i32) -> Option<Statx> {
    let (path, wanted) = (
        format!("/proc/{tid}/fd/{fd}"),
        StatxFlags::TYPE | StatxFlags::NLINK | StatxFlags::INO | StatxFlags::CTIME,
    );
    guarded(pid, move || statx(CWD, path, AtFlags::STATX_DONT_SYNC, wanted)).ok()?.ok()
}

/// A socket's, such as `TCP` or `UNIX-STREAM`.
pub fn protocol(pid: u32, tid: u32, fd: i32) -> Option<String> {
    let read = move || {
        let mut name = [0; 32];
        let length =
            rustix::fs::getxattr(format!("/proc/{tid}/fd/{fd}"), "system.sockprotoname", &mut name)
                .ok()?;
        Some(String::from_utf8_lossy(&name[..length]).trim_end_matches('\0').to_owned())
    };
    guarded(pid, read).ok()?
}

fn link(path: String) -> Option<String> {
    Some(std::fs::read_link(path).ok()?.to_string_lossy().into_owned())
}
