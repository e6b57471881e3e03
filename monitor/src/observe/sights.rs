//! Captures threads' stacks without stopping them, and remembers each until its thread moves.

use super::look::Look;
use crate::model::Time;
use crate::model::stack::{Capture, Stack, Unwound};
use crate::model::thread::{Doing, IdleWait, State, ThreadId};
use crate::process::sampler;
use crate::process::threads::Reading;
use anyhow::Result;
use itertools::Itertools;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

/// The unwinder asks for more if a stack is deeper.
const FIRST_READ: usize = 16 << 10;
/// A thread that moves while its stack is being copied is tried this often in all.
const TRIES: usize = 3;

/// What is remembered about one thread.
pub struct Memo {
    pub reading: Reading,
    /// The reading before this one showed the same sleep.
    pub slept_through: bool,
    pub asleep_since: Option<Time>,
    /// The look from which it has been runnable without sleeping, and its CPU time then.
    pub runnable_since: Option<(Time, Duration)>,
    pub sight: Option<Arc<Sight>>,
    pub account: Option<Account>,
    /// What this sleep has turned out to be, if that is a wait for something that nobody owns.
    pub idle: Option<IdleWait>,
    /// The processes at the other end of the socket that it sleeps on, once searched for.
    pub peers: Option<Vec<u32>>,
    /// The new daemon that it waits for in this sleep, once found.
    pub successor: Option<u32>,
    /// The stacks at which it took the locks that it holds, by slot and time.
    pub acquisitions: HashMap<(usize, u64), Arc<Stack>>,
}

/// A thread's stack at one moment, with the reading that goes with it.
pub struct Sight {
    pub reading: Reading,
    pub capture: Capture,
    pub unwound: Unwound,
    pub stack: Arc<Stack>,
}

/// What a sleeping thread is doing, which is costly to find out.
#[derive(Clone)]
pub struct Account {
    pub doing: Doing,
    /// The child that it waits for, if there is just one.
    pub child: Option<u32>,
    pub thorough: bool,
}

impl Look<'_> {
    pub fn sight(&self, id: ThreadId) -> Option<Arc<Sight>> {
        self.targets.get(&id.pid)?.memos.get(&id.tid)?.sight.clone()
    }

    /// Makes sure that these threads have a sight, if they hold still for long enough.
    pub fn capture(&mut self, threads: impl IntoIterator<Item = ThreadId>) -> Result<()> {
        let unseen =
            threads.into_iter().filter(|id| self.sight(*id).is_none() && self.tried.insert(*id));
        let unseen = unseen.collect_vec();
        let mut pending = unseen.iter().filter_map(|id| self.reading(*id).cloned()).collect_vec();
        for pid in pending.iter().map(|reading| reading.id.pid).dedup() {
            if let Some(target) = self.targets.get_mut(&pid) {
                target.refresh(self.tools);
            }
        }
        let (mut copied, mut sampled) = (Vec::new(), Vec::new());
        for attempt in 0..TRIES {
            let (running, mut resting): (Vec<_>, Vec<_>) =
                pending.into_iter().partition(|reading| reading.state == State::Running);
            let tids = running.iter().map(|reading| reading.id.tid).collect_vec();
            let samples =
                if attempt == 0 { sampler::sample(&tids) } else { vec![None; tids.len()] };
            if let Some(refusal) =
                samples.iter().any(Option::is_none).then(sampler::refusal).flatten()
            {
                self.tools.note(format!(
                    "Cannot sample running threads ({refusal}), so a thread that is on a CPU has no stack."
                ));
            }
            for (reading, sample) in running.into_iter().zip(samples) {
                match sample {
                    Some(capture) => sampled.push((reading, capture)),
                    // One that waits for a CPU is as still as one that sleeps.
                    None => resting.push(reading),
                }
            }
            pending = self.copy_stacks(resting, &mut copied)?;
        }
        // An MPI library's frames can outgrow a sample, which also ends at the first untouched page.
        // The rest is read later, which is exact for a rank that stays in its call. One that has
        // left it is shown to have by the next sample.
        let is_rank = |pid| self.targets.get(&pid).is_some_and(|target| target.sampled);
        let (of_ranks, others): (Vec<_>, Vec<_>) =
            sampled.into_iter().partition(|(reading, _)| is_rank(reading.id.pid));
        copied.extend(of_ranks);
        self.unwind(copied, true);
        self.unwind(others, false);
        Ok(())
    }

    /// Returns new readings of the threads that moved during the copy.
    fn copy_stacks(
        &mut self,
        threads: Vec<Reading>,
        copied: &mut Vec<(Reading, Capture)>,
    ) -> Result<Vec<Reading>> {
        if threads.is_empty() {
            return Ok(Vec::new());
        }
        let mut copies = Vec::new();
        for (pid, threads) in threads.into_iter().into_group_map_by(|reading| reading.id.pid) {
            let Some(target) = self.targets.get(&pid) else { continue };
            let range = |it: &Reading| it.registers.map_or((0, 0), |it| (it.sp, FIRST_READ));
            let stacks = target.memory().read_many(&threads.iter().map(range).collect_vec());
            copies.extend(threads.into_iter().zip(stacks));
        }
        let mut after = self.read_threads()?;
        let mut moved = Vec::new();
        for (reading, bytes) in copies {
            let Some(now) = after.remove(&reading.id) else { continue };
            match reading.registers {
                Some(registers)
                    if reading.switches.is_some() && now.switches == reading.switches =>
                {
                    copied.push((reading, Capture { registers, bytes }));
                }
                _ => moved.push(now),
            }
        }
        Ok(moved)
    }

    fn unwind(&mut self, captured: Vec<(Reading, Capture)>, live: bool) {
        for (pid, threads) in captured.into_iter().into_group_map_by(|(reading, _)| reading.id.pid)
        {
            let Some(target) = self.targets.get_mut(&pid) else { continue };
            let (readings, captures): (Vec<_>, Vec<_>) = threads.into_iter().unzip();
            let stacks = target.unwind(self.tools, &captures, live);
            for (reading, mut capture, unwound) in itertools::izip!(readings, captures, stacks) {
                // Above the outermost frame lie the thread's descriptor and its neighbours.
                if let Some(top) =
                    unwound.stack_pointers.last().filter(|_| !unwound.stack.truncated)
                {
                    capture.bytes.truncate(top.wrapping_sub(capture.registers.sp) as usize);
                    capture.bytes.shrink_to_fit();
                }
                if let Some(memo) = target.memos.get_mut(&reading.id.tid) {
                    let stack = Arc::new(unwound.stack.clone());
                    memo.sight = Some(Arc::new(Sight { reading, capture, unwound, stack }));
                }
            }
        }
    }
}

impl Memo {
    /// Carries over what `earlier` knew, as far as the thread has not moved since.
    pub fn new(reading: Reading, earlier: Option<Memo>, now: Time) -> Self {
        let earlier = earlier.filter(|memo| memo.reading.inner_tid == reading.inner_tid);
        let is_same = |other: &Reading| {
            reading.switches.is_some()
                && (reading.switches, reading.state) == (other.switches, other.state)
        };
        let still = earlier.as_ref().filter(|memo| is_same(&memo.reading));
        let sight =
            earlier.as_ref().and_then(|memo| memo.sight.clone()).filter(|it| is_same(&it.reading));
        let never_slept = earlier.as_ref().filter(|memo| memo.reading.sleeps == reading.sleeps);
        let runnable_since = never_slept.and_then(|memo| memo.runnable_since);
        Self {
            slept_through: still.is_some() && reading.state != State::Running,
            asleep_since: still.and_then(|memo| memo.asleep_since),
            idle: still.and_then(|memo| memo.idle),
            peers: still.and_then(|memo| memo.peers.clone()),
            successor: still.and_then(|memo| memo.successor),
            runnable_since: runnable_since
                .or(reading.cpu_time.map(|used| (now, used)))
                .filter(|_| reading.state == State::Running),
            account: earlier
                .as_ref()
                .and_then(|memo| memo.account.clone())
                .filter(|_| sight.is_some()),
            acquisitions: earlier.map(|memo| memo.acquisitions).unwrap_or_default(),
            sight,
            reading,
        }
    }
}
