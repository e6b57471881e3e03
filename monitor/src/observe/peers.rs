//! The file, socket or child at the other end of a blocked call.

use crate::model::thread::Doing;
use crate::process::legacy_calls as legacy;
use crate::process::memory::Memory;
use crate::process::threads::Syscall;
use crate::process::{descriptors, sockets, table};
use crate::rules::introduction::{CHILD, PEER, SHARER};
use crate::rules::words;
use itertools::Itertools;
use procfs::process::MountInfo;

const LONGEST_PATH: usize = 4096;
/// A poll of more descriptors than this is an event loop, not a conversation.
const MOST_POLLED: u64 = 2;

pub struct Files {
    pub memory: Memory,
    /// Search every process for the peer.
    pub thorough: bool,
}

impl Files {
    pub fn at_path(&self, verb: &str, directory: i32, pointer: u64) -> Doing {
        let bytes = self.memory.read(pointer, LONGEST_PATH);
        let name =
            String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default());
        let base = match directory {
            libc::AT_FDCWD => descriptors::working_directory(self.memory.tid),
            fd => descriptors::target(self.memory.tid, fd),
        };
        let path = std::path::Path::new(&base.unwrap_or_default()).join(&*name);
        let path = path.to_string_lossy();
        Doing::busy(format!(
            "{verb} {path}{}",
            on(descriptors::mount_above(self.memory.tid, &path))
        ))
    }

    pub fn on_descriptor(&self, verb: &str, fd: i32) -> Doing {
        match self.describe(fd) {
            Some(what) => Doing::busy(format!("{verb} {what}")),
            None => Doing::idle("waiting for events"),
        }
    }

    pub fn polled(&self, pointer: u64, count: u64) -> Doing {
        if count as u32 == 0 {
            return Doing::busy("sleeping");
        }
        let fds = polled_descriptors(self.memory, pointer, count).into_iter();
        let described: Option<Vec<_>> = fds.map(|fd| self.describe(fd)).collect();
        match described.filter(|all| !all.is_empty()) {
            Some(all) => Doing::busy(format!("polling {}", all.iter().unique().join(" and "))),
            None => Doing::idle("waiting for events"),
        }
    }

    /// None for what only ever brings new work: a listening socket, an eventfd, a timer.
    fn describe(&self, fd: i32) -> Option<String> {
        let tid = self.memory.tid;
        let Some(target) = descriptors::target(tid, fd) else {
            return Some(format!("descriptor {fd}"));
        };
        if target.starts_with('/') {
            return Some(format!("{target}{}", on(descriptors::mount(tid, fd))));
        }
        if target.starts_with("pipe:") {
            return Some(format!("a pipe{}", self.users(SHARER, &target)));
        }
        let inode = sockets::inode(&target)?;
        if !self.thorough {
            return Some("a socket".into());
        }
        let socket = sockets::describe(tid, inode);
        let address = socket.address.map(|address| format!(" to {address}")).unwrap_or_default();
        let peer = socket.peer.map(|peer| self.users(PEER, &format!("socket:[{peer}]")));
        (!socket.listening).then(|| format!("a socket{address}{}", peer.unwrap_or_default()))
    }

    fn users(&self, relation: &str, label: &str) -> String {
        let mut users = if self.thorough { descriptors::users_of(label) } else { Vec::new() };
        users.retain(|pid| *pid != self.memory.pid);
        if users.is_empty() {
            return String::new();
        }
        let named = users.iter().map(|pid| {
            let stopped = table::stat(*pid).is_some_and(|stat| matches!(stat.state, 'T' | 't'));
            format!("{} ({pid}{})", table::name(*pid), if stopped { ", stopped" } else { "" })
        });
        format!(" {relation} {}", words::list(named, 2))
    }
}

/// The labels of the sockets at the other end of those that a call is blocked on.
pub fn far_ends(memory: Memory, syscall: &Syscall) -> Vec<String> {
    let [first, second, ..] = syscall.arguments;
    let fds = match syscall.number {
        legacy::SYS_poll | libc::SYS_ppoll => polled_descriptors(memory, first, second),
        libc::SYS_read
        | libc::SYS_recvfrom
        | libc::SYS_recvmsg
        | libc::SYS_write
        | libc::SYS_writev
        | libc::SYS_sendto
        | libc::SYS_sendmsg => vec![first as i32],
        _ => Vec::new(),
    };
    let inodes =
        fds.into_iter().filter_map(|fd| sockets::inode(&descriptors::target(memory.tid, fd)?));
    let peers = inodes.filter_map(|inode| sockets::describe(memory.tid, inode).peer);
    peers.map(|peer| format!("socket:[{peer}]")).collect()
}

/// None for an event loop.
fn polled_descriptors(memory: Memory, pointer: u64, count: u64) -> Vec<i32> {
    let entries =
        if count <= MOST_POLLED { memory.read(pointer, count as usize * 8) } else { Vec::new() };
    let fds = entries.as_chunks().0.iter().map(|entry| i64::from_le_bytes(*entry) as i32);
    fds.filter(|fd| *fd >= 0).collect()
}

fn on(mount: Option<MountInfo>) -> String {
    let describe = |mount: MountInfo| {
        let server =
            mount.mount_source.filter(|source| source.contains(':') || source.starts_with("//"));
        let from = server.map(|server| format!(" from {server}")).unwrap_or_default();
        format!(" (mount {}, {}{from})", mount.mount_point.display(), mount.fs_type)
    };
    mount.map(describe).unwrap_or_default()
}

pub struct Children {
    pub parent: u32,
}

impl Children {
    /// `inner_pid` is as the parent knows it; none means any child. Also gives the child, if
    /// there is just one.
    pub fn awaited(&self, inner_pid: Option<i32>) -> (Doing, Option<u32>) {
        let inner_pid = inner_pid.map(|pid| pid as u32);
        let is_it = |pid: &u32| inner_pid.is_none() || table::inner_id(*pid) == inner_pid;
        let is_child =
            |pid: &u32| table::stat(*pid).is_some_and(|stat| stat.ppid as u32 == self.parent);
        let children = match inner_pid.filter(|pid| is_child(pid) && is_it(pid)) {
            Some(child) => vec![child],
            None => table::children(self.parent).into_iter().filter(is_it).collect_vec(),
        };
        let words = match children[..] {
            [] => CHILD.into(),
            [only] => format!("{CHILD} `{}` ({only})", table::command(only)),
            [first, ..] => {
                format!("{CHILD} `{}` or {} more", table::command(first), children.len() - 1)
            }
        };
        (Doing::busy(words), children.into_iter().exactly_one().ok())
    }
}
