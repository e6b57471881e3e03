//! Who is at the other end of a process's socket.

pub mod connections;
mod diag;
pub mod listeners;

use super::{descriptors, read_text};
use diag::Diag;
use netlink_packet_sock_diag::unix::UnixResponse;
use procfs::net::{TcpNetEntries, TcpNetEntry, TcpState, UnixNetEntries};
use procfs::{FromBufRead, FromBufReadSI};
use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};

#[derive(Debug, Default)]
pub struct Socket {
    pub listening: bool,
    /// The other end's address or path.
    pub address: Option<String>,
    /// The socket at the other end, or the listener that has yet to accept the connection.
    pub peer: Option<u64>,
}

/// `tid` gives the network namespace.
pub fn describe(tid: u32, inode: u64) -> Socket {
    tcp(tid, inode).or_else(|| unix(tid, inode)).unwrap_or_default()
}

/// The sockets that a process has open.
pub fn inodes(tid: u32) -> HashSet<u64> {
    descriptors::all(tid)
        .into_iter()
        .filter_map(|fd| inode(&descriptors::target(tid, fd)?))
        .collect()
}

/// From a descriptor's label, `socket:[123]`.
pub fn inode(label: &str) -> Option<u64> {
    label.strip_prefix("socket:[")?.trim_end_matches(']').parse().ok()
}

pub fn share_network(one: u32, other: u32) -> bool {
    let namespace = |tid| std::fs::read_link(format!("/proc/{tid}/ns/net")).ok();
    namespace(one).is_some_and(|own| Some(own) == namespace(other))
}

/// For each socket of a network namespace whose other end is there too, its [`Socket::peer`].
pub fn peers(tid: u32) -> HashMap<u64, u64> {
    let mut peers = tcp_peers(&tcp_sockets(tid));
    peers.extend(unix_peers(&Diag::open(tid).and_then(|diag| diag.unix()).unwrap_or_default()));
    peers
}

fn tcp(tid: u32, inode: u64) -> Option<Socket> {
    let all = tcp_sockets(tid);
    let own = all.iter().find(|socket| socket.inode == inode)?;
    if own.state == TcpState::Listen {
        return Some(Socket { listening: true, ..Socket::default() });
    }
    let address = Some(own.remote_address.to_string());
    Some(Socket { listening: false, address, peer: tcp_peers(&all).remove(&inode) })
}

fn tcp_sockets(tid: u32) -> Vec<TcpNetEntry> {
    let table = |name| {
        let text = read_text(format!("/proc/{tid}/net/{name}")).ok()?;
        TcpNetEntries::from_buf_read(text.as_bytes(), procfs::current_system_info()).ok()
    };
    ["tcp", "tcp6"].into_iter().filter_map(table).flat_map(|it| it.0).collect()
}

fn tcp_peers(all: &[TcpNetEntry]) -> HashMap<u64, u64> {
    let plain =
        |address: SocketAddr| -> (IpAddr, u16) { (address.ip().to_canonical(), address.port()) };
    let (listening, connected): (Vec<_>, Vec<_>) =
        all.iter().partition(|it| it.state == TcpState::Listen);
    let by_port: HashMap<_, _> =
        listening.iter().map(|it| (it.local_address.port(), it.inode)).collect();
    let ends =
        connected.iter().map(|it| ((plain(it.local_address), plain(it.remote_address)), it.inode));
    let by_ends: HashMap<_, _> = ends.collect();
    let peers =
        by_ends.iter().filter(|(_, inode)| **inode != 0).filter_map(|((local, remote), inode)| {
            // A connection has no inode until it is accepted.
            let other = by_ends.get(&(*remote, *local))?;
            Some((*inode, *if *other == 0 { by_port.get(&remote.1)? } else { other }))
        });
    peers.collect()
}

fn unix(tid: u32, inode: u64) -> Option<Socket> {
    let all = Diag::open(tid)?.unix()?;
    let own = all.iter().find(|socket| u64::from(socket.header.inode) == inode)?;
    let peer = unix_peers(&all).remove(&inode);
    let names = read_text(format!("/proc/{tid}/net/unix")).ok()?;
    let names = UnixNetEntries::from_buf_read(names.as_bytes()).map(|it| it.0).unwrap_or_default();
    let path = names.into_iter().find(|it| Some(it.inode) == peer).and_then(|it| it.path);
    Some(Socket {
        listening: own.pending_connections().is_some(),
        address: path.map(|path| path.display().to_string()),
        peer,
    })
}

fn unix_peers(all: &[UnixResponse]) -> HashMap<u64, u64> {
    let pairs = all.iter().flat_map(|socket| {
        let own = socket.header.inode;
        let queued = socket.pending_connections().into_iter().flatten();
        queued.map(move |client| (*client, own)).chain(socket.peer().map(|peer| (own, peer)))
    });
    pairs
        .filter(|(one, other)| *one != 0 && *other != 0)
        .map(|(a, b)| (a.into(), b.into()))
        .collect()
}
