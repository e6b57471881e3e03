//! Whether a service that a daemon cannot work without has been stopped.
//!
//! This needs no blocked thread, so the cause stays visible after the clients have timed out.

use super::Detail;
use super::look::Look;
use crate::model::Time;
use crate::model::daemon::StoppedService;
use crate::model::thread::Peer;
use crate::process::sockets::{self, listeners};
use crate::process::table;
use crate::workloads::{Profile, Stalls};
use itertools::Itertools;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

/// How long the list of services is kept, unless one of them exits or someone asks.
const LIST_LIFE: Duration = Duration::from_secs(60);
/// How long that list is kept in any case, and the account of a stopped service's connections.
const SHORT_LIFE: Duration = Duration::from_secs(2);
/// User IDs below this belong to the system.
const FIRST_USER: u32 = 1000;

/// By the name of a profile: the processes whose programs it depends on, and when they were listed.
#[derive(Default)]
pub struct ServiceLists(HashMap<String, (Time, Vec<u32>)>);

/// For one daemon: how it was last found to use a stopped service, if at all.
pub struct Dependence {
    at: Time,
    service: u32,
    link: Option<Link>,
}

#[derive(Clone)]
enum Link {
    Connection,
    /// A client of this name is connected to both.
    Client(String),
    Library,
}

/// Whether `other` is a program of root's that the daemon calls, run by an account that is trusted.
pub fn is_service(daemon: u32, other: u32, stalls: &Stalls) -> bool {
    table::user(other).is_some_and(|user| user < FIRST_USER || Some(user) == table::user(daemon))
        && table::system_program(other).is_some_and(|name| stalls.calls(&name))
}

pub fn is_stopped(pid: u32) -> bool {
    table::stat(pid).is_some_and(|stat| matches!(stat.state, 'T' | 't'))
}

impl Look<'_> {
    pub fn find_stopped_service(&mut self, pid: u32, profile: &Profile) -> Option<StoppedService> {
        let stalls = profile.stalls.as_ref()?;
        let services = self.services(&profile.name, stalls);
        let stopped =
            services.iter().filter(|it| is_stopped(**it) && is_service(pid, **it, stalls));
        stopped.copied().find_map(|service| {
            let link = self.link(pid, service, &services, stalls)?;
            let peer = Peer {
                pid: service,
                name: table::name(service),
                is_service: true,
                stopped_since: self.stopped_since(service),
                through: if let Link::Client(name) = &link { Some(name.clone()) } else { None },
            };
            Some(StoppedService { peer, inferred: matches!(link, Link::Library) })
        })
    }

    fn services(&mut self, profile: &str, stalls: &Stalls) -> Vec<u32> {
        let (lists, now) = (&mut self.tools.services.0, self.seen.at);
        let is_needed = |pid: &u32| table::program(*pid).is_some_and(|it| stalls.depends_on(&it));
        let is_current = lists.get(profile).is_some_and(|(listed, pids)| {
            let is_settled = self.detail != Detail::AllThreads && pids.iter().all(is_needed);
            now - *listed < if is_settled { LIST_LIFE } else { SHORT_LIFE }
        });
        if !is_current && stalls.has_dependencies() {
            lists.insert(
                profile.into(),
                (now, table::pids().into_iter().filter(is_needed).collect()),
            );
        }
        lists.get(profile).map(|(_, pids)| pids.clone()).unwrap_or_default()
    }

    fn link(&mut self, pid: u32, service: u32, services: &[u32], stalls: &Stalls) -> Option<Link> {
        let (target, now) = (self.targets.get_mut(&pid)?, self.seen.at);
        let known = target.dependence.as_ref();
        if let Some(known) = known.filter(|it| it.service == service && now - it.at < SHORT_LIFE) {
            return known.link.clone();
        }
        let by_library = || {
            let program = table::program(service)?;
            let mut files =
                target.space.mappings.iter().filter_map(|it| it.path.rsplit('/').next());
            let is_rival = |other: &&u32| {
                table::program(**other).as_ref() == Some(&program)
                    && sockets::share_network(pid, **other)
            };
            // A helper that serves no port has no request to hold up.
            let is_only_choice = services.iter().filter(is_rival).eq([&service]);
            (is_only_choice
                && files.any(|file| stalls.is_client_library(&program, file))
                && !listeners::listeners(pid).is_empty())
            .then_some(Link::Library)
        };
        let link = connection(pid, service).or_else(by_library);
        target.dependence = Some(Dependence { at: now, service, link: link.clone() });
        link
    }
}

fn connection(daemon: u32, service: u32) -> Option<Link> {
    let peers = sockets::peers(daemon);
    let ends_facing = |owned: &HashSet<u64>| -> HashSet<u64> {
        peers.iter().filter(|(_, peer)| owned.contains(peer)).map(|(socket, _)| *socket).collect()
    };
    let own = sockets::inodes(daemon);
    let (to_service, to_daemon) = (ends_facing(&sockets::inodes(service)), ends_facing(&own));
    if !to_service.is_disjoint(&own) {
        return Some(Link::Connection);
    }
    if to_service.is_empty() || to_daemon.is_empty() {
        return None;
    }
    let has_both = |pid: &u32| {
        let held = sockets::inodes(*pid);
        !held.is_disjoint(&to_service) && !held.is_disjoint(&to_daemon)
    };
    // Another daemon may be connected to both in passing; a client's wait is the daemon's trouble.
    let clients = table::pids().into_iter().filter(has_both).collect_vec();
    clients.first().map(|client| Link::Client(table::name(*client)))
}
