//! For a scheduler daemon: which of its threads are blocked in work that matters, and on whom.

use super::look::Look;
use super::services::{is_service, is_stopped};
use super::{Detail, peers};
use crate::model::Time;
use crate::model::daemon::{Backlog, DaemonFacts};
use crate::model::thread::{Duty, Peer, State, ThreadId};
use crate::process::memory::Memory;
use crate::process::sockets::listeners;
use crate::process::{descriptors, handover, table, threads};
use crate::workloads::{Profile, Stalls};
use anyhow::Result;
use itertools::Itertools;
use std::time::Duration;

/// A shorter sleep is part of ordinary work, and not worth a stack or a search.
const LINGERING: Duration = Duration::from_millis(250);
/// In a routine look, so is one of a loop that wakes each second.
const ROUTINE_LINGERING: Duration = Duration::from_millis(1500);
/// Finding a socket's peer means reading every process's descriptors, so few threads get that.
const MOST_SEARCHES: usize = 4;
/// A new daemon that has not appeared by then never will, and the pipe is for something else.
const SUCCESSOR_SEARCH: Duration = Duration::from_secs(10);

impl Look<'_> {
    pub fn find_duties(&mut self) -> Result<()> {
        let daemons = self.targets.values().filter(|it| it.process.daemon && it.gone.is_none());
        let daemons = daemons.filter_map(|it| Some((it.process.pid, it.program.profile.clone()?)));
        for (pid, profile) in daemons.collect_vec() {
            let Some(stalls) = &profile.stalls else { continue };
            let threads = self.seen.threads_of(pid).map(|thread| thread.id).collect_vec();
            let blocked = threads.iter().copied().filter(|id| self.is_blocked_in_call(*id));
            let blocked =
                blocked.sorted_by_key(|id| self.seen.threads[id].asleep_since).collect_vec();
            self.capture(blocked.clone())?;
            self.assign_duties(&threads, &blocked, &profile);
            let backlog = self.backlog(pid, &profile);
            if backlog.is_some() {
                // A pool's threads show by their stacks alone which of them are in a request.
                self.capture(threads.clone())?;
                self.assign_duties(&threads, &blocked, &profile);
            }
            let on_duty = |id: &ThreadId| {
                let thread = &self.seen.threads[id];
                thread.duty.is_some() || thread.state != State::Sleeping
            };
            let on_duty = blocked.into_iter().filter(on_duty).collect_vec();
            for (rank, id) in on_duty.iter().enumerate() {
                let is_request = matches!(self.seen.threads[id].duty, Some(Duty::Request { .. }));
                self.account_for(
                    *id,
                    rank < MOST_SEARCHES && (!is_request || self.detail == Detail::AllThreads),
                );
            }
            self.find_peers(pid, &on_duty[..on_duty.len().min(MOST_SEARCHES)], stalls);
            let stopped_service = self.find_stopped_service(pid, &profile);
            self.seen.daemons.insert(pid, DaemonFacts { backlog, stopped_service });
        }
        Ok(())
    }

    fn assign_duties(&mut self, threads: &[ThreadId], blocked: &[ThreadId], profile: &Profile) {
        for id in threads {
            let (sight, is_blocked) = (self.sight(*id), blocked.contains(id));
            let successor = is_blocked.then(|| self.awaited_successor(*id)).flatten();
            self.needed.extend(successor);
            if let Some(thread) = self.seen.threads.get_mut(id) {
                let stack = sight.as_ref().map(|sight| &*sight.stack);
                let handover = successor.map(|successor| Duty::Handover { successor });
                thread.duty = handover.or_else(|| profile.duty(stack, is_blocked, &thread.name));
            }
        }
    }

    /// An idle daemon is not asked about, and neither is a queue that has only just formed.
    fn backlog(&mut self, pid: u32, profile: &Profile) -> Option<Backlog> {
        let target = self.targets.get_mut(&pid).filter(|_| profile.requests.is_some())?;
        let is_at_work =
            self.seen.threads_of(pid).any(|it| it.duty.is_some() || it.lock_wait().is_some());
        let is_due = is_at_work || target.had_backlog || self.detail == Detail::AllThreads;
        let backlog = is_due.then(|| listeners::backlog(target.memory().tid)).flatten();
        target.had_backlog = backlog.is_some();
        backlog.filter(|backlog| backlog.oldest >= LINGERING)
    }

    fn awaited_successor(&mut self, id: ThreadId) -> Option<u32> {
        let memo = self.targets.get_mut(&id.pid)?.memos.get_mut(&id.tid)?;
        let read = memo.reading.syscall.filter(|call| call.number == libc::SYS_read)?;
        let is_recent = self.seen.at.saturating_sub(memo.asleep_since?) < SUCCESSOR_SEARCH;
        if memo.successor.is_none() && (is_recent || !memo.slept_through) {
            memo.successor = handover::awaited_successor(id.pid, read.arguments[0] as i32);
        }
        memo.successor
    }

    /// Waits on futexes and timers are idleness, or are judged as locks.
    fn is_blocked_in_call(&self, id: ThreadId) -> bool {
        let (Some(thread), Some(reading)) = (self.seen.threads.get(&id), self.reading(id)) else {
            return false;
        };
        let is_rest = reading.syscall.is_some_and(|call| {
            call.futex_wait().is_some()
                || [libc::SYS_nanosleep, libc::SYS_clock_nanosleep].contains(&call.number)
        });
        let long = if self.detail == Detail::Routine { ROUTINE_LINGERING } else { LINGERING };
        thread.asleep_since.is_some_and(|since| self.seen.at.saturating_sub(since) >= long)
            && (!is_rest || thread.is_suspended())
    }

    fn find_peers(&mut self, pid: u32, threads: &[ThreadId], stalls: &Stalls) {
        if threads.iter().all(|id| self.peer_processes(*id).is_empty()) {
            return;
        }
        let is_service = |other: u32| is_service(pid, other, stalls);
        let stopped =
            table::pids().into_iter().filter(|it| is_stopped(*it) && is_service(*it)).collect_vec();
        for id in threads {
            let direct = self.peer_processes(*id);
            let via_client = || {
                let pairs = direct.iter().cartesian_product(&stopped);
                let (client, service) =
                    pairs.into_iter().find(|(client, service)| waits_for(**client, **service))?;
                Some((*service, Some(table::name(*client))))
            };
            let plain = |other: &u32| (*other, None);
            let found =
                direct.iter().find(|it| stopped.contains(it)).map(plain).or_else(via_client);
            let peer = found.or(direct.first().map(plain)).map(|(other, through)| Peer {
                pid: other,
                name: table::name(other),
                is_service: is_service(other),
                stopped_since: stopped
                    .contains(&other)
                    .then(|| self.stopped_since(other))
                    .flatten(),
                through,
            });
            if let Some(thread) = self.seen.threads.get_mut(id) {
                thread.peer = peer;
            }
        }
    }

    /// Searched for once in each sleep.
    fn peer_processes(&mut self, id: ThreadId) -> Vec<u32> {
        let memo = self.targets.get_mut(&id.pid).and_then(|target| target.memos.get_mut(&id.tid));
        let Some(memo) = memo else { return Vec::new() };
        let search = || {
            let memory = Memory { pid: id.pid, tid: id.tid };
            let sockets =
                memo.reading.syscall.iter().flat_map(|call| peers::far_ends(memory, call));
            sockets
                .flat_map(|label| descriptors::users_of(&label))
                .filter(|it| *it != id.pid)
                .collect()
        };
        let found = memo.peers.take().unwrap_or_else(search);
        memo.peers.insert(found).clone()
    }

    pub fn stopped_since(&mut self, pid: u32) -> Option<Time> {
        let readings = threads::from_proc(pid).into_iter();
        readings
            .map(|it| self.tools.clocks.date(it.cpu, it.last_ran?))
            .collect::<Option<Vec<_>>>()?
            .into_iter()
            .max()
    }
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
