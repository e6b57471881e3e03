//! Whether a service that a daemon cannot work without has been stopped.
//!
//! This needs no blocked thread, so the cause stays visible after the clients have timed out.

use super::detail::Detail;
use super::look::Look;
use super::peers;
use super::target::{Dependence, Link};
use crate::process::identity::FIRST_ORDINARY_UID;
use crate::process::sockets::{self, listeners};
use crate::process::{table, threads};
use crate::workloads::{Profile, Stalls};
use itertools::Itertools;
use monitor_core::Time;
use monitor_core::observation::daemon::StoppedService;
use monitor_core::observation::thread::Peer;
use std::collections::HashSet;
use std::time::Duration;

/// How long the list of services is kept, unless one of them exits or someone asks.
const LIST_TTL: Duration = Duration::from_secs(60);
/// How long that list is kept in any case, and what is known of a stopped service's connections.
const SHORT_TTL: Duration = Duration::from_secs(2);

/// Whether `other` is a program of root's that the daemon calls, run by an account that is trusted.
pub fn is_service(daemon: u32, other: u32, stalls: &Stalls) -> bool {
    table::user(other)
        .is_some_and(|user| user < FIRST_ORDINARY_UID || Some(user) == table::user(daemon))
        && table::system_program(other).is_some_and(|name| stalls.calls(&name))
}

pub fn find_stopped_service(
    look: &mut Look,
    pid: u32,
    profile: &Profile,
) -> Option<StoppedService> {
    let stalls = profile.stalls.as_ref()?;
    let services = services(look, &profile.name, stalls);
    let stopped =
        services.iter().filter(|it| table::is_stopped(**it) && is_service(pid, **it, stalls));
    stopped.copied().find_map(|service| {
        let link = link(look, pid, service, &services, stalls)?;
        let peer = Peer {
            pid: service,
            name: table::name(service),
            is_service: true,
            stopped_since: stopped_since(look, service),
            through: if let Link::Client(client) = &link { Some(client.clone()) } else { None },
        };
        Some(StoppedService { peer, inferred: matches!(link, Link::Library) })
    })
}

fn services(look: &mut Look, profile: &str, stalls: &Stalls) -> Vec<u32> {
    let (lists, now) = (&mut look.tools.services, look.seen.at);
    let is_needed = |pid: &u32| table::program(*pid).is_some_and(|it| stalls.depends_on(&it));
    let is_current = lists.get(profile).is_some_and(|(listed, pids)| {
        let is_settled = look.detail != Detail::AllThreads && pids.iter().all(is_needed);
        now - *listed < if is_settled { LIST_TTL } else { SHORT_TTL }
    });
    if !is_current && stalls.has_dependencies() {
        lists.insert(profile.into(), (now, table::pids().into_iter().filter(is_needed).collect()));
    }
    lists.get(profile).map(|(_, pids)| pids.clone()).unwrap_or_default()
}

fn link(
    look: &mut Look,
    pid: u32,
    service: u32,
    services: &[u32],
    stalls: &Stalls,
) -> Option<Link> {
    let (target, now) = (look.targets.get_mut(&pid)?, look.seen.at);
    let known = target.dependence.as_ref();
    if let Some(known) = known.filter(|it| it.service == service && now - it.at < SHORT_TTL) {
        return known.link.clone();
    }
    let by_library = || {
        let program = table::program(service)?;
        let mut files = target.space.mappings.iter().filter_map(|it| it.path.rsplit('/').next());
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
    clients.first().map(|client| Link::Client(peers::reference(*client)))
}

pub fn stopped_since(look: &mut Look, pid: u32) -> Option<Time> {
    let readings = threads::from_proc(pid).into_iter();
    readings
        .map(|it| look.tools.clocks.date(it.cpu, it.last_ran?))
        .collect::<Option<Vec<_>>>()?
        .into_iter()
        .max()
}
