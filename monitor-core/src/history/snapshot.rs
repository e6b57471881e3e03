//! The latest look, with what the looks before it add.

use super::ending::EndingHistory;
use super::lock::{LockHistory, WaitHistory};
use super::overload::Overload;
use crate::Time;
use crate::observation::Observation;
use crate::observation::ids::{LockId, ThreadId};
use crate::observation::lock::Holder;
use crate::observation::thread::Thread;
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub seen: Observation,
    /// For each lock in `seen`, and those that the look before had.
    pub histories: BTreeMap<LockId, LockHistory>,
    /// By pid.
    pub overloads: BTreeMap<u32, Overload>,
    pub endings: BTreeMap<ThreadId, EndingHistory>,
    /// The longest lock wait that each thread has lately come out of.
    pub ended_waits: BTreeMap<ThreadId, EndedWait>,
}

#[derive(Clone, Copy, Debug)]
pub struct EndedWait {
    /// At least.
    pub length: Duration,
    /// The first look that found it over.
    pub noticed: Time,
}

const ENDED_WAIT_RETENTION: Duration = Duration::from_secs(1);

impl Snapshot {
    /// Moves on to a later look.
    pub fn advance(&mut self, seen: Observation) {
        self.note_ended_waits(&seen);
        let waiters = seen.waiters_by_lock();
        let mut earlier = std::mem::take(&mut self.histories);
        for (id, lock) in &seen.locks {
            let mut history = earlier.remove(id).unwrap_or_else(|| LockHistory::new(lock, seen.at));
            history.advance(lock, waiters.get(id).map_or(&[], Vec::as_slice), &seen);
            self.histories.insert(*id, history);
        }
        // A waiter that is woken and loses can be awake at one look, and back by the next.
        for (id, mut history) in earlier {
            // The next process to have its PID must not inherit its waits.
            let has_exited =
                matches!(id, LockId::Private { pid, .. } if !seen.processes.contains_key(&pid));
            if !has_exited && history.skip_look() {
                self.histories.insert(id, history);
            }
        }
        let mut earlier = std::mem::take(&mut self.overloads);
        let overload = |pid: &u32| Some((*pid, Overload::after(earlier.remove(pid), *pid, &seen)?));
        self.overloads = seen.daemons.keys().filter_map(overload).collect();
        let mut earlier = std::mem::take(&mut self.endings);
        let ending =
            |it: &Thread| Some((it.id, EndingHistory::after(earlier.remove(&it.id), it, seen.at)?));
        self.endings = seen.threads.values().filter_map(ending).collect();
        self.seen = seen;
    }

    fn note_ended_waits(&mut self, next: &Observation) {
        let mut ended = std::mem::take(&mut self.ended_waits);
        ended.retain(|_, wait| next.at.saturating_sub(wait.noticed) < ENDED_WAIT_RETENTION);
        for (lock, thread) in
            self.histories.keys().flat_map(|lock| self.waiters(*lock).map(move |it| (*lock, it)))
        {
            let wanted = next.threads.get(&thread).and_then(|it| it.lock_wait()).map(|it| it.lock);
            let length = self.waited(thread);
            if wanted != Some(lock) && ended.get(&thread).is_none_or(|it| it.length < length) {
                ended.insert(thread, EndedWait { length, noticed: next.at });
            }
        }
        self.ended_waits = ended;
    }

    pub fn age(&self, since: Time) -> Duration {
        self.seen.at.saturating_sub(since)
    }

    pub fn wait_history(&self, thread: ThreadId) -> Option<&WaitHistory> {
        let wait = self.seen.threads.get(&thread)?.lock_wait()?;
        self.histories.get(&wait.lock)?.waiters.get(&thread)
    }

    /// At least how long a thread has been in its present wait, or asleep.
    pub fn waited(&self, thread: ThreadId) -> Duration {
        let asleep = || self.seen.threads.get(&thread)?.asleep_since;
        let since = self.wait_history(thread).map(|wait| wait.since).or_else(asleep);
        since.map_or(Duration::ZERO, |since| self.age(since))
    }

    /// The threads that may have slept past `threshold`, but have not been seen to.
    pub fn undated(&self, threshold: Duration) -> impl Iterator<Item = &Thread> {
        self.seen.threads.values().filter(move |it| it.is_undated && self.waited(it.id) < threshold)
    }

    /// At least how long a holder has had the lock.
    pub fn held(&self, lock: LockId, holder: &Holder) -> Duration {
        let since = self.histories.get(&lock).and_then(|it| it.held_since.get(&holder.thread));
        since.map_or(Duration::ZERO, |since| self.age(*since))
    }

    /// Whether some thread is blocked on a lock, rather than retrying it.
    pub fn has_blocked_waiter(&self, lock: LockId) -> bool {
        self.waiters(lock).any(|thread| self.wait_history(thread).is_some_and(|wait| !wait.polled))
    }

    /// The threads that wait for a lock now.
    pub fn waiters(&self, lock: LockId) -> impl Iterator<Item = ThreadId> {
        let waiters = self.histories.get(&lock).into_iter().flat_map(|history| &history.waiters);
        waiters.filter(|(_, wait)| !wait.missed).map(|(thread, _)| *thread)
    }
}
