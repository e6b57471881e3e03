//! Checks each MPI run on this node for a stall.
//!
//! Ranks are sampled first, then one of them is probed, then all. The first sign of progress
//! removes every probe and starts a rest, so a healthy run pays for one probe now and then.

use super::progress::{StallCheck, WARM_UP};
use crate::Time;
use crate::observation::Observation;
use crate::observation::ids::LockId;
use crate::observation::job::JobKey;
use crate::observation::ranks::{LibraryLock, RunSample};
use crate::plan::{MIN_REST, RunSchedule, WantedProbes};
use crate::report::finding::{Finding, LockFacts};
use crate::report::job::{Job, Rank, RankCause, RankState};
use crate::report::verdict::Verdict;
use itertools::Itertools;
use std::collections::BTreeMap;
use std::time::Duration;

/// The sample after which the first rank is probed, and the one after which all are.
const PROBE_FIRST_RANK_AT: usize = 2;
const PROBE_ALL_RANKS_AT: usize = 6;
/// As shares of the stall: the rest after a sign of progress, and the pause between late samples.
const RESTS_IN_STALL: u32 = 10;
const SAMPLES_IN_STALL: u32 = 40;

#[derive(Default)]
pub struct Runs(BTreeMap<JobKey, Run>);

#[derive(Default)]
struct Run {
    /// By pid.
    ranks: BTreeMap<u32, RankCheck>,
    /// In the present attempt to show a stall, and when that began.
    samples: usize,
    began: Time,
    schedule: RunSchedule,
    /// Some attempt has ended with the run shown not to hang.
    has_progressed: bool,
    job: Job,
}

#[derive(Default)]
struct RankCheck {
    check: StallCheck,
    is_probed: bool,
    library_lock: Option<LibraryLock>,
}

impl Runs {
    /// `findings` are those of the lock rules for the same look.
    pub fn advance(&mut self, seen: &Observation, findings: &[Finding], stall: Duration) {
        let mut earlier = std::mem::take(&mut self.0);
        for sample in &seen.runs {
            let mut run = earlier.remove(&sample.key).unwrap_or_default();
            if !sample.ranks.is_empty() {
                run.add_sample(sample, seen, findings, stall);
                run.job = run.describe(sample, &seen.node, stall);
                run.reschedule(seen.at, stall);
            }
            self.0.insert(sample.key.clone(), run);
        }
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.0.values().map(|run| &run.job).filter(|job| !job.ranks.is_empty())
    }

    /// The runs that could still be shown to hang by watching for longer.
    pub fn pending(&self, now: Time, stall: Duration) -> impl Iterator<Item = &Job> {
        self.0.values().filter(move |run| run.is_pending(now, stall)).map(|run| &run.job)
    }

    pub fn schedules(&self) -> BTreeMap<JobKey, RunSchedule> {
        self.0.iter().map(|(key, run)| (key.clone(), run.schedule)).collect()
    }

    pub fn wanted_probes(&self) -> BTreeMap<u32, WantedProbes> {
        let probed = self.0.values().flat_map(|run| &run.ranks).filter(|(_, it)| it.is_probed);
        probed.map(|(pid, rank)| (*pid, rank.check.wanted.clone())).collect()
    }
}

impl Run {
    fn add_sample(
        &mut self,
        run: &RunSample,
        seen: &Observation,
        findings: &[Finding],
        stall: Duration,
    ) {
        if self.samples == 0 {
            self.began = seen.at;
        }
        self.samples += 1;
        let probed = match self.samples {
            ..PROBE_FIRST_RANK_AT => 0,
            PROBE_FIRST_RANK_AT..PROBE_ALL_RANKS_AT => 1,
            _ => usize::MAX,
        };
        let mut earlier = std::mem::take(&mut self.ranks);
        for (index, sample) in run.ranks.iter().enumerate() {
            let mut rank = earlier.remove(&sample.pid).unwrap_or_default();
            rank.check.advance(sample, seen, lock_finding(sample.pid, findings), stall);
            rank.library_lock = sample.library_lock.clone().or(rank.library_lock);
            rank.is_probed |= index < probed;
            self.ranks.insert(sample.pid, rank);
        }
    }

    fn rules_out_hang(&self) -> bool {
        let states = || self.ranks.values().map(|rank| rank.check.state);
        let is_suspended = states().all(|state| state == RankState::Stopped);
        // A stopped rank may be all that this node has of a run that hangs.
        states().any(RankState::rules_out_hang)
            || is_suspended && !self.job.partial && self.samples > 1
    }

    fn reschedule(&mut self, now: Time, stall: Duration) {
        if self.rules_out_hang() {
            self.ranks.clear();
            (self.samples, self.has_progressed) = (0, true);
            let next_sample = now + MIN_REST.max(stall / RESTS_IN_STALL);
            self.schedule = RunSchedule { next_sample, last_progress: now, reads_calls: false };
            return;
        }
        // A rank that computes passes for one that sleeps until the warm-up is over.
        let may_compute = self.samples <= WARM_UP
            && self.ranks.values().any(|rank| rank.check.state == RankState::Sleeping);
        self.schedule.reads_calls = self.samples >= PROBE_ALL_RANKS_AT && !may_compute;
        if self.ranks.values().all(|rank| rank.check.samples > WARM_UP + 2) {
            self.schedule.next_sample = now + stall / SAMPLES_IN_STALL;
        }
    }

    fn describe(&self, run: &RunSample, node: &str, stall: Duration) -> Job {
        let ranks = run.ranks.iter().filter_map(|sample| {
            let RankCheck { check, library_lock, .. } = self.ranks.get(&sample.pid)?;
            Some(Rank {
                rank: sample.rank,
                node: node.into(),
                pid: sample.pid,
                process: sample.process.clone(),
                state: check.state,
                quiet_seconds: check.quiet().as_secs_f64(),
                cause: check.cause(),
                inferred: check.is_inferred(),
                threads: check.describe(&sample.preloaded),
                library_lock: library_lock.clone(),
            })
        });
        let job = Job {
            key: run.key.clone(),
            size: run.size,
            local_size: run.local_size,
            ranks: ranks.sorted_by_key(|rank| rank.rank).collect(),
            gone: run.gone,
            stall_seconds: stall.as_secs_f64(),
            ..Job::default()
        };
        Job { partial: job.lacks_ranks(), ..job }
    }

    fn is_pending(&self, now: Time, stall: Duration) -> bool {
        if self.has_progressed || self.samples <= WARM_UP {
            return !self.has_progressed;
        }
        let in_state = |state| self.job.ranks.iter().any(|rank| rank.state == state);
        let is_idle = self.job.ranks.iter().all(|rank| rank.state.is_stuck()) && !self.job.partial;
        let is_unreadable = in_state(RankState::Unknown) && self.samples > 2 * WARM_UP;
        // A loop that polls and sleeps would have shown itself by now.
        let is_asleep = in_state(RankState::Sleeping) && now.saturating_sub(self.began) > stall;
        !(is_idle || is_unreadable || is_asleep || self.job.is_decided())
    }
}

fn lock_finding(pid: u32, findings: &[Finding]) -> Option<RankCause> {
    // A cycle through a shared lock may also have another process's private ones.
    let is_own = |lock: &&LockFacts| match lock.label.id {
        LockId::Private { pid: owner, .. } => owner == pid,
        _ => true,
    };
    findings.iter().filter(|finding| finding.pid == pid).find_map(|finding| {
        let names = |roots| {
            let locks = finding.locks.iter().take(roots).filter(is_own);
            locks.map(|it| it.label.name.clone()).collect()
        };
        match finding.verdict {
            Verdict::Deadlock { roots } | Verdict::WaitCycle { roots, .. } => {
                Some(RankCause::Deadlock(names(roots)))
            }
            Verdict::AbandonedLock { roots } => Some(RankCause::AbandonedLock(names(roots))),
            _ => None,
        }
    })
}
