//! The file, socket or child at the other end of a blocked call.

use crate::process::memory::Memory;
use crate::process::open_files::OpenFiles;
use crate::process::python::script;
use crate::process::threads::Syscall;
use crate::process::{descriptors, legacy_calls as legacy, mounts, sockets, table};
use itertools::Itertools;
use monitor_core::Time;
use monitor_core::observation::activity::{
    Activity, Descriptor, DescriptorOperation, DescriptorUser, FilePath, PathOperation, ProcessRef,
};

const MAX_PATH_BYTES: usize = 4096;
/// A poll of more descriptors than this is an event loop, not a conversation.
const MAX_POLLED: u64 = 2;

pub struct Files<'a> {
    pub memory: Memory,
    /// With these, and the time that a scan must not predate, every process is searched for the peer.
    pub search: Option<(&'a OpenFiles, Time)>,
}

impl Files<'_> {
    pub fn at_path(&self, operation: PathOperation, directory: i32, pointer: u64) -> Activity {
        let bytes = self.memory.read(pointer, MAX_PATH_BYTES);
        let name =
            String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default());
        let base = match directory {
            libc::AT_FDCWD => descriptors::working_directory(self.memory.tid),
            fd => descriptors::target(self.memory.tid, fd),
        };
        let path = std::path::Path::new(&base.unwrap_or_default()).join(&*name);
        let path = path.to_string_lossy().into_owned();
        let mount = mounts::of_path(self.memory.tid, &path);
        Activity::AtPath { operation, file: FilePath { path, mount } }
    }

    pub fn on_descriptor(&self, operation: DescriptorOperation, fd: i32) -> Activity {
        match self.describe(fd) {
            Some(descriptor) => Activity::OnDescriptor { operation, descriptor },
            None => Activity::WaitingForEvents,
        }
    }

    pub fn polled(&self, pointer: u64, count: u64) -> Activity {
        if count as u32 == 0 {
            return Activity::Sleeping;
        }
        let fds = polled_descriptors(self.memory, pointer, count).into_iter();
        let described: Option<Vec<_>> = fds.map(|fd| self.describe(fd)).collect();
        match described.filter(|all| !all.is_empty()) {
            Some(all) => Activity::Polling(all.into_iter().unique().collect()),
            None => Activity::WaitingForEvents,
        }
    }

    /// None for what only ever brings new work: a listening socket, an eventfd, a timer.
    fn describe(&self, fd: i32) -> Option<Descriptor> {
        let tid = self.memory.tid;
        let Some(target) = descriptors::target(tid, fd) else {
            return Some(Descriptor::Number(fd));
        };
        if target.starts_with('/') {
            let mount = mounts::of_descriptor(tid, fd);
            return Some(Descriptor::File(FilePath { path: target, mount }));
        }
        if target.starts_with("pipe:") {
            return Some(Descriptor::Pipe { users: self.users(&target) });
        }
        let inode = sockets::inode(&target)?;
        if self.search.is_none() {
            return Some(Descriptor::Socket { address: None, peers: Vec::new() });
        }
        let socket = sockets::describe(tid, inode);
        let peers =
            socket.peer.map(|peer| self.users(&format!("socket:[{peer}]"))).unwrap_or_default();
        (!socket.listening).then_some(Descriptor::Socket { address: socket.address, peers })
    }

    fn users(&self, label: &str) -> Vec<DescriptorUser> {
        let users = self.search.map(|(all, since)| users_of(all, since, label)).unwrap_or_default();
        let others = users.into_iter().filter(|pid| *pid != self.memory.pid);
        others
            .map(|pid| DescriptorUser { process: reference(pid), stopped: table::is_stopped(pid) })
            .collect()
    }
}

/// The processes that have a descriptor with this link.
pub fn users_of(all: &OpenFiles, since: Time, link: &str) -> Vec<u32> {
    all.update(since);
    all.holders(link).map(|holder| holder.pid).dedup().collect()
}

pub fn reference(pid: u32) -> ProcessRef {
    ProcessRef::Named { pid, name: script::name_of_process(pid, table::name(pid)) }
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
        if count <= MAX_POLLED { memory.read(pointer, count as usize * 8) } else { Vec::new() };
    let fds = entries.as_chunks().0.iter().map(|entry| i64::from_le_bytes(*entry) as i32);
    fds.filter(|fd| *fd >= 0).collect()
}

pub struct Children {
    pub parent: u32,
}

impl Children {
    /// `inner_pid` is as the parent knows it; none means any child. Also gives the child, if
    /// there is just one.
    pub fn awaited(&self, inner_pid: Option<i32>) -> (Activity, Option<u32>) {
        let children = self.matching(inner_pid);
        let first =
            children.first().map(|pid| ProcessRef::Named { pid: *pid, name: table::command(*pid) });
        let others = children.len().saturating_sub(1);
        (Activity::WaitingForChild { first, others }, children.into_iter().exactly_one().ok())
    }

    pub fn matching(&self, inner_pid: Option<i32>) -> Vec<u32> {
        let inner_pid = inner_pid.map(|pid| pid as u32);
        let is_it = |pid: &u32| inner_pid.is_none() || table::inner_id(*pid) == inner_pid;
        let is_child =
            |pid: &u32| table::stat(*pid).is_some_and(|stat| stat.ppid as u32 == self.parent);
        match inner_pid.filter(|pid| is_child(pid) && is_it(pid)) {
            Some(child) => vec![child],
            None => table::children(self.parent).into_iter().filter(is_it).collect_vec(),
        }
    }
}
