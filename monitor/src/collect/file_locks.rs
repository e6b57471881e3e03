//! Waits for `flock` and `fcntl` locks, and their holders.

use super::look::Look;
use crate::process::file_locks::{self, Family, FileLock};
use crate::process::threads::Syscall;
use crate::process::{descriptors, table};
use itertools::Itertools;
use monitor_core::observation::ids::{Access, LockId, LockKind, ThreadId};
use monitor_core::observation::lock::{Evidence, Holder, Label, Lock, Place, Presence, WhyUnknown};
use monitor_core::observation::lock_name::LockName;
use monitor_core::observation::thread::{LockWait, Wait};

#[derive(Clone, Copy)]
pub struct Request {
    fd: i32,
    family: Family,
    /// `flock`'s operation, or the address of `fcntl`'s `struct flock`.
    argument: u64,
}

pub fn request(syscall: &Syscall) -> Option<Request> {
    let [fd, second, third, ..] = syscall.arguments;
    let (family, argument) = match (syscall.number, second as i32) {
        (libc::SYS_flock, _) => (Family::Flock, second),
        (libc::SYS_fcntl, libc::F_SETLKW) => (Family::Posix, third),
        (libc::SYS_fcntl, libc::F_OFD_SETLKW) => (Family::OpenFile, third),
        _ => return None,
    };
    Some(Request { fd: fd as i32, family, argument })
}

pub fn decode_file_locks(look: &mut Look, requests: Vec<(ThreadId, Request)>) {
    if requests.is_empty() {
        return;
    }
    let table = file_locks::all();
    for (id, request) in requests {
        let Some(asked) = queued_request(look, id, request, &table) else { continue };
        let kind = if request.family == Family::Flock { LockKind::Flock } else { LockKind::Fcntl };
        let FileLock { device, inode, range, access, .. } = asked;
        let lock = LockId::File { device, inode, kind, range, access };
        let wait = LockWait { lock, access, timed: false, asked: None, next_writer: false };
        look.set_wait(id, Wait::Lock(wait));
        look.seen.locks.entry(lock).or_insert_with(|| {
            let path = descriptors::target(id.tid, request.fd).unwrap_or_default();
            let mut lock = Lock::new(Label {
                id: lock,
                name: LockName::File { kind, path, range, seen_by: id.pid },
                kind,
                place: Place::File,
                address: None,
                well_known: false,
            });
            let blockers = table.iter().filter(|held| held.blocks(&asked));
            lock.holders =
                blockers.flat_map(|held| holders(held, id.pid)).unique_by(|it| it.thread).collect();
            let unknown = u32::from(lock.holders.is_empty());
            lock.set_unknown(unknown, WhyUnknown::NotVisible);
            lock
        });
    }
}

/// The thread's entry in the kernel's table, or, for a network filesystem that keeps its
/// queue on the server, what the call's arguments say.
fn queued_request(
    look: &Look,
    id: ThreadId,
    request: Request,
    table: &[FileLock],
) -> Option<FileLock> {
    let inode = file_locks::inode_of(id.pid, id.tid, request.fd)?;
    let (reads, range) = if request.family == Family::Flock {
        (request.argument as i32 & libc::LOCK_SH != 0, Some((0, u64::MAX)))
    } else {
        parse_flock(&look.targets.get(&id.pid)?.memory().read(request.argument, 24))?
    };
    let access = if reads { Access::Read } else { Access::Write };
    let queued = table.iter().find(|it| {
        !it.granted
            && (it.family, it.inode, it.access) == (request.family, inode, access)
            && it.pid.is_none_or(|pid| pid == id.pid)
            && range.is_none_or(|range| range == it.range)
    });
    let (family, pid, range) = (request.family, Some(id.pid), range.unwrap_or((0, u64::MAX)));
    Some(queued.copied().unwrap_or(FileLock {
        granted: false,
        family,
        access,
        pid,
        device: 0,
        inode,
        range,
    }))
}

/// From a `struct flock`: whether it asks to read, and its range if that is absolute.
fn parse_flock(bytes: &[u8]) -> Option<(bool, Option<(u64, u64)>)> {
    let [kinds, start, length] =
        bytes.as_chunks().0.try_into().map(|it: [[u8; 8]; 3]| it.map(i64::from_le_bytes)).ok()?;
    let (kind, whence) = (i32::from(kinds as i16), i32::from((kinds >> 16) as i16));
    let range = match length {
        0 => (start as u64, u64::MAX),
        1.. => (start as u64, start.wrapping_add(length - 1) as u64),
        _ => (start.wrapping_add(length) as u64, start.wrapping_sub(1) as u64),
    };
    Some((kind == libc::F_RDLCK, (whence == libc::SEEK_SET).then_some(range)))
}

fn holders(held: &FileLock, waiter: u32) -> Vec<Holder> {
    let (mut pids, mut known) = (Vec::from_iter(held.taker()), Evidence::Observed);
    if pids.is_empty() {
        pids = held.carriers();
        // Any of them could release it, so the waiter's own inherited copy proves nothing.
        if pids.len() > 1 {
            pids.retain(|pid| *pid != waiter);
            known = Evidence::Inferred;
        }
    }
    let holder = |pid: u32| {
        let (tid, presence) = match table::tids(pid)[..] {
            [only] => (only, Presence::Alive),
            _ => (pid, Presence::SomeThread),
        };
        Holder { presence, ..Holder::alive(ThreadId { pid, tid }, held.access, known) }
    };
    pids.into_iter().map(holder).collect()
}
