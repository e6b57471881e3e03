//! Waits for `flock` and `fcntl` locks, and their holders.

use super::look::Look;
use super::tools::Tools;
use crate::probes::Level;
use crate::process::file_locks::{self, Family, FileLock};
use crate::process::threads::Syscall;
use crate::process::{clock, descriptors, table};
use itertools::Itertools;
use monitor_core::Time;
use monitor_core::observation::ids::{Access, LockId, LockKind, ThreadId};
use monitor_core::observation::lock::{Evidence, Holder, Label, Lock, Place, Presence, WhyUnknown};
use monitor_core::observation::lock_name::LockName;
use monitor_core::observation::thread::{LockWait, Wait};
use monitor_ebpf::registers::SYS_FLOCK;
use monitor_ebpf::tasks::{FailedTries, FileRequest};
use std::collections::BTreeMap;
use std::time::Duration;
use zerocopy::IntoBytes;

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

/// The threads whose latest failed try is recent enough, by their own pace, for another to follow.
pub fn retries(tools: &Tools) -> BTreeMap<ThreadId, FailedTries> {
    const SLACK: Duration = Duration::from_millis(250);
    const RETENTION: Duration = Duration::from_secs(120);
    let Some(kernel) = tools.kernel.as_ref().filter(|it| it.options.level >= Level::Waits) else {
        return BTreeMap::new();
    };
    let mut current = BTreeMap::new();
    for (tid, tries) in kernel.failed_tries.entries() {
        let age = clock::now().saturating_sub(Time::from_nanos(tries.last));
        let pause = Duration::from_nanos(tries.last.saturating_sub(tries.previous));
        if tries.previous > tries.first && age < pause * 3 + SLACK {
            current.insert(ThreadId { pid: tries.pid, tid }, tries);
        } else if age > RETENTION {
            kernel.failed_tries.remove(&tid);
        }
    }
    current
}

pub fn decode_file_locks(look: &mut Look, requests: Vec<(ThreadId, Request)>) {
    if requests.is_empty() && look.retries.is_empty() {
        return;
    }
    let table = file_locks::all();
    for (id, request) in requests {
        if let Some(asked) = queued_request(look, id, request, &table) {
            add_wait(look, id, asked, None, &table, || {
                Some((descriptors::target(id.tid, request.fd)?, id.pid))
            });
        }
    }
    for (id, tries) in look.retries.clone() {
        let is_free = look.seen.threads.get(&id).is_some_and(|it| it.lock_wait().is_none());
        let Some(asked) = tried_request(id, &tries).filter(|_| is_free) else { continue };
        let Some(held) = table.iter().find(|held| held.blocks(&asked)) else { continue };
        // The loop may open the file anew for each try, so its descriptor is often closed.
        let is_open = descriptors::status(id.pid, id.tid, tries.fd)
            .is_some_and(|it| it.stx_ino == asked.inode);
        let own = is_open.then(|| descriptors::target(id.tid, tries.fd)).flatten();
        let seen_by = if own.is_some() { id.pid } else { held.taker().unwrap_or(id.pid) };
        let path = || Some((own.or_else(|| held.path_in(seen_by))?, seen_by));
        add_wait(look, id, asked, Some(Time::from_nanos(tries.first)), &table, path);
    }
}

/// `tried_since` is for a thread that retries. `path` also says in which process the file has that name.
fn add_wait(
    look: &mut Look,
    id: ThreadId,
    asked: FileLock,
    tried_since: Option<Time>,
    table: &[FileLock],
    path: impl FnOnce() -> Option<(String, u32)>,
) {
    let kind = if asked.family == Family::Flock { LockKind::Flock } else { LockKind::Fcntl };
    let FileLock { device, inode, range, access, .. } = asked;
    let (lock, polled) =
        (LockId::File { device, inode, kind, range, access }, tried_since.is_some());
    look.set_wait(
        id,
        Wait::Lock(LockWait {
            lock,
            access,
            timed: polled,
            asked: tried_since,
            next_writer: false,
            polled,
        }),
    );
    look.seen.locks.entry(lock).or_insert_with(|| {
        let (path, seen_by) = path().unwrap_or((String::new(), id.pid));
        let mut lock = Lock::new(Label {
            id: lock,
            name: LockName::File { kind, path, range, seen_by },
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

fn tried_request(id: ThreadId, tries: &FailedTries) -> Option<FileLock> {
    let FileRequest { inode, device, call, command, mut kinds, mut start, length } = tries.request;
    if kinds >> 16 == libc::SEEK_CUR as u64 {
        (kinds, start) =
            (kinds & 0xffff, start.wrapping_add(descriptors::number(id.tid, tries.fd, "pos")?));
    }
    let family = match command as i32 {
        _ if u32::from(call) == SYS_FLOCK => Family::Flock,
        libc::F_OFD_SETLK => Family::OpenFile,
        _ => Family::Posix,
    };
    let (reads, range) = match family {
        Family::Flock => (command as i32 & libc::LOCK_SH != 0, Some((0, u64::MAX))),
        _ => parse_flock([kinds, start, length].as_bytes())?,
    };
    let (access, device) = (
        if reads { Access::Read } else { Access::Write },
        rustix::fs::makedev(device >> 20, device & 0xfffff),
    );
    Some(FileLock {
        granted: false,
        family,
        access,
        pid: Some(id.pid),
        device,
        inode,
        range: range?,
    })
}

/// The thread's entry in the kernel's table, or, for a network filesystem that keeps its
/// queue on the server, what the call's arguments say.
fn queued_request(
    look: &Look,
    id: ThreadId,
    request: Request,
    table: &[FileLock],
) -> Option<FileLock> {
    let inode = descriptors::status(id.pid, id.tid, request.fd)?.stx_ino;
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
