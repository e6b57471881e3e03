//! The kernel's `sock_diag` interface, in a target's network namespace.

use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::inet::{self, InetRequest, InetResponse, SocketId};
use netlink_packet_sock_diag::unix::{self, ShowFlags, UnixRequest, UnixResponse};
use netlink_packet_sock_diag::{AF_INET, AF_INET6, IPPROTO_TCP, SockDiagMessage};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, netlink};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use std::os::fd::{AsFd, OwnedFd};

pub struct Diag(OwnedFd);

impl Diag {
    /// A socket answers for the namespace that it was made in, so a passing thread makes it there.
    pub fn open(tid: u32) -> Option<Self> {
        let namespace = std::fs::File::open(format!("/proc/{tid}/ns/net")).ok()?;
        let open = move || {
            // Refused without privilege, and then it is most likely our own namespace anyway.
            let _ = move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network));
            rustix::net::socket(AddressFamily::NETLINK, SocketType::DGRAM, Some(netlink::SOCK_DIAG))
                .ok()
        };
        std::thread::Builder::new().spawn(open).ok()?.join().ok()?.map(Self)
    }

    pub fn unix(&self) -> Option<Vec<UnixResponse>> {
        let replies = self.dump(SockDiagMessage::UnixRequest(UnixRequest {
            state_flags: unix::StateFlags::all(),
            inode: 0,
            show_flags: ShowFlags::PEER | ShowFlags::ICONS | ShowFlags::RQLEN | ShowFlags::VFS,
            cookie: [0xff; 8],
        }))?;
        let sockets = replies.into_iter().filter_map(|reply| match reply {
            SockDiagMessage::UnixResponse(socket) => Some(*socket),
            _ => None,
        });
        Some(sockets.collect())
    }

    /// Over IPv4 and IPv6, each with its `tcp_info`.
    pub fn tcp(&self, states: inet::StateFlags) -> Vec<InetResponse> {
        let families = [(AF_INET, SocketId::new_v4()), (AF_INET6, SocketId::new_v6())];
        let dumps = families.into_iter().filter_map(|(family, socket_id)| {
            self.dump(SockDiagMessage::InetRequest(InetRequest {
                family,
                protocol: IPPROTO_TCP,
                extensions: inet::ExtensionFlags::INFO,
                states: states.clone(),
                socket_id,
            }))
        });
        let sockets = dumps.flatten().filter_map(|reply| match reply {
            SockDiagMessage::InetResponse(socket) => Some(*socket),
            _ => None,
        });
        sockets.collect()
    }

    fn dump(&self, request: SockDiagMessage) -> Option<Vec<SockDiagMessage>> {
        let mut request = NetlinkMessage::from(request);
        request.header.flags = NLM_F_REQUEST | NLM_F_DUMP;
        request.finalize();
        let mut buffer = vec![0; 64 << 10];
        request.serialize(&mut buffer);
        rustix::net::send(&self.0, &buffer[..request.buffer_len()], SendFlags::empty()).ok()?;

        let mut replies = Vec::new();
        loop {
            let (length, _) =
                rustix::net::recv(&self.0, &mut buffer[..], RecvFlags::DONTWAIT).ok()?;
            let mut rest = &buffer[..length];
            while !rest.is_empty() {
                let message = NetlinkMessage::<SockDiagMessage>::deserialize(rest).ok()?;
                rest = rest.get(message.header.length as usize..)?;
                match message.payload {
                    NetlinkPayload::InnerMessage(reply) => replies.push(reply),
                    _ => return Some(replies),
                }
            }
        }
    }
}
