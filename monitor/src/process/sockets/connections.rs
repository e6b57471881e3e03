//! Every TCP or Unix socket of a network namespace, with its other end and its queues.

use super::diag::Diag;
use super::listeners::age_of_data;
use crate::process::read_text;
use itertools::Itertools;
use monitor_core::observation::resource::Sent;
use netlink_packet_core::Emitable;
use netlink_packet_sock_diag::inet::{InetResponse, StateFlags};
use netlink_packet_sock_diag::unix::UnixResponse;
use netlink_packet_sock_diag::unix::nlas::Nla;
use netlink_packet_sock_diag::{SOCK_DGRAM, TCP_CLOSE_WAIT, TCP_ESTABLISHED, TCP_LISTEN};
use procfs::FromBufRead;
use procfs::net::UnixNetEntries;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Family {
    Tcp,
    Unix,
}

/// Sockets are known by their inodes.
#[derive(Default)]
pub struct Connections {
    pub sockets: HashMap<u64, Connection>,
    /// By listener.
    pub requests: HashMap<u64, Vec<Request>>,
}

#[derive(Clone)]
pub struct Connection {
    pub peer: Peer,
    /// The other end's.
    pub address: Option<String>,
    pub sent: Sent,
    /// The listener that the other end came from, and the one that this end came from.
    pub connected_to: Option<u64>,
    pub accepted_from: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    /// The other end, or the listener that has yet to accept the connection.
    Local(u64),
    /// Another machine, or whoever next connects or sends.
    Outside,
    Unknown,
}

/// Data that a server has not read, on a connection where it has nothing left to send.
pub struct Request {
    pub client: Option<u64>,
    /// The kernel dates only TCP's.
    pub age: Option<Duration>,
}

impl Connections {
    /// `tid` gives the namespace.
    pub fn read(tid: u32, family: Family) -> Option<Self> {
        let diag = Diag::open(tid)?;
        match family {
            Family::Tcp => Some(Self::tcp(&diag.tcp(StateFlags::all() - StateFlags::TIME_WAIT))),
            Family::Unix => Self::unix(tid, &diag),
        }
    }

    fn tcp(all: &[InetResponse]) -> Self {
        let ends = |it: &InetResponse| {
            let id = &it.header.socket_id;
            [(id.source_address, id.source_port), (id.destination_address, id.destination_port)]
                .map(|(address, port)| SocketAddr::new(address.to_canonical(), port))
        };
        let inode =
            |it: &InetResponse| Some(u64::from(it.header.inode)).filter(|inode| *inode != 0);
        let (listening, connected): (Vec<_>, Vec<_>) =
            all.iter().partition(|it| it.header.state == TCP_LISTEN);
        let by_port = listening.iter().into_group_map_by(|it| it.header.socket_id.source_port);
        let by_ends: HashMap<_, _> = connected.iter().map(|it| (ends(it), *it)).collect();
        let listeners = |local: SocketAddr| {
            let on_port = by_port.get(&local.port()).into_iter().flatten();
            let fitting =
                on_port.filter(|it| ends(it)[0].ip().is_unspecified() || ends(it)[0] == local);
            fitting.filter_map(|it| inode(it)).sorted().collect_vec()
        };
        let is_open =
            |it: &InetResponse| matches!(it.header.state, TCP_ESTABLISHED | TCP_CLOSE_WAIT);

        let mut table = Self::default();
        table.sockets.extend(
            listening.iter().filter_map(|it| Some((inode(it)?, Connection::to(Peer::Outside)))),
        );
        for socket in connected {
            let [local, remote] = ends(socket);
            let other = by_ends.get(&[remote, local]).copied();
            let (serving, accepted_from) = (
                other.map(|_| listeners(remote)).unwrap_or_default(),
                listeners(local).first().copied(),
            );
            if let Some(listener) = accepted_from.filter(|_| {
                is_open(socket) && socket.header.recv_queue > 0 && socket.header.send_queue == 0
            }) {
                let request = Request { client: other.and_then(inode), age: age_of_data(socket) };
                table.requests.entry(listener).or_default().push(request);
            }
            // A connection has no inode until it is accepted.
            let (peer, sent) = match (other, other.and_then(inode), &serving[..]) {
                (None, ..) => (Peer::Outside, Sent::Read),
                (Some(other), Some(peer), _) => (
                    Peer::Local(peer),
                    if other.header.recv_queue > 0 { Sent::Unread } else { Sent::Read },
                ),
                (Some(other), None, [only]) if is_open(other) => {
                    (Peer::Local(*only), Sent::Unaccepted)
                }
                _ => (Peer::Unknown, Sent::Read),
            };
            let (address, connected_to) = (Some(remote.to_string()), serving.first().copied());
            table.sockets.extend(
                inode(socket).map(|it| {
                    (it, Connection { peer, address, sent, connected_to, accepted_from })
                }),
            );
        }
        table
    }

    fn unix(tid: u32, diag: &Diag) -> Option<Self> {
        let all: HashMap<u64, _> =
            diag.unix()?.into_iter().map(|it| (it.header.inode.into(), it)).collect();
        let entries = UnixNetEntries::from_buf_read(
            read_text(format!("/proc/{tid}/net/unix")).ok()?.as_bytes(),
        );
        let entries = entries.map(|it| it.0).unwrap_or_default().into_iter();
        let names: HashMap<u64, String> =
            entries.filter_map(|it| Some((it.inode, it.path?.display().to_string()))).collect();
        let queues =
            || all.iter().filter_map(|(inode, it)| Some((*inode, it.pending_connections()?)));
        // An accepted socket has its listener's name and file. Two listeners can have the same path.
        let address = |inode: u64| Some((names.get(&inode)?, file_of(all.get(&inode)?)));
        let by_address: HashMap<_, _> =
            queues().filter_map(|(inode, _)| Some((address(inode)?, inode))).collect();
        let listener = |inode: u64| by_address.get(&address(inode)?).copied();
        let queued: HashMap<u64, u64> = queues()
            .flat_map(|(inode, clients)| clients.iter().map(move |it| ((*it).into(), inode)))
            .collect();

        let mut table = Self::default();
        for (&inode, socket) in all.iter().filter(|(inode, _)| **inode != 0) {
            let other = socket.peer().map(u64::from).filter(|peer| *peer != 0);
            let has_unread = |inode: u64| {
                all.get(&inode).and_then(|it| it.receive_queue_size()).is_some_and(|it| it > 0)
            };
            let takes_strangers =
                socket.header.kind == SOCK_DGRAM && (names.contains_key(&inode) || other.is_none());
            let connection = match (other, queued.get(&inode)) {
                _ if takes_strangers || socket.pending_connections().is_some() => {
                    Connection::to(Peer::Outside)
                }
                (_, Some(&listener)) => {
                    table
                        .requests
                        .entry(listener)
                        .or_default()
                        .push(Request { client: Some(inode), age: None });
                    let (address, connected_to) = (names.get(&listener).cloned(), Some(listener));
                    Connection {
                        address,
                        connected_to,
                        sent: Sent::Unaccepted,
                        ..Connection::to(Peer::Local(listener))
                    }
                }
                (Some(other), _) => {
                    if let Some(listener) =
                        listener(inode).filter(|_| has_unread(inode) && !has_unread(other))
                    {
                        table
                            .requests
                            .entry(listener)
                            .or_default()
                            .push(Request { client: Some(other), age: None });
                    }
                    Connection {
                        peer: Peer::Local(other),
                        address: names.get(&other).cloned(),
                        sent: if has_unread(other) { Sent::Unread } else { Sent::Read },
                        connected_to: listener(other),
                        accepted_from: listener(inode),
                    }
                }
                (None, None) => Connection::to(Peer::Unknown),
            };
            table.sockets.insert(inode, connection);
        }
        Some(table)
    }
}

impl Connection {
    pub fn to(peer: Peer) -> Self {
        Self { peer, address: None, sent: Sent::Read, connected_to: None, accepted_from: None }
    }
}

/// The inode and device of the file that a Unix socket is bound to; zeros if there is none.
fn file_of(socket: &UnixResponse) -> [u8; 8] {
    let mut bytes = [0; 8];
    for attribute in &socket.nlas {
        if let Nla::Vfs(file) = attribute {
            file.emit(&mut bytes);
        }
    }
    bytes
}

#[test]
fn two_listeners_with_one_path_keep_their_own_connections() {
    use std::os::unix::net::{UnixListener, UnixStream};
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("service");
    let servers = [(); 2].map(|()| {
        let listener = UnixListener::bind(&path).unwrap();
        let client = UnixStream::connect(&path).unwrap();
        std::fs::remove_file(&path).unwrap();
        (listener.accept().unwrap().0, listener, client)
    });
    let table = Connections::read(std::process::id(), Family::Unix).unwrap();
    for (accepted, listener, _) in &servers {
        let [accepted, listener] =
            [rustix::fs::fstat(accepted), rustix::fs::fstat(listener)].map(|it| it.unwrap().st_ino);
        assert_eq!(table.sockets[&accepted].accepted_from, Some(listener));
    }
}
