//! For each thread that has slept past the threshold on something other than a lock: what that
//! is, and who could wake it.

use super::detail::Detail;
use super::look::Look;
use super::sleeps::Sleep;
use super::thread_state::Resolved;
use super::{descriptor_waits, futex_waits, mount_waits, parties, peers, stacks};
use crate::process::memory::Memory;
use crate::process::{descriptors, table};
use anyhow::Result;
use itertools::Itertools;
use monitor_core::Time;
use monitor_core::observation::activity::{Activity, IdleWait};
use monitor_core::observation::ids::ThreadId;
use monitor_core::observation::resource::{Object, Resource, Sent, Wakers};
use monitor_core::observation::thread::{State, Thread, Wait};
use std::collections::BTreeSet;
use std::time::Duration;

/// What was found is kept for less than the threshold, so any thread that has moved since then does
/// not yet count as asleep.
const MAX_TTL: Duration = Duration::from_secs(10);
const MAX_TTL_WHEN_CALM: Duration = Duration::from_secs(60);
/// Processes that are looked at only for the sake of these waits. A chain into any other ends as unknown.
const MAX_FOLLOWED: usize = 64;
const MAX_TTL_WHEN_ASKED: Duration = Duration::from_millis(500);

pub fn resolve(look: &mut Look) -> Result<()> {
    let active = BTreeSet::from_iter(
        look.seen.processes.keys().copied().filter(|pid| has_way_out(look, *pid)),
    );
    let is_due = |thread: &&Thread| {
        is_overdue(look, thread)
            && !thread.is_suspended()
            && match thread.wait {
                Some(Wait::Lock(_) | Wait::End { joins: true, .. }) => false,
                // Only a holder, or a thread that one joins, has been described by now.
                Some(Wait::Idle(wait))
                    if wait != IdleWait::Join
                        && wait != IdleWait::OpenMpPool
                        && Activity::OnFutex(wait).is_idle() =>
                {
                    thread.doing.is_some() || !active.contains(&thread.id.pid)
                }
                _ => true,
            }
    };
    let due = look.seen.threads.values().filter(is_due).map(|thread| thread.id).collect_vec();
    let (mut wanted_stacks, mut watched, mut followed) =
        (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for id in due {
        let Some(resolved) = cached(look, id).or_else(|| resolve_one(look, id)) else { continue };
        for pid in resolved.follow {
            let is_watched = look.seen.processes.get(&pid).is_some_and(|it| !it.followed);
            if is_watched || followed.len() < MAX_FOLLOWED {
                look.needed.insert(pid);
                if is_watched { &mut watched } else { &mut followed }.insert(pid);
            }
        }
        if resolved.resources.iter().any(is_notable) {
            wanted_stacks.push(id);
        }
        if let Some(thread) = look.seen.threads.get_mut(&id) {
            (thread.resources, thread.has_handler) = (resolved.resources, resolved.has_handler);
        }
    }
    let waiting =
        look.seen.threads.values().filter(|it| it.lock_wait().is_some() && is_overdue(look, it));
    let notable = wanted_stacks.iter().copied().chain(waiting.map(|it| it.id)).map(|id| id.pid);
    look.tools.suspects = notable.chain(watched.iter().chain(&followed).copied()).collect();
    // All the threads of a process that cannot act matter, and so do those of a server that is behind.
    let has_backlog =
        |it: &Resource| matches!(&it.object, Object::Socket(it) if it.backlog().is_some());
    let servers = look.seen.threads.values().filter(|it| it.resources.iter().any(has_backlog));
    let whole = servers.map(|thread| thread.id.pid).dedup().chain(watched).chain(followed).unique();
    let asleep =
        whole.flat_map(|pid| look.seen.threads_of(pid)).filter(|it| it.state != State::Running);
    wanted_stacks.extend(asleep.map(|it| it.id));
    stacks::capture(look, wanted_stacks.into_iter().sorted().dedup())
}

/// Whether it could be part of a finding.
pub fn is_notable(resource: &Resource) -> bool {
    match &resource.object {
        Object::Mount { .. } => true,
        Object::Socket(it) if it.sent != Sent::Read || it.backlog().is_some() => true,
        _ if matches!(resource.wakers, Wakers::Threads { .. }) => !resource.wakers.can_act(),
        _ => !resource.parties().is_empty() && !resource.wakers.can_act(),
    }
}

fn is_overdue(look: &Look, thread: &Thread) -> bool {
    thread
        .asleep_since
        .is_some_and(|since| look.seen.at.saturating_sub(since) >= look.resolve_after)
}

/// Some thread of the process runs, or waits for a timer, a signal or a connection.
fn has_way_out(look: &Look, pid: u32) -> bool {
    look.seen.threads_of(pid).filter(|it| it.lock_wait().is_none() && !it.is_suspended()).any(
        |it| {
            it.state == State::Running
                || look.reading(it.id).is_some_and(|it| Sleep::of(it.syscall) == Sleep::Outside)
        },
    )
}

fn is_beside_stuck_lock(look: &Look, pid: u32) -> bool {
    !look.seen.locks.is_empty()
        && look.seen.threads_of(pid).any(|it| it.lock_wait().is_some() && is_overdue(look, it))
        && has_way_out(look, pid)
}

fn cached(look: &Look, id: ThreadId) -> Option<Resolved> {
    let state = look.state(id)?;
    let resolved = state.resolved.as_ref().filter(|it| it.detail >= look.detail)?;
    let is_calm = !look.tools.suspects.contains(&id.pid)
        && resolved.resources.iter().all(|it| it.wakers.can_act());
    let ttl = match look.detail {
        // An old answer that someone can act may delay a finding, and cannot cause one.
        Detail::Routine if is_calm => (look.resolve_after * 10).min(MAX_TTL_WHEN_CALM),
        Detail::Routine => look.resolve_after.min(MAX_TTL),
        Detail::Locks => (look.resolve_after / 2).min(MAX_TTL),
        Detail::AllThreads => (look.resolve_after / 2).min(MAX_TTL_WHEN_ASKED),
    };
    (look.seen.at < resolved.recheck_at.min(resolved.at + ttl)).then(|| resolved.clone())
}

fn resolve_one(look: &mut Look, id: ThreadId) -> Option<Resolved> {
    look.recheck_at = Time::MAX;
    let (state, thread) = (look.state(id)?, look.seen.threads.get(&id)?);
    let (sleep, since) = (Sleep::of(state.reading.syscall), thread.asleep_since?);
    let (memory, is_uninterruptible) =
        (Memory { pid: id.pid, tid: id.tid }, thread.state == State::Uninterruptible);
    let (mut follow, is_awaited) = (Vec::new(), thread.doing.is_some());

    let found = match (sleep, thread.wait.clone()) {
        (Sleep::Outside, _) => return None,
        (Sleep::Lock, Some(Wait::Idle(kind))) => futex_waits::resolve(look, id, kind, since),
        // Its stack is taken once two looks have shown the same sleep.
        (Sleep::Lock, _) if state.sample.is_none() && !state.slept_through => return None,
        (Sleep::Lock, _) => None,
        (Sleep::Child(inner_pid), _) => {
            let children = peers::Children { parent: id.pid }.matching(inner_pid);
            Some(vec![Resource {
                object: Object::Child,
                wakers: parties::wakers(look, children, true),
            }])
        }
        // An event loop beside a stuck lock explains nothing, and resolving it would slow the answer.
        (Sleep::Poll { .. } | Sleep::Select { .. } | Sleep::Epoll(_), _)
            if !is_awaited && is_beside_stuck_lock(look, id.pid) =>
        {
            None
        }
        (Sleep::Connect(fd), _) => descriptors::protocol(id.pid, id.tid, fd)
            .filter(|name| name.starts_with("TCP"))
            .map(|_| Vec::new()),
        _ => {
            let channel = table::wait_channel(id.tid);
            let on_descriptors = |look: &mut Look, follow| {
                descriptor_waits::resolve(look, memory, sleep, since, channel.as_deref(), follow)
            };
            match channel.as_deref() {
                Some(name) if name.contains("userfault") => {
                    Some(vec![descriptor_waits::user_fault(look, memory, since)])
                }
                // Pipes and sockets sleep interruptibly.
                _ if is_uninterruptible => {
                    mount_waits::resolve(look, id, since, channel.as_deref())
                }
                _ => on_descriptors(look, &mut follow)
                    .or_else(|| mount_waits::resolve(look, id, since, channel.as_deref())),
            }
        }
    };
    let resources =
        found.unwrap_or_else(|| vec![Resource { object: Object::Other, wakers: Wakers::Unknown }]);
    // A server's idle connections are many, and are followed only on request or for a lock's holder.
    let is_idle_connection = |it: &Resource| {
        matches!(&it.object, Object::Socket(socket) if socket.accepted_from.is_some())
            && !it.object.holds_up_work()
    };
    let is_wanted = is_awaited
        || look.detail == Detail::AllThreads
        || !resources.iter().all(is_idle_connection);
    if is_wanted && !resources.iter().any(|it| it.wakers.can_act()) {
        follow.extend(resources.iter().flat_map(Resource::parties).filter_map(|party| party.pid()));
        follow.extend(
            resources
                .iter()
                .any(|it| matches!(it.wakers, Wakers::Threads { .. }))
                .then_some(id.pid),
        );
    }
    let resolved = Resolved {
        at: look.seen.at,
        detail: look.detail,
        recheck_at: look.recheck_at,
        has_handler: resources.iter().any(is_notable) && parties::has_handler(id.tid),
        resources,
        follow,
    };
    look.targets.get_mut(&id.pid)?.threads.get_mut(&id.tid)?.resolved = Some(resolved.clone());
    Some(resolved)
}
