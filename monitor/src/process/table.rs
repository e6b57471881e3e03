//! The process table: who exists, and how they are related.

use super::guarded::guarded;
use super::{field, numbered, read_text};
use itertools::Itertools;
use monitor_core::observation::ids::ThreadId;
use monitor_core::observation::names;
use procfs::FromRead;
use procfs::process::Stat;
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use std::collections::HashMap;
use std::io::Read;
use std::path::PathBuf;

const MAX_COMMAND_BYTES: usize = 200;
const MAX_ARGUMENT_BYTES: u64 = 4096;

pub fn pids() -> Vec<u32> {
    numbered("/proc")
}

pub fn tids(pid: u32) -> Vec<u32> {
    numbered(format!("/proc/{pid}/task"))
}

/// Of a thread, or of a process through its first thread.
pub fn stat(id: u32) -> Option<Stat> {
    Stat::from_read(read_text(format!("/proc/{id}/task/{id}/stat")).ok()?.as_bytes()).ok()
}

pub fn is_alive(id: u32) -> bool {
    stat(id).is_some_and(|stat| !matches!(stat.state, 'Z' | 'X'))
}

pub fn is_stopped(pid: u32) -> bool {
    stat(pid).is_some_and(|stat| matches!(stat.state, 'T' | 't'))
}

/// It gives up its memory some time before it becomes a zombie.
pub fn is_exiting(tid: u32) -> bool {
    stat(tid).is_none_or(|stat| stat.flags & procfs::process::StatFlags::PF_EXITING.bits() != 0)
}

/// The process that a thread belongs to.
pub fn process_of(tid: u32) -> Option<u32> {
    field(&status(tid)?, "Tgid")?.parse().ok()
}

/// A thread's ID in its own PID namespace.
pub fn inner_id(tid: u32) -> Option<u32> {
    inner_id_in(&status(tid)?)
}

pub(super) fn inner_id_in(status: &str) -> Option<u32> {
    field(status, "NSpid")?.split_whitespace().last()?.parse().ok()
}

/// Also those that have exited. Without `CONFIG_PROC_CHILDREN`, this reads the whole table.
pub fn children(parent: u32) -> Vec<u32> {
    let list = |tid| read_text(format!("/proc/{parent}/task/{tid}/children")).ok();
    let is_child = |pid: &u32| stat(*pid).is_some_and(|stat| stat.ppid as u32 == parent);
    match tids(parent).into_iter().map(list).collect::<Option<String>>() {
        Some(lists) => lists.split_whitespace().filter_map(|it| it.parse().ok()).sorted().collect(),
        None => pids().into_iter().filter(is_child).collect(),
    }
}

/// A set of signals in a thread's `status`, such as `SigBlk`. The lowest bit is signal 1.
pub fn signals(tid: u32, name: &str) -> Option<u64> {
    u64::from_str_radix(field(&status(tid)?, name)?, 16).ok()
}

/// It was forked, and has not called exec since.
pub fn is_fork(pid: u32) -> bool {
    stat(pid).is_some_and(|stat| stat.flags & procfs::process::StatFlags::PF_FORKNOEXEC.bits() != 0)
}

pub fn descendants(ancestors: &[u32]) -> Vec<u32> {
    let families = pids().into_iter().filter_map(|pid| Some((stat(pid)?.ppid as u32, pid)));
    let mut children: HashMap<u32, Vec<u32>> = families.into_group_map();
    let (mut found, mut parents) = (Vec::new(), ancestors.to_vec());
    while let Some(parent) = parents.pop() {
        let generation = children.remove(&parent).unwrap_or_default();
        found.extend(&generation);
        parents.extend(generation);
    }
    found
}

/// Every thread that knows itself by this ID, in our PID namespace or one below it.
pub fn threads_known_as(inner: u32) -> Vec<ThreadId> {
    let namespace = |pid: u32| std::fs::read_link(format!("/proc/{pid}/ns/pid")).ok();
    let ours = namespace(std::process::id());
    let nested =
        pids().into_iter().filter(|pid| namespace(*pid).is_some_and(|it| Some(it) != ours));
    let tids = nested.flat_map(tids).chain([inner]).unique();
    let matching = tids.filter(|tid| inner_id(*tid) == Some(inner) && is_alive(*tid));
    matching.filter_map(|tid| Some(ThreadId { pid: process_of(tid)?, tid })).collect()
}

/// The start of the command line, or the name if that cannot be read.
pub fn command(pid: u32) -> String {
    let line = arguments(pid).unwrap_or_default().replace('\0', " ");
    let start = line[..line.floor_char_boundary(MAX_COMMAND_BYTES)].trim();
    if start.is_empty() { name(pid) } else { start.into() }
}

/// The first arguments of the command line, each ended by a null character.
pub fn arguments(pid: u32) -> Option<String> {
    let read = move || {
        let mut bytes = Vec::new();
        let file = std::fs::File::open(format!("/proc/{pid}/cmdline")).ok()?;
        file.take(MAX_ARGUMENT_BYTES).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    };
    guarded(pid, read).ok()?
}

pub fn name(pid: u32) -> String {
    stat(pid).map(|stat| whole_name(pid, &stat.comm)).unwrap_or_default()
}

/// The kernel's name for a process, completed from its executable's if that was cut short.
pub fn whole_name(pid: u32, comm: &str) -> String {
    let program = names::may_be_cut(comm).then(|| program(pid)).flatten();
    program.filter(|program| names::is_cut_from(comm, program)).unwrap_or_else(|| comm.into())
}

pub fn executable(tid: u32) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/{tid}/exe")).ok()
}

/// The kernel function that a thread sleeps in.
pub fn wait_channel(tid: u32) -> Option<String> {
    read_text(format!("/proc/{tid}/wchan")).ok().filter(|name| name != "0" && !name.is_empty())
}

/// The process that is debugging a thread.
pub fn tracer(tid: u32) -> Option<u32> {
    field(&status(tid)?, "TracerPid")?.parse().ok().filter(|pid| *pid != 0)
}

fn status(id: u32) -> Option<String> {
    read_text(format!("/proc/{id}/status")).ok()
}

/// The user that it acts as. Much cheaper to find than `user`.
pub fn effective_user(pid: u32) -> Option<u32> {
    Some(statx(CWD, format!("/proc/{pid}"), AtFlags::empty(), StatxFlags::UID).ok()?.stx_uid)
}

/// The user who started it, whatever it has gained by a setuid file since.
pub fn user(pid: u32) -> Option<u32> {
    field(&status(pid)?, "Uid")?.split_whitespace().next()?.parse().ok()
}

/// The file name of a process's executable, if that belongs to root and nobody else can write it.
pub fn system_program(tid: u32) -> Option<String> {
    let (path, wanted) = (format!("/proc/{tid}/exe"), StatxFlags::UID | StatxFlags::MODE);
    let file =
        guarded(tid, move || statx(CWD, path, AtFlags::STATX_DONT_SYNC, wanted)).ok()?.ok()?;
    program(tid).filter(|_| file.stx_uid == 0 && file.stx_mode & 0o022 == 0)
}

/// The file name of its executable, also after an upgrade has replaced that.
pub fn program(tid: u32) -> Option<String> {
    Some(executable(tid)?.file_name()?.to_string_lossy().trim_end_matches(" (deleted)").to_owned())
}
