//! One look at every watched process.
//!
//! The threads are read, then their locks' memory, then the threads again. A wait counts only if
//! its thread did not run in between, so a cycle of such waits existed at one moment.

use super::sights::Memo;
use super::target::Target;
use super::{Detail, Tools};
use crate::model::Time;
use crate::model::lock::Presence;
use crate::model::observation::Observation;
use crate::model::thread::{State, Thread, ThreadId, Wait};
use crate::probes::Kernel;
use crate::process::threads::{self, Reading};
use crate::process::{clock, freezer, guarded, table};
use anyhow::{Context, Result};
use itertools::Itertools;
use monitor_ebpf::tasks::TaskRecord;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

/// `/proc` gives a start time in clock ticks, converted with two clocks that are read apart.
const START_TOLERANCE: Duration = Duration::from_millis(5);

pub struct Look<'a> {
    pub tools: &'a mut Tools,
    pub targets: &'a mut BTreeMap<u32, Target>,
    pub detail: Detail,
    pub seen: Observation,
    /// Other processes that hold something wanted.
    pub needed: BTreeSet<u32>,
    /// Threads whose stack has been asked for in this look.
    pub tried: BTreeSet<ThreadId>,
    /// Processes whose threads are passed over.
    pub calm: BTreeSet<u32>,
}

impl<'a> Look<'a> {
    /// Also returns the other processes that the explanation leads into.
    pub fn take(
        tools: &'a mut Tools,
        targets: &'a mut BTreeMap<u32, Target>,
        detail: Detail,
    ) -> Result<(Observation, BTreeSet<u32>)> {
        let (seen, needed, tried, calm) = Default::default();
        let mut look = Self { tools, targets, detail, seen, needed, tried, calm };
        look.read_first()?;
        let everyone = look.seen.threads.keys().copied().collect_vec();
        let waiters = everyone.iter().copied().filter(|id| look.may_wait(*id)).collect_vec();
        let is_sampled = |id: &ThreadId| look.targets.get(&id.pid).is_some_and(|it| it.sampled);
        let in_full =
            everyone.iter().copied().filter(|id| detail == Detail::AllThreads || is_sampled(id));
        look.capture(in_full.merge(waiters.iter().copied()).collect_vec())?;
        look.decode_waits(&waiters)?;
        look.forget_served_waits()?;
        look.follow_holders()?;
        look.find_duties()?;
        for id in everyone {
            look.fill_in(id);
        }
        // Before a wait is forgotten for having moved, since it may go on in spite of that.
        look.remember_idleness();
        if look.needs_the_calm() {
            return Self::take(look.tools, look.targets, Detail::Locks);
        }
        look.confirm()?;
        look.mark_unreadable();
        Ok((look.seen, look.needed))
    }

    pub fn memo(&self, id: ThreadId) -> Option<&Memo> {
        self.targets.get(&id.pid)?.memos.get(&id.tid)
    }

    pub fn reading(&self, id: ThreadId) -> Option<&Reading> {
        self.memo(id).map(|memo| &memo.reading)
    }

    pub fn read_threads(&self) -> Result<HashMap<ThreadId, Reading>> {
        let readings = self.readings(self.task_records()?).into_iter();
        Ok(readings.map(|reading| (reading.id, reading)).collect())
    }

    fn task_records(&self) -> Result<Option<Vec<TaskRecord>>> {
        let kernel = self.tools.kernel.as_ref().filter(|kernel| kernel.has_iterator());
        kernel
            .map(Kernel::task_records)
            .transpose()
            .context("cannot run the task iterator; try --no-bpf")
    }

    fn readings(&self, records: Option<Vec<TaskRecord>>) -> Vec<Reading> {
        let Some(records) = records else {
            let live = self.targets.iter().filter(|(_, target)| target.gone.is_none());
            return live.flat_map(|(pid, _)| threads::from_proc(*pid)).collect();
        };
        records.iter().filter(|it| !self.calm.contains(&it.pid)).map(Reading::from).collect()
    }

    fn read_first(&mut self) -> Result<()> {
        self.seen.at = clock::now();
        let records = self.task_records()?;
        if let (Detail::Routine, Some(records)) = (self.detail, &records) {
            self.screen(records);
        }
        let mut by_process = self.readings(records).into_iter().into_group_map_by(|it| it.id.pid);
        // The monitor may have been stopped meanwhile, and what it read is no older for that.
        let read_by = clock::now();
        for (pid, target) in self.targets.iter_mut().filter(|(_, target)| target.gone.is_none()) {
            if self.calm.contains(pid) {
                self.seen.processes.insert(*pid, target.process.clone());
                continue;
            }
            let mut readings = by_process.remove(pid).unwrap_or_default();
            let leader = readings.iter().find(|reading| reading.id.tid == *pid);
            let is_same = leader.is_some_and(|leader| {
                if !target.is_named(&leader.name) {
                    target.process.name = table::whole_name(*pid, &leader.name);
                }
                target.started.get_or_insert(leader.started).abs_diff(leader.started)
                    < START_TOLERANCE
            });
            let is_reused = leader.is_some() && !is_same;
            readings.retain(|reading| is_same && reading.state != State::Exited);
            let Some(eldest) = readings.iter().min_by_key(|it| (it.id.tid != *pid, it.started))
            else {
                target.gone = Some(self.seen.at);
                target.memos.clear();
                // The kernel side drops an ID at exit, so a new process under it is a followed fork.
                let follows = |kernel: &&Kernel| is_reused && kernel.options.follow_forks;
                self.tools.kernel.iter().filter(|it| !follows(it)).for_each(|it| it.unwatch(*pid));
                continue;
            };
            if readings.iter().all(|reading| reading.id.tid != target.memory().tid) {
                target.read_through(eldest.id.tid);
            }
            let mut earlier = std::mem::take(&mut target.memos);
            for reading in readings {
                let id = reading.id;
                let mut memo = Memo::new(reading, earlier.remove(&id.tid), read_by);
                if memo.asleep_since.is_none() && memo.reading.state != State::Running {
                    memo.asleep_since =
                        Some(date(self.tools, &memo.reading, target.last_look, read_by));
                }
                let thread = Thread {
                    id,
                    name: memo.reading.name.clone(),
                    state: memo.reading.state,
                    progress: memo.reading.switches,
                    asleep_since: memo.asleep_since,
                    ..Thread::default()
                };
                self.seen.threads.insert(id, thread);
                target.memos.insert(id.tid, memo);
            }
            target.last_look = Some(self.seen.at);
            self.seen.processes.insert(*pid, target.process.clone());
        }
        self.find_frozen();
        Ok(())
    }

    /// The freezer wakes each thread and parks it with its old registers, in an ordinary sleep.
    fn find_frozen(&mut self) {
        for (pid, target) in self.targets.iter().filter(|(_, target)| target.gone.is_none()) {
            let matters = self.detail == Detail::AllThreads
                || target.process.followed
                || target.process.daemon && target.memos.values().all(|memo| memo.slept_through)
                || self.seen.threads_of(*pid).any(|thread| self.may_wait(thread.id));
            let all_asleep = target.memos.values().all(|memo| memo.reading.state != State::Running);
            if matters && all_asleep && freezer::is_frozen(target.memory().tid) {
                let threads = self.seen.threads.values_mut().filter(|thread| thread.id.pid == *pid);
                threads.for_each(|thread| thread.state = State::Frozen);
            }
        }
    }

    /// In a long queue, the thread that holds the lock by now was often still waiting for it when
    /// its stack was taken. Only a new stack shows where the time under the lock goes.
    fn forget_served_waits(&mut self) -> Result<()> {
        let waits_and_holds = |thread: &&Thread| {
            let lock = thread.lock_wait().and_then(|wait| self.seen.locks.get(&wait.lock));
            lock.is_some_and(|lock| lock.holders.iter().any(|holder| holder.thread == thread.id))
        };
        let suspects = self.seen.threads.values().filter(waits_and_holds).map(|it| it.id);
        let suspects = suspects.collect_vec();
        if suspects.is_empty() {
            return Ok(());
        }
        let now = self.read_threads()?;
        for id in suspects {
            let memo = self.targets.get_mut(&id.pid).and_then(|it| it.memos.get_mut(&id.tid));
            let (Some(memo), Some(thread)) = (memo, self.seen.threads.get_mut(&id)) else {
                continue;
            };
            let has_run = now.get(&id).is_some_and(|it| it.switches != thread.progress);
            if has_run && thread.state != State::Running {
                (memo.sight, memo.account) = (None, None);
                (thread.wait, thread.progress, thread.asleep_since) = (None, None, None);
                self.tried.remove(&id);
            }
        }
        Ok(())
    }

    /// Finds out what each holder is doing, and then each thread whose end a holder waits for.
    fn follow_holders(&mut self) -> Result<()> {
        let mut pending = Vec::new();
        for holder in self.seen.locks.values().flat_map(|lock| &lock.holders) {
            match holder.presence {
                Presence::Alive => pending.push(holder.thread),
                Presence::SomeThread => {
                    pending.extend(self.seen.threads_of(holder.thread.pid).map(|thread| thread.id));
                }
                Presence::Exited | Presence::InForkParent => continue,
            }
            self.needed.insert(holder.thread.pid);
        }
        let mut done = BTreeSet::new();
        while !pending.is_empty() {
            pending.retain(|id| done.insert(*id));
            pending.sort();
            self.capture(pending.clone())?;
            for id in std::mem::take(&mut pending) {
                self.account_for(id, true);
                if let Some(Wait::End { thread, .. }) =
                    self.seen.threads.get(&id).and_then(|it| it.wait.clone())
                {
                    pending.push(thread);
                }
            }
        }
        Ok(())
    }

    fn fill_in(&mut self, id: ThreadId) {
        let Some(sight) = self.sight(id) else { return };
        self.account_for(id, false);
        let request = self.thread_locks(id).map(|locks| locks.request);
        if let (Some(thread), Some(target)) =
            (self.seen.threads.get_mut(&id), self.targets.get(&id.pid))
        {
            thread.work = target.work(request, Some(&sight.stack), &thread.name);
            thread.stack = Some(sight.stack.clone());
            thread.was_on_futex = sight.reading.syscall.is_some_and(|it| it.futex_wait().is_some());
        }
    }

    /// What was made of reads that failed must not outlast the trouble.
    fn mark_unreadable(&mut self) {
        for (pid, process) in &mut self.seen.processes {
            process.unreadable = guarded::is_blocked(*pid);
            if let Some(target) = self.targets.get_mut(pid).filter(|_| process.unreadable) {
                target.memos.values_mut().for_each(|memo| memo.sight = None);
                self.tools.note(format!(
                    "Reading the memory of pid {pid} blocks in the kernel, or that of too many \
                     others does, so its locks and stacks are unknown."
                ));
            }
        }
    }

    /// Forgets the waits of threads that ran during the look.
    fn confirm(&mut self) -> Result<()> {
        let is_fresh = |thread: &Thread| thread.wait.is_some() && self.tried.contains(&thread.id);
        if self.seen.locks.is_empty() && !self.seen.threads.values().any(is_fresh) {
            return Ok(());
        }
        let after = self.read_threads()?;
        for (id, thread) in &mut self.seen.threads {
            let spins = thread.state == State::Running && thread.wait.is_some();
            if !spins && after.get(id).and_then(|reading| reading.switches) != thread.progress {
                // If it was waiting, it may be the holder that the memory named, with a stack from before.
                if thread.lock_wait().is_some() {
                    (thread.stack, thread.doing) = (None, None);
                }
                (thread.wait, thread.progress, thread.asleep_since) = (None, None, None);
            }
        }
        let waited_for = self.seen.waiters_by_lock();
        self.seen.locks.retain(|id, _| waited_for.contains_key(id));
        Ok(())
    }
}

/// When a sleep that this look is the first to see began: at the latest, if that is not recorded.
fn date(tools: &mut Tools, reading: &Reading, last_look: Option<Time>, now: Time) -> Time {
    let stamped = || tools.clocks.date(reading.cpu, reading.last_ran?);
    let since = reading.waiting_since.filter(|_| reading.state == State::Sleeping).or_else(stamped);
    since.unwrap_or(now).max(reading.started).max(last_look.unwrap_or_default()).min(now)
}
