//! For a scheduler daemon: which of its threads are blocked in work that matters, and on whom.

use super::detail::Detail;
use super::look::Look;
use super::services::is_service;
use super::{activity, peers, services, stacks};
use crate::process::memory::Memory;
use crate::process::sockets::listeners;
use crate::process::{descriptors, handover, table, threads};
use crate::workloads::{Profile, Stalls};
use anyhow::Result;
use itertools::Itertools;
use monitor_core::observation::daemon::DaemonFacts;
use monitor_core::observation::ids::ThreadId;
use monitor_core::observation::resource::Backlog;
use monitor_core::observation::thread::{DaemonWork, Peer, State};
use std::time::Duration;

/// A shorter sleep is part of ordinary work, and not worth a stack or a search.
const MIN_BLOCKED: Duration = Duration::from_millis(250);
/// In a routine look, so is one of a loop that wakes each second.
const MIN_BLOCKED_IN_ROUTINE_LOOK: Duration = Duration::from_millis(1500);
/// Finding a socket's peer means reading every process's descriptors, so few threads get that.
const MAX_SEARCHES: usize = 4;
/// A new daemon that has not appeared by then never will, and the pipe is for something else.
const SUCCESSOR_SEARCH: Duration = Duration::from_secs(10);

pub fn find_daemon_work(look: &mut Look) -> Result<()> {
    let daemons = look.targets.values().filter(|it| it.process.daemon && it.gone.is_none());
    let daemons = daemons.filter_map(|it| Some((it.process.pid, it.program.profile.clone()?)));
    for (pid, profile) in daemons.collect_vec() {
        let Some(stalls) = &profile.stalls else { continue };
        let threads = look.seen.threads_of(pid).map(|thread| thread.id).collect_vec();
        let blocked = threads.iter().copied().filter(|id| is_blocked_in_call(look, *id));
        let blocked = blocked.sorted_by_key(|id| look.seen.threads[id].asleep_since).collect_vec();
        stacks::capture(look, blocked.clone())?;
        assign_work(look, &threads, &blocked, &profile);
        let backlog = backlog(look, pid, &profile);
        if backlog.is_some() {
            // A pool's threads show by their stacks alone which of them are in a request.
            stacks::capture(look, threads.clone())?;
            assign_work(look, &threads, &blocked, &profile);
        }
        let at_work = |id: &ThreadId| {
            let thread = &look.seen.threads[id];
            thread.daemon_work.is_some() || thread.state != State::Sleeping
        };
        let at_work = blocked.into_iter().filter(at_work).collect_vec();
        for (rank, id) in at_work.iter().enumerate() {
            let is_request =
                matches!(look.seen.threads[id].daemon_work, Some(DaemonWork::Request { .. }));
            activity::describe(
                look,
                *id,
                rank < MAX_SEARCHES && (!is_request || look.detail == Detail::AllThreads),
            );
        }
        find_peers(look, pid, &at_work[..at_work.len().min(MAX_SEARCHES)], stalls);
        let stopped_service = services::find_stopped_service(look, pid, &profile);
        look.seen.daemons.insert(pid, DaemonFacts { backlog, stopped_service });
    }
    Ok(())
}

fn assign_work(look: &mut Look, threads: &[ThreadId], blocked: &[ThreadId], profile: &Profile) {
    for id in threads {
        let (sample, is_blocked) = (look.sample(*id), blocked.contains(id));
        let successor = is_blocked.then(|| awaited_successor(look, *id)).flatten();
        look.needed.extend(successor);
        if let Some(thread) = look.seen.threads.get_mut(id) {
            let stack = sample.as_ref().map(|sample| &*sample.stack);
            let handover = successor.map(|successor| DaemonWork::Handover { successor });
            thread.daemon_work =
                handover.or_else(|| profile.daemon_work(stack, is_blocked, &thread.name));
        }
    }
}

/// An idle daemon is not asked about, and neither is a queue that has only just formed.
fn backlog(look: &mut Look, pid: u32, profile: &Profile) -> Option<Backlog> {
    let target = look.targets.get_mut(&pid).filter(|_| profile.requests.is_some())?;
    let is_at_work =
        look.seen.threads_of(pid).any(|it| it.daemon_work.is_some() || it.lock_wait().is_some());
    let is_due = is_at_work || target.had_backlog || look.detail == Detail::AllThreads;
    let backlog = is_due.then(|| listeners::backlog(target.memory().tid)).flatten();
    target.had_backlog = backlog.is_some();
    backlog.filter(|backlog| backlog.oldest >= MIN_BLOCKED)
}

fn awaited_successor(look: &mut Look, id: ThreadId) -> Option<u32> {
    let state = look.targets.get_mut(&id.pid)?.threads.get_mut(&id.tid)?;
    let read = state.reading.syscall.filter(|call| call.number == libc::SYS_read)?;
    let is_recent = look.seen.at.saturating_sub(state.asleep_since?) < SUCCESSOR_SEARCH;
    if state.successor.is_none() && (is_recent || !state.slept_through) {
        state.successor = handover::awaited_successor(id.pid, read.arguments[0] as i32);
    }
    state.successor
}

/// Waits on futexes and timers are idleness, or are judged as locks.
fn is_blocked_in_call(look: &Look, id: ThreadId) -> bool {
    let (Some(thread), Some(reading)) = (look.seen.threads.get(&id), look.reading(id)) else {
        return false;
    };
    let is_rest = reading.syscall.is_some_and(|call| {
        call.futex_wait().is_some()
            || [libc::SYS_nanosleep, libc::SYS_clock_nanosleep].contains(&call.number)
    });
    let long =
        if look.detail == Detail::Routine { MIN_BLOCKED_IN_ROUTINE_LOOK } else { MIN_BLOCKED };
    thread.asleep_since.is_some_and(|since| look.seen.at.saturating_sub(since) >= long)
        && (!is_rest || thread.is_suspended())
}

fn find_peers(look: &mut Look, pid: u32, threads: &[ThreadId], stalls: &Stalls) {
    if threads.iter().all(|id| peer_processes(look, *id).is_empty()) {
        return;
    }
    let is_service = |other: u32| is_service(pid, other, stalls);
    let stopped = table::pids()
        .into_iter()
        .filter(|it| table::is_stopped(*it) && is_service(*it))
        .collect_vec();
    for id in threads {
        let direct = peer_processes(look, *id);
        let via_client = || {
            let pairs = direct.iter().cartesian_product(&stopped);
            let (client, service) =
                pairs.into_iter().find(|(client, service)| waits_for(**client, **service))?;
            Some((*service, Some(peers::reference(*client))))
        };
        let plain = |other: &u32| (*other, None);
        let found = direct.iter().find(|it| stopped.contains(it)).map(plain).or_else(via_client);
        let peer = found.or(direct.first().map(plain)).map(|(other, through)| Peer {
            pid: other,
            name: table::name(other),
            is_service: is_service(other),
            stopped_since: stopped
                .contains(&other)
                .then(|| services::stopped_since(look, other))
                .flatten(),
            through,
        });
        if let Some(thread) = look.seen.threads.get_mut(id) {
            thread.peer = peer;
        }
    }
}

/// Searched for once in each sleep.
fn peer_processes(look: &mut Look, id: ThreadId) -> Vec<u32> {
    let state = look.targets.get_mut(&id.pid).and_then(|target| target.threads.get_mut(&id.tid));
    let Some(state) = state else { return Vec::new() };
    let search = || {
        let memory = Memory { pid: id.pid, tid: id.tid };
        let sockets = state.reading.syscall.iter().flat_map(|call| peers::far_ends(memory, call));
        sockets
            .flat_map(|link| peers::users_of(&look.tools.open_files, look.seen.at, &link))
            .filter(|it| *it != id.pid)
            .collect()
    };
    let found = state.peers.take().unwrap_or_else(search);
    state.peers.insert(found).clone()
}

/// Whether a thread of `client` is blocked on a socket whose other end `service` has.
fn waits_for(client: u32, service: u32) -> bool {
    let owned = descriptors::all(service)
        .into_iter()
        .filter_map(|fd| descriptors::target(service, fd))
        .collect_vec();
    threads::from_proc(client).iter().any(|thread| {
        let memory = Memory { pid: client, tid: thread.id.tid };
        thread
            .syscall
            .iter()
            .flat_map(|call| peers::far_ends(memory, call))
            .any(|end| owned.contains(&end))
    })
}
