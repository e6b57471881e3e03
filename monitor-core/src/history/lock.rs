//! What successive looks prove about one lock: since when it is held, and whether it changes hands.
//!
//! Seeing the same owner twice proves nothing, since it may have let go in between. A hold is
//! unbroken only if the holder has not run, or if a release would have shown: it wakes the head
//! of the queue, and the probes record it.

use crate::Time;
use crate::observation::Observation;
use crate::observation::activity::Activity;
use crate::observation::ids::ThreadId;
use crate::observation::lock::{Lock, Presence};
use crate::observation::stack::Stack;
use crate::observation::thread::{Thread, Work};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

const MAX_WINNERS: usize = 64;
const MAX_SECTIONS: usize = 16;
/// Two looks further apart than this, as when the monitor was stopped, may be alike by chance.
const MAX_GAP: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct LockHistory {
    pub waiters: BTreeMap<ThreadId, WaitHistory>,
    /// Each holder has had the lock from then at the latest.
    pub held_since: BTreeMap<ThreadId, Time>,
    /// From then on, the looks have shown no sign that the lock moves.
    pub quiet_since: Time,
    /// The first and the latest look that showed the lock changing hands.
    pub handovers: Option<(Time, Time)>,
    /// When a waiter from the front of the queue last left it.
    pub served: Option<Time>,
    /// When every holder was last known.
    pub accounted: Option<Time>,
    /// Threads that have taken the lock while others waited.
    pub winners: BTreeSet<ThreadId>,
    /// Where holders have been found, which samples where the time under the lock goes.
    pub sections: Vec<Section>,
    fewest_readers: usize,
    previous_at: Time,
    previous: Lock,
    previous_holders: Vec<Thread>,
}

#[derive(Clone, Debug)]
pub struct WaitHistory {
    /// It has waited from then at the latest.
    pub since: Time,
    asleep_since: Time,
    progress: Option<u64>,
    timed: bool,
    pub polled: bool,
    /// The latest look did not show this wait.
    pub missed: bool,
}

#[derive(Clone, Debug)]
pub struct Section {
    pub stack: Arc<Stack>,
    pub doing: Option<Activity>,
    pub work: Work,
    pub looks: u32,
}

impl LockHistory {
    pub fn new(lock: &Lock, at: Time) -> Self {
        Self {
            waiters: BTreeMap::new(),
            held_since: BTreeMap::new(),
            quiet_since: at,
            handovers: None,
            served: None,
            accounted: None,
            winners: BTreeSet::new(),
            sections: Vec::new(),
            fewest_readers: lock.holder_count(),
            previous_at: at,
            previous: lock.clone(),
            previous_holders: Vec::new(),
        }
    }

    pub fn advance(&mut self, lock: &Lock, waiters: &[ThreadId], seen: &Observation) {
        let changed_hands = self.changed_hands(lock) | self.retire_waiters(lock, waiters, seen);
        let unbroken = !changed_hands && self.would_have_seen_release(lock, seen);
        if changed_hands {
            self.handovers = Some((self.handovers.map_or(seen.at, |(first, _)| first), seen.at));
            let room = MAX_WINNERS.saturating_sub(self.winners.len());
            self.winners.extend(lock.holders.iter().map(|holder| holder.thread).take(room));
        }
        // Readers come and go beside one that is stuck; only a new low means that they are draining.
        let quiet = if lock.held_for_reading && self.previous.held_for_reading {
            lock.holder_count() >= self.fewest_readers
        } else {
            unbroken
        };
        if !quiet {
            self.quiet_since = seen.at;
            self.fewest_readers = lock.holder_count();
        }
        if lock.unknown_holders == 0 {
            self.accounted = Some(seen.at);
        }
        self.date_waiters(waiters, unbroken, seen);
        self.date_holders(lock, unbroken, seen);
        (self.previous_at, self.previous) = (seen.at, lock.clone());
        let holders = lock.holders.iter().filter_map(|holder| seen.threads.get(&holder.thread));
        self.previous_holders = holders.cloned().collect();
        if let [holder] = self.previous_holders.as_slice() {
            count_section(&mut self.sections, holder);
        }
    }

    /// Nobody was seen to wait this time. Says whether the history is worth keeping for one more look.
    pub fn skip_look(&mut self) -> bool {
        self.waiters.retain(|_, wait| !std::mem::replace(&mut wait.missed, true));
        !self.waiters.is_empty()
    }

    fn changed_hands(&self, lock: &Lock) -> bool {
        let holds = |lock: &Lock| -> BTreeMap<ThreadId, Option<Time>> {
            let holders = lock.holders.iter();
            holders.map(|it| (it.thread, it.acquired.as_ref().map(|taken| taken.at))).collect()
        };
        let (before, now) = (holds(&self.previous), holds(lock));
        // A holder that is merely no longer known, after a gap in the probes, has not let go.
        let holder_left = before.iter().any(|(thread, taken)| match now.get(thread) {
            Some(again) => taken.is_some() && again.is_some() && again != taken,
            None => lock.unknown_holders == 0,
        });
        let released = matches!(
            (self.previous.last_release, lock.last_release), (Some(before), Some(now)) if now > before
        );
        holder_left || released || lock.spin_word > self.previous.spin_word
    }

    /// Drops the waiters that have left, and says whether one of them must have had the lock.
    fn retire_waiters(&mut self, lock: &Lock, waiters: &[ThreadId], seen: &Observation) -> bool {
        let Some(oldest) = self.waiters.values().map(|wait| wait.since).min() else { return false };
        let front = oldest + seen.at.saturating_sub(oldest) / 2;
        let mut had_lock = false;
        self.waiters.retain(|id, wait| {
            if waiters.binary_search(id).is_ok() {
                return true;
            }
            let holds = lock.holders.iter().any(|holder| holder.thread == *id);
            let unsettled = seen.threads.get(id).is_some_and(|it| it.asleep_since.is_none());
            if unsettled && !holds && !wait.missed {
                wait.missed = true;
                return true;
            }
            if holds || !wait.timed {
                had_lock = true;
                self.served = if wait.since <= front { Some(seen.at) } else { self.served };
            }
            false
        });
        // A waiter can also leave by being killed or cancelled, which a still holder gives away.
        had_lock && !self.holders_are_still(lock, seen)
    }

    fn would_have_seen_release(&self, lock: &Lock, seen: &Observation) -> bool {
        let undisturbed = |(id, wait): (&ThreadId, &WaitHistory)| {
            seen.threads
                .get(id)
                .is_some_and(|it| it.progress.is_some() && it.progress == wait.progress)
        };
        let head = self.waiters.values().map(|wait| wait.asleep_since).min();
        let mut front = self.waiters.iter().filter(|(_, wait)| Some(wait.asleep_since) == head);
        let traced = |lock: &Lock| lock.holders.iter().any(|holder| holder.acquired.is_some());
        // A spinner's registers recur, and the probes miss a release while nobody waits.
        let is_prompt = seen.at.saturating_sub(self.previous_at) <= MAX_GAP;
        self.holders_are_still(lock, seen)
            || head.is_some() && front.all(undisturbed) && (is_prompt || lock.spin_word.is_none())
            || is_prompt && self.previous.last_release.is_some() && lock.last_release.is_some()
            || traced(&self.previous) && traced(lock)
    }

    fn holders_are_still(&self, lock: &Lock, seen: &Observation) -> bool {
        let is_still = |thread: ThreadId| {
            let before = self.previous_holders.iter().find(|it| it.id == thread);
            before.zip(seen.threads.get(&thread)).is_some_and(|(before, now)| now.is_still(before))
        };
        lock.unknown_holders == 0
            && !lock.holders.is_empty()
            && lock.holders.iter().all(|holder| {
                self.held_since.contains_key(&holder.thread)
                    && holder.presence != Presence::SomeThread
                    && (holder.is_gone() || is_still(holder.thread))
            })
    }

    fn date_waiters(&mut self, waiters: &[ThreadId], unbroken: bool, seen: &Observation) {
        for thread in waiters.iter().filter_map(|id| seen.threads.get(id)) {
            let Some(wait) = thread.lock_wait() else { continue };
            let asleep_since = thread.asleep_since.unwrap_or(seen.at);
            // A spinning thread's own registers are the only sign that it has had a turn.
            let spins = self.previous.spin_word.is_some();
            let continued = self.waiters.get(&thread.id).filter(|earlier| {
                let still = earlier.progress == thread.progress;
                if spins { still && unbroken } else { still || unbroken }
            });
            let dates = [Some(asleep_since), wait.asked, continued.map(|earlier| earlier.since)];
            // Time spent stopped is not time spent blocked.
            let since = dates.into_iter().flatten().min().filter(|_| !thread.is_suspended());
            let history = WaitHistory {
                since: since.unwrap_or(seen.at),
                asleep_since,
                progress: thread.progress,
                timed: wait.timed,
                polled: wait.polled,
                missed: false,
            };
            self.waiters.insert(thread.id, history);
        }
    }

    fn date_holders(&mut self, lock: &Lock, unbroken: bool, seen: &Observation) {
        let earlier = std::mem::take(&mut self.held_since);
        for holder in &lock.holders {
            let watched = earlier.get(&holder.thread).copied().filter(|_| unbroken);
            let asleep = match holder.presence {
                Presence::Alive => seen.threads.get(&holder.thread).and_then(|it| it.asleep_since),
                Presence::SomeThread => {
                    let dates: Option<Vec<Time>> =
                        seen.threads_of(holder.thread.pid).map(|it| it.asleep_since).collect();
                    dates.and_then(|dates| dates.into_iter().max())
                }
                Presence::Exited | Presence::InForkParent => None,
            };
            let traced = holder.acquired.as_ref().map(|taken| taken.at);
            let since = traced.or([watched, asleep].into_iter().flatten().min());
            self.held_since.insert(holder.thread, since.unwrap_or(seen.at));
        }
    }
}

pub(super) fn count_section(sections: &mut Vec<Section>, holder: &Thread) {
    // One that came to rest during the look may have let go of the lock to do so.
    let has_left =
        holder.progress.is_none() && holder.doing.as_ref().is_some_and(Activity::is_idle);
    let Some(stack) = holder.stack.as_ref().filter(|_| !has_left) else { return };
    if let Some(section) = sections.iter_mut().find(|section| section.stack == *stack) {
        section.looks += 1;

        let detail = |doing: &Option<Activity>| doing.as_ref().map(Activity::detail);
        if detail(&holder.doing) > detail(&section.doing) {
            section.doing = holder.doing.clone();
        }
    } else {
        sections.truncate(MAX_SECTIONS - 1);
        let (doing, work) = (holder.doing.clone(), holder.work.clone());
        sections.push(Section { stack: stack.clone(), doing, work, looks: 1 });
    }
    sections.sort_by_key(|section| std::cmp::Reverse(section.looks));
}
