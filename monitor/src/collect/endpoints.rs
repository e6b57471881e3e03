//! What a descriptor is, before any other process is looked at.

use super::look::Look;
use super::sleeps::Sleep;
use crate::process::memory::Memory;
use crate::process::sockets::connections::{Connection, Connections, Family, Peer};
use crate::process::{descriptors, mounts, open_files, sockets};
use monitor_core::observation::resource::Direction;
use rustix::fs::FileType;
use std::sync::Arc;

const MAX_NAMESPACE_GUESSES: usize = 16;

pub struct Endpoint {
    pub fd: i32,
    pub direction: Direction,
    /// What its link in `/proc` says.
    pub link: String,
    pub kind: Kind,
}

pub enum Kind {
    /// With its inode.
    Pipe(u64),
    Socket(Connection, Arc<Connections>),
    /// With its ID.
    EventFd(u64),
    File,
    /// A terminal or another device, a timer, signals, or a socket for datagrams from the network.
    Outside,
    Unknown,
}

/// Those that a sleep waits for, or just the first that something outside can make ready. None if they cannot be read.
pub fn of_sleep(look: &mut Look, memory: Memory, sleep: Sleep) -> Option<Vec<Endpoint>> {
    let links = sleep
        .descriptors(memory)?
        .into_iter()
        .map(|(fd, direction)| Some((fd, direction, descriptors::target(memory.tid, fd)?)));
    let mut links: Vec<_> = links.collect::<Option<_>>()?;
    // A socket costs most to find out about.
    links.sort_by_key(|(_, _, link)| sockets::inode(link).is_some());
    let mut all = Vec::new();
    for (fd, direction, link) in links {
        let endpoint = Endpoint {
            fd,
            direction,
            kind: kind(look, memory, fd, &link).unwrap_or(Kind::Unknown),
            link,
        };
        if endpoint.is_outside() {
            return Some(vec![endpoint]);
        }
        all.push(endpoint);
    }
    Some(all)
}

impl Endpoint {
    pub fn is_outside(&self) -> bool {
        matches!(self.kind, Kind::Outside | Kind::Socket(Connection { peer: Peer::Outside, .. }, _))
    }
}

fn kind(look: &mut Look, memory: Memory, fd: i32, link: &str) -> Option<Kind> {
    let Memory { pid, tid } = memory;
    if let Some(inode) = link.strip_prefix("pipe:[") {
        return inode.trim_end_matches(']').parse().ok().map(Kind::Pipe);
    }
    if let Some(inode) = sockets::inode(link) {
        return socket(look, memory, fd, inode);
    }
    match link.strip_prefix("anon_inode:").map(|name| name.trim_matches(['[', ']'])) {
        Some("eventfd") => return open_files::eventfd_id(tid, fd).map(Kind::EventFd),
        Some("timerfd" | "signalfd" | "inotify" | "fanotify" | "perf_event") => {
            return Some(Kind::Outside);
        }
        Some(_) => return None,
        None if mounts::of_descriptor(tid, fd).is_some_and(|it| it.has_server()) => {
            return Some(Kind::File);
        }
        None => {}
    }
    let status = descriptors::status(pid, tid, fd)?;
    Some(match FileType::from_raw_mode(status.stx_mode.into()) {
        FileType::Fifo => Kind::Pipe(status.stx_ino),
        FileType::CharacterDevice => Kind::Outside,
        _ => Kind::File,
    })
}

fn socket(look: &mut Look, memory: Memory, fd: i32, inode: u64) -> Option<Kind> {
    let family = match descriptors::protocol(memory.pid, memory.tid, fd)? {
        name if name.starts_with("UNIX") => Family::Unix,
        name if name.starts_with("TCP") => Family::Tcp,
        _ => return Some(Kind::Outside),
    };
    // A socket stays in the namespace that it was made in, which for an accepted Unix socket is the client's.
    let others = Vec::from_iter(
        look.targets.values().map(|target| target.memory().tid).take(MAX_NAMESPACE_GUESSES),
    );
    [memory.tid, std::process::id()].into_iter().chain(others).find_map(|tid| {
        let namespace = std::fs::read_link(format!("/proc/{tid}/ns/net")).ok()?;
        let table = look.connections.entry((namespace, family));
        let table =
            table.or_insert_with(|| Connections::read(tid, family).unwrap_or_default().into());
        Some(Kind::Socket(table.sockets.get(&inode)?.clone(), table.clone()))
    })
}
