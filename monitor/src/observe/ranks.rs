//! Keeps watch over the ranks of each MPI run on this node.
//!
//! Ranks are sampled first, then one of them is probed, then all. The first sign that the run is
//! not hung removes every probe and starts a rest, so a healthy run pays for one probe now and then.

use super::rank_probes::RankProbes;
use super::target::Target;
use super::{Detail, Observer, Tools, membership, rank_samples};
use crate::jobs::progress::{Vigil, WARM_UP};
use crate::model::Time;
use crate::model::job::{Job, JobKey, Rank, RankState};
use crate::model::observation::Observation;
use crate::process::{clock, environment};
use crate::rules::finding::Finding;
use itertools::Itertools;
use std::collections::BTreeMap;
use std::time::Duration;

/// The sample after which the first rank is probed, and the one after which all are.
const SCOUT_AT: usize = 2;
const ALL_AT: usize = 6;
/// As shares of the stall: the rest after a sign of progress, and the pause between late samples.
const RESTS_IN_STALL: u32 = 10;
const SAMPLES_IN_STALL: u32 = 40;
const SHORTEST_REST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Runs(BTreeMap<JobKey, Run>);

#[derive(Default)]
struct Run {
    /// By pid.
    watches: BTreeMap<u32, RankWatch>,
    samples: usize,
    next_sample: Time,
    /// When the present attempt began, and when the one before it ended.
    began: Time,
    ended: Time,
    /// An attempt has ended with the run shown not to hang.
    cleared: bool,
    job: Job,
}

#[derive(Default)]
struct RankWatch {
    vigil: Vigil,
    probes: RankProbes,
    library_lock: Option<String>,
}

impl Observer {
    /// Makes the next look take the stacks of the ranks whose turn it is.
    pub fn choose_ranks(&mut self, detail: Detail) {
        let now = clock::now();
        for target in self.targets.values_mut() {
            membership::keep_current(&mut self.tools, target);
            let member = target.process.job.as_ref().filter(|member| member.mpi);
            let run = member.map(|member| self.runs.0.get(&member.key()));
            // Someone who asks for every stack does not wait out a long rest.
            let is_asked =
                |run: &Run| detail == Detail::AllThreads && now - run.ended >= SHORTEST_REST;
            let is_due = |run: &Run| run.next_sample <= now || is_asked(run);
            target.sampled =
                !target.process.followed && run.is_some_and(|run| run.is_none_or(is_due));
        }
    }

    /// The runs as of a look. `findings` are the lock rules' for that look.
    pub fn survey_ranks(
        &mut self,
        seen: &Observation,
        findings: &[Finding],
        stall: Duration,
    ) -> Vec<Job> {
        let Self { tools, targets, runs, .. } = self;
        let live = targets.values().filter(|it| it.gone.is_none() && !it.process.followed);
        let members =
            live.filter_map(|it| Some((it.process.job.as_ref().filter(|it| it.mpi)?, it)));
        // A rank's forked child has its variables too.
        let members = members.sorted_by_key(|(_, it)| (it.process.start_ticks, it.process.pid));
        let members = members.unique_by(|(member, _)| (member.key(), member.rank));
        let members = members.map(|(member, target)| (member.key(), target)).into_group_map();
        runs.0.retain(|key, _| members.contains_key(key));
        for (key, ranks) in members {
            let run = runs.0.entry(key.clone()).or_default();
            if ranks.iter().all(|target| target.sampled) {
                run.sample(tools, &ranks, seen, findings, stall);
                run.job = run.describe(key, &ranks, stall);
                run.schedule(seen.at, stall);
            }
        }
        runs.0.values().map(|run| run.job.clone()).filter(|job| !job.ranks.is_empty()).collect()
    }

    /// Whether looking for longer could still show that some run hangs.
    pub fn has_undecided_run(&self, stall: Duration) -> bool {
        self.runs.0.values().any(|run| run.is_undecided(stall))
    }
}

impl Run {
    fn sample(
        &mut self,
        tools: &mut Tools,
        ranks: &[&Target],
        seen: &Observation,
        findings: &[Finding],
        stall: Duration,
    ) {
        if self.samples == 0 {
            self.began = seen.at;
        }
        self.samples += 1;
        self.watches.retain(|pid, _| ranks.iter().any(|target| target.process.pid == *pid));
        for target in ranks {
            let watch = self.watches.entry(target.process.pid).or_default();
            let probes = watch.probes.read(tools, target);
            watch.vigil.advance(rank_samples::take(target, seen, findings, probes), stall);
            let lock = rank_samples::library_lock(tools, target, seen);
            watch.library_lock = lock.or(watch.library_lock.take());
        }
        if self.samples < SCOUT_AT || self.is_cleared() {
            return;
        }
        let probed = if self.samples < ALL_AT { 1 } else { usize::MAX };
        for target in ranks.iter().take(probed) {
            if let Some(watch) = self.watches.get_mut(&target.process.pid) {
                watch.probes.provide(tools, target, &watch.vigil.wanted);
            }
        }
    }

    fn is_cleared(&self) -> bool {
        let vigils = || self.watches.values().map(|watch| &watch.vigil);
        let is_suspended = vigils().all(|vigil| vigil.state == RankState::Stopped);
        // A stopped rank may be all that this node has of a run that hangs.
        vigils().any(Vigil::clears_the_job) || is_suspended && !self.job.partial && self.samples > 1
    }

    fn schedule(&mut self, now: Time, stall: Duration) {
        if self.is_cleared() {
            self.watches.clear();
            (self.samples, self.cleared, self.ended) = (0, true, now);
            self.next_sample = now + SHORTEST_REST.max(stall / RESTS_IN_STALL);
        } else if self.watches.values().all(|watch| watch.vigil.samples > WARM_UP + 2) {
            self.next_sample = now + stall / SAMPLES_IN_STALL;
        }
    }

    fn describe(&self, key: JobKey, ranks: &[&Target], stall: Duration) -> Job {
        let members = || ranks.iter().filter_map(|target| target.process.job.as_ref());
        let node = environment::node_name();
        let described = ranks.iter().filter_map(|target| {
            let RankWatch { vigil, library_lock, .. } = self.watches.get(&target.process.pid)?;
            Some(Rank {
                rank: target.process.job.as_ref()?.rank?,
                node: node.clone(),
                pid: target.process.pid,
                process: target.process.name.clone(),
                state: vigil.state,
                quiet_seconds: vigil.quiet().as_secs_f64(),
                cause: vigil.cause(),
                inferred: vigil.is_inferred(),
                threads: vigil.describe(&target.origin.preloaded),
                library_lock: library_lock.clone(),
            })
        });
        let mut job = Job {
            key,
            size: members().find_map(|member| member.size),
            local_size: members().find_map(|member| member.local_size),
            ranks: described.sorted_by_key(|rank| rank.rank).collect(),
            gone: gone(ranks).unwrap_or(0),
            stall_seconds: stall.as_secs_f64(),
            partial: false,
        };
        job.partial = job.lacks_ranks();
        job
    }

    fn is_undecided(&self, stall: Duration) -> bool {
        if self.cleared || self.samples <= WARM_UP {
            return !self.cleared;
        }
        let in_state = |state| self.job.ranks.iter().any(|rank| rank.state == state);
        let is_idle = self.job.ranks.iter().all(|rank| rank.state.is_stuck()) && !self.job.partial;
        let is_blind = in_state(RankState::Unknown) && self.samples > 2 * WARM_UP;
        // A loop that polls and sleeps would have shown itself by now.
        let is_asleep = in_state(RankState::Sleeping) && clock::now() - self.began > stall;
        !(is_idle
            || is_blind
            || is_asleep
            || self.job.ranks.iter().all(|it| self.job.has_stalled(it)))
    }
}

/// A launcher has one child for each rank that it started and that still lives.
fn gone(ranks: &[&Target]) -> Option<u32> {
    let launcher = ranks.iter().map(|target| target.origin.launcher).all_equal_value().ok()??;
    let started = ranks.first()?.process.job.as_ref()?.local_size?;
    let missing = started.checked_sub(ranks.len() as u32).filter(|missing| *missing > 0)?;
    (environment::children(launcher)?.len() == ranks.len()).then_some(missing)
}
