//! The TCP ports that a process serves, and the requests that wait there.

use super::diag::Diag;
use super::inodes;
use monitor_core::observation::resource::Backlog;
use netlink_packet_sock_diag::inet::nlas::Nla;
use netlink_packet_sock_diag::inet::{InetResponse, StateFlags};
use std::collections::HashSet;
use std::time::Duration;

/// Where `struct tcp_info` has `tcpi_last_data_recv`, in milliseconds.
const LAST_DATA_RECEIVED: usize = 52;

/// The inodes of its listening sockets.
pub fn listeners(tid: u32) -> HashSet<u64> {
    let all = Diag::open(tid).map(|diag| diag.tcp(StateFlags::LISTEN)).unwrap_or_default();
    &all.iter().map(|socket| socket.header.inode.into()).collect() & &inodes(tid)
}

/// None unless some connection has yet to be accepted.
pub fn backlog(tid: u32) -> Option<Backlog> {
    let diag = Diag::open(tid)?;
    // For a listener, the receive queue counts connections.
    let mut behind = diag.tcp(StateFlags::LISTEN);
    behind.retain(|listener| listener.header.recv_queue > 0);
    let own = (!behind.is_empty()).then(|| inodes(tid))?;
    behind.retain(|listener| own.contains(&listener.header.inode.into()));
    let port = |socket: &InetResponse| socket.header.socket_id.source_port;
    let ports: HashSet<u16> = behind.iter().map(port).collect();
    // A client that has given up leaves its request behind.
    let states = StateFlags::ESTABLISHED | StateFlags::CLOSE_WAIT;
    let connections = (!ports.is_empty()).then(|| diag.tcp(states))?;
    let unread = connections.iter().filter(|it| {
        let is_ours = it.header.inode == 0 || own.contains(&it.header.inode.into());
        is_ours && ports.contains(&port(it)) && it.header.recv_queue > 0
    });
    let ages: Vec<Duration> = unread.filter_map(age_of_data).collect();
    Some(Backlog { requests: ages.len(), oldest: ages.into_iter().max()? })
}

pub(super) fn age_of_data(socket: &InetResponse) -> Option<Duration> {
    socket.nlas.iter().find_map(|attribute| {
        let Nla::TcpInfo(info) = attribute else { return None };
        let milliseconds = u32::from_ne_bytes(*info.get(LAST_DATA_RECEIVED..)?.first_chunk()?);
        Some(Duration::from_millis(milliseconds.into()))
    })
}

#[test]
fn an_unaccepted_request_is_counted_and_dated() {
    use std::io::Write;
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = || std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (mut client, _silent) = (connect(), connect());
    client.write_all(b"request").unwrap();
    std::thread::sleep(Duration::from_millis(120));
    let backlog = backlog(std::process::id()).unwrap();
    assert!(backlog.requests == 1 && backlog.oldest >= Duration::from_millis(100), "{backlog:?}");
}
