//! Samples and probes the ranks of each MPI run on this node, as the plan asks.

mod blocked_calls;

use self::blocked_calls::BlockedCalls;
use super::detail::Detail;
use super::rank_probes::RankProbes;
use super::rank_samples;
use super::target::Target;
use super::tools::Tools;
use crate::process::{clock, environment};
use itertools::Itertools;
use monitor_core::observation::Observation;
use monitor_core::observation::ranks::{ProbeCounts, RunSample};
use monitor_core::plan::Plan;
use std::collections::BTreeMap;
use std::time::Instant;

/// The ranks that have progress probes, by pid.
#[derive(Default)]
pub struct Ranks(BTreeMap<u32, ProbedRank>);

#[derive(Default)]
struct ProbedRank {
    probes: RankProbes,
    calls: BlockedCalls,
}

/// Makes the next look take the stacks of the ranks whose turn it is.
pub fn choose(tools: &mut Tools, targets: &mut BTreeMap<u32, Target>, plan: &Plan, detail: Detail) {
    let now = clock::now();
    for target in targets.values_mut() {
        target.refresh_membership(tools);
        let member = target.process.job.as_ref().filter(|it| it.mpi && !target.process.followed);
        target.sampled = member
            .is_some_and(|it| plan.is_sample_due(&it.key(), now, detail == Detail::AllThreads));
    }
}

impl Ranks {
    pub fn sample(
        &mut self,
        tools: &mut Tools,
        targets: &BTreeMap<u32, Target>,
        seen: &Observation,
    ) -> Vec<RunSample> {
        let live = targets.values().filter(|it| it.gone.is_none() && !it.process.followed);
        let members =
            live.filter_map(|it| Some((it.process.job.as_ref().filter(|it| it.mpi)?, it)));
        // A rank's forked child has its variables too.
        let members = members.sorted_by_key(|(_, it)| (it.process.start_ticks, it.process.pid));
        let members = members.unique_by(|(member, _)| (member.key(), member.rank));
        let runs = members.map(|(member, target)| (member.key(), target)).into_group_map();
        let reads_until = Instant::now() + blocked_calls::TIME_IN_LOOK;
        let runs = runs.into_iter().map(|(key, ranks)| {
            if !ranks.iter().all(|target| target.sampled) {
                return RunSample { key, ..RunSample::default() };
            }
            let members = || ranks.iter().filter_map(|target| target.process.job.as_ref());
            let samples = ranks.iter().filter_map(|target| {
                let Some(rank) = self.0.get_mut(&target.process.pid) else {
                    return rank_samples::take(tools, target, seen, ProbeCounts::default());
                };
                let probes = rank.probes.read(tools, target);
                let mut sample = rank_samples::take(tools, target, seen, probes)?;
                rank.calls.add_to(&mut sample, tools, target, reads_until);
                Some(sample)
            });
            RunSample {
                key,
                size: members().find_map(|member| member.size),
                local_size: members().find_map(|member| member.local_size),
                ranks: samples.collect(),
                gone: gone(&ranks).unwrap_or(0),
            }
        });
        runs.collect()
    }

    pub fn place_probes(
        &mut self,
        tools: &mut Tools,
        targets: &BTreeMap<u32, Target>,
        plan: &Plan,
    ) {
        self.0.retain(|pid, _| plan.rank_probes.contains_key(pid));
        for (pid, wanted) in &plan.rank_probes {
            if let Some(target) = targets.get(pid) {
                let rank = self.0.entry(*pid).or_default();
                rank.probes.provide(tools, target, wanted);
                let run = target.process.job.as_ref().and_then(|it| plan.runs.get(&it.key()));
                rank.calls.are_wanted = run.is_some_and(|run| run.reads_calls);
            }
        }
    }
}

/// A launcher has one child for each rank that it started and that still lives.
fn gone(ranks: &[&Target]) -> Option<u32> {
    let launcher = ranks.iter().map(|target| target.launch.launcher).all_equal_value().ok()??;
    let started = ranks.first()?.process.job.as_ref()?.local_size?;
    let missing = started.checked_sub(ranks.len() as u32).filter(|missing| *missing > 0)?;
    (environment::children(launcher)?.len() == ranks.len()).then_some(missing)
}
