//! Waits on pipes, sockets, eventfds and userfaultfds. Nothing is read from any of them.

use super::endpoints::{self, Endpoint, Kind};
use super::look::Look;
use super::parties;
use super::sleeps::Sleep;
use crate::process::memory::Memory;
use crate::process::open_files::OpenFiles;
use crate::process::sockets::connections::{Connection, Connections, Peer};
use crate::process::{clock, descriptors};
use itertools::Itertools;
use monitor_core::Time;
use monitor_core::observation::activity::Activity;
use monitor_core::observation::resource::{
    Backlog, Direction, Object, Resource, Sent, Socket, Wakers,
};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

const USERFAULTFD: &str = "anon_inode:[userfaultfd]";
/// Of the clients whose requests a server has not read, this many are looked at.
const MAX_CLIENTS: usize = 8;
/// Covers the error in the dates of a sleep and of a pipe.
const DATING_ERROR: Duration = Duration::from_millis(50);

/// None unless every descriptor was understood. `channel` is the kernel function that the thread sleeps
/// in. `follow` gets the processes that may show a server's pool to be used up.
pub fn resolve(
    look: &mut Look,
    memory: Memory,
    sleep: Sleep,
    since: Time,
    channel: Option<&str>,
    follow: &mut Vec<u32>,
) -> Option<Vec<Resource>> {
    let endpoints =
        endpoints::of_sleep(look, memory, Some(sleep).filter(|it| it.is_on_descriptors())?)?;
    let mut resources = Vec::new();
    for endpoint in &endpoints {
        let Endpoint { fd, direction, .. } = *endpoint;
        // Another thread may have closed the descriptor since the call began, and its number been reused.
        let is_pipe = matches!(endpoint.kind, Kind::Pipe(_));
        let is_elsewhere = matches!(sleep, Sleep::Descriptor(..))
            && channel.is_some_and(|it| {
                it.contains("pipe") != is_pipe || it.contains("fuse") || it == "request_wait_answer"
            });
        let resource = match &endpoint.kind {
            Kind::Outside => return Some(Vec::new()),
            Kind::File | Kind::Unknown => return None,
            _ if is_elsewhere || is_pipe && !is_plain_pipe(memory, endpoint, since) => return None,
            Kind::Pipe(inode) => {
                let path = endpoint.link.starts_with('/').then(|| endpoint.link.clone());
                let wakers = parties::holders(
                    look,
                    since,
                    format!("{direction:?} {}", endpoint.link),
                    |all| far_ends(all, endpoint, *inode),
                );
                Resource { object: Object::Pipe { fd, inode: *inode, direction, path }, wakers }
            }
            Kind::Socket(connection, table) => {
                socket(look, endpoint, connection, table, since, follow)
            }
            Kind::EventFd(id) => {
                let wakers = parties::holders(look, since, format!("eventfd {id}"), |all| {
                    all.eventfd_holders(*id).map(|it| it.pid).collect()
                });
                let kernel_may_write = !wakers.can_act() && gives_kernel_eventfds(look, memory);
                Resource { object: Object::EventFd { fd, kernel_may_write }, wakers }
            }
        };
        if resource.wakers.can_act() {
            return Some(vec![resource]);
        }
        resources.push(resource);
    }
    let is_unchanged =
        |it: &Endpoint| descriptors::target(memory.tid, it.fd).as_ref() == Some(&it.link);
    endpoints.iter().all(is_unchanged).then_some(resources)
}

/// The kernel does not say which userfaultfd a range belongs to, so any that the process has counts.
pub fn user_fault(look: &mut Look, memory: Memory, since: Time) -> Resource {
    let wakers = parties::holders(look, since, format!("userfaultfd {}", memory.pid), |all| {
        let holders = all
            .holders(USERFAULTFD)
            .map(|it| (it.pid, descriptors::number(it.tid, it.fd, "ino")))
            .collect_vec();
        let is_ours = |inode| holders.contains(&(memory.pid, inode));
        holders.iter().filter(|(_, inode)| is_ours(*inode)).map(|(pid, _)| *pid).collect()
    });
    Resource { object: Object::UserFault, wakers }
}

fn far_ends(all: &OpenFiles, pipe: &Endpoint, inode: u64) -> Vec<u32> {
    let is_far = |(reads, writes)| if pipe.direction == Direction::Read { writes } else { reads };
    all.holders_of_inode(&pipe.link, inode)
        .filter(|it| descriptors::access(it.tid, it.fd).is_some_and(is_far))
        .map(|it| it.pid)
        .collect()
}

fn socket(
    look: &mut Look,
    endpoint: &Endpoint,
    connection: &Connection,
    table: &Connections,
    since: Time,
    follow: &mut Vec<u32>,
) -> Resource {
    let link = |inode: u64| format!("socket:[{inode}]");
    let users =
        |all: &OpenFiles, inode: u64| all.holders(&link(inode)).map(|it| it.pid).collect_vec();
    let wakers = match connection.peer {
        Peer::Local(inode) => parties::holders(look, since, link(inode), |all| users(all, inode)),
        Peer::Outside => Wakers::Outside,
        Peer::Unknown => Wakers::Unknown,
    };
    let requests = connection.accepted_from.and_then(|listener| table.requests.get(&listener));
    let requests = requests
        .into_iter()
        .flatten()
        .filter(|it| it.age.is_none_or(|age| age >= look.resolve_after))
        .collect_vec();
    for client in requests.iter().filter_map(|it| it.client).take(MAX_CLIENTS) {
        let clients = Resource {
            wakers: parties::holders(look, look.seen.at, link(client), |all| users(all, client)),
            ..Resource::default()
        };
        follow.extend(asleep(&clients));
    }
    let oldest = requests.iter().map(|it| it.age.unwrap_or_default()).max();
    let backlog = oldest.map(|oldest| Backlog { requests: requests.len(), oldest });
    let socket = Socket {
        fd: endpoint.fd,
        direction: endpoint.direction,
        address: connection.address.clone(),
        sent: connection.sent,
        connected_to: connection.connected_to,
        accepted_from: connection.accepted_from.map(|listener| (listener, backlog)),
    };
    let resource = Resource { object: Object::Socket(socket), wakers };
    if connection.sent != Sent::Read && connection.connected_to.is_some() {
        follow.extend(asleep(&resource));
    }
    resource
}

fn asleep(resource: &Resource) -> impl Iterator<Item = u32> {
    resource
        .parties()
        .iter()
        .filter(|it| it.acting != Some(Activity::Running))
        .filter_map(|it| it.pid())
}

/// Whether the descriptor is the pipe that the thread sleeps on, and its other end can be found.
fn is_plain_pipe(memory: Memory, pipe: &Endpoint, since: Time) -> bool {
    let Some(status) = descriptors::status(memory.pid, memory.tid, pipe.fd) else { return false };
    // One that was made, or written to, after the thread fell asleep is some other pipe.
    let changed = Duration::new(status.stx_ctime.tv_sec.max(0) as u64, status.stx_ctime.tv_nsec);
    let age =
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().saturating_sub(changed);
    let is_older = age + DATING_ERROR >= clock::now().saturating_sub(since);
    // A write end may be polled only to learn that its reader has gone.
    let fits = descriptors::access(memory.tid, pipe.fd)
        .is_some_and(|(reads, _)| reads || pipe.direction == Direction::Write);
    // A FIFO with several names may be open under any of them.
    is_older && fits && status.stx_nlink <= 1
}

/// AIO, io_uring, cgroups and many devices signal an eventfd that they have been given.
fn gives_kernel_eventfds(look: &Look, memory: Memory) -> bool {
    const HARMLESS: [&str; 6] =
        ["/dev/null", "/dev/zero", "/dev/pts/", "/dev/tty", "/dev/urandom", "/dev/shm/"];
    let may_signal = |link: String| {
        link.contains("io_uring")
            || link.starts_with("/sys/")
            || link.starts_with("/dev/") && !HARMLESS.iter().any(|it| link.starts_with(it))
    };
    let mut mappings =
        look.targets.get(&memory.pid).into_iter().flat_map(|target| &target.space.mappings);
    mappings.any(|it| it.path.starts_with("/[aio]"))
        || descriptors::all(memory.tid)
            .into_iter()
            .filter_map(|fd| descriptors::target(memory.tid, fd))
            .any(may_signal)
}
