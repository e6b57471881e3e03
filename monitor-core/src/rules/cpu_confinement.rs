//! Runnable threads that starve on fewer CPUs than their job was given.

use crate::history::snapshot::Snapshot;
use crate::mpi::groups;
use crate::observation::cpus::{CpuSet, CpuUse, ThreadUse};
use crate::observation::job::Granted;
use crate::report::batch_facts::{BatchFacts, Confinement, Limit};
use crate::report::evidence;
use crate::report::finding::{Finding, Kind};
use crate::report::verdict::{StarvedHolder, Verdict};
use itertools::Itertools;

/// A thread that is runnable for less of the time than this is not one of the workers.
const ACTIVE_SHARE: f64 = 0.1;
/// Demand must exceed a limit by this many CPUs, so that a passing helper thread is no finding.
const MARGIN: f64 = 0.5;
const STARVED_SHARE: f64 = 0.15;

/// Threads under one limit.
struct LimitedThreads<'a> {
    threads: Vec<&'a ThreadUse>,
    limit: Limit,
    allowed: f64,
    cpus: CpuSet,
}

/// One finding for a job. It takes the place of any long hold by one of the starved threads.
pub fn evaluate(snapshot: &Snapshot, usage: &CpuUse, findings: &mut Vec<Finding>) {
    let Some((threads, facts)) = diagnose(usage) else { return };
    let ids = threads.iter().map(|thread| thread.id).collect_vec();
    let Some(process) = ids.iter().find_map(|id| snapshot.seen.processes.get(&id.pid)) else {
        return;
    };
    let is_explained = |finding: &mut Finding| {
        finding.kind == Kind::LongHold && finding.culprits.iter().all(|it| ids.contains(&it.id))
    };
    let holds = findings.extract_if(.., is_explained).collect_vec();
    let holders = || holds.iter().flat_map(|hold| &hold.culprits);
    let culprits = ids.iter().map(|id| {
        let holder = holders().find(|holder| holder.id == *id).cloned();
        holder.unwrap_or_else(|| evidence::thread(snapshot, *id, Vec::new()))
    });
    let victims = holds.iter().flat_map(|hold| &hold.victims).filter(|it| !ids.contains(&it.id));
    let holders = holds.iter().filter_map(|hold| {
        let holder = hold.culprits.first()?;
        Some(StarvedHolder {
            tid: holder.id.tid,
            locks: holder.holds.iter().map(|hold| hold.lock.name.clone()).collect(),
            waiters: hold.victims.len(),
            waited_seconds: hold.blocked_seconds,
        })
    });
    let ranks = threads.iter().filter_map(|it| it.member.rank).sorted().dedup().collect();
    findings.push(Finding {
        id: format!("{}-{:x}-cpus", process.pid, process.start_ticks),
        verdict: Verdict::CpuConfinement { ranks, holders: holders.collect() },
        inferred: facts.granted.is_none(),
        blocked_seconds: usage.span.as_secs_f64(),
        culprits: culprits.collect(),
        victims: victims.cloned().collect(),
        locks: holds.iter().flat_map(|hold| hold.locks.clone()).collect(),

        lock_ids: holds.iter().flat_map(|hold| hold.lock_ids.clone()).collect(),
        batch: BatchFacts { confinement: Some(facts), ..BatchFacts::default() },
        ..Finding::new(Kind::CpuConfinement, process)
    });
}

fn diagnose(usage: &CpuUse) -> Option<(Vec<&ThreadUse>, Confinement)> {
    let active = usage.threads.iter().filter(|it| it.ran + it.waited >= ACTIVE_SHARE).collect_vec();
    let confined =
        group_by_limit(&active, usage.idle.len()).filter(|it| is_confined(it, &active, usage));
    let confined = confined.collect_vec();
    let limit = confined.first()?.limit;
    let confined =
        confined.iter().filter(|it| (it.limit == Limit::Quota) == (limit == Limit::Quota));
    let confined = confined.collect_vec();
    let threads = confined.iter().flat_map(|it| &it.threads).copied().unique_by(|it| it.id);
    let threads = threads.sorted_by_key(|thread| thread.id).collect_vec();
    let cpus: CpuSet = confined.iter().flat_map(|limited| &limited.cpus).copied().collect();
    let quotas = confined.iter().map(|limited| limited.allowed);
    let facts = Confinement {
        granted: granted(&threads),
        allowed: if limit == Limit::Quota { quotas.sum() } else { cpus.len() as f64 },
        cpus: groups::ranges(cpus.iter().map(|cpu| *cpu as u32), 8),
        limit,
        waiting_share: waiting_share(&threads),
    };
    Some((threads, facts))
}

fn group_by_limit<'a>(
    active: &[&'a ThreadUse],
    machine: usize,
) -> impl Iterator<Item = LimitedThreads<'a>> {
    let under = |fits: &dyn Fn(&ThreadUse) -> bool| {
        active.iter().copied().filter(|it| fits(it)).collect_vec()
    };
    let quotas = active.iter().filter_map(|it| Some((it.quota.as_ref()?, &it.affinity)));
    let quotas = quotas.unique_by(|(quota, _)| &quota.cgroup).map(|(quota, cpus)| LimitedThreads {
        threads: under(&|it| it.quota.as_ref().is_some_and(|it| it.cgroup == quota.cgroup)),
        limit: Limit::Quota,
        allowed: quota.cpus,
        cpus: cpus.clone(),
    });
    // A machine that is simply too small confines nobody.
    let pinned = active.iter().filter(|it| (1..machine).contains(&it.affinity.len()));
    let masks = pinned.unique_by(|it| &it.affinity).map(|first| LimitedThreads {
        threads: under(&|it| it.affinity.is_subset(&first.affinity)),
        limit: match first.cpuset.as_ref() == Some(&first.affinity) {
            true => Limit::Cpuset,
            false => Limit::Affinity,
        },
        allowed: first.affinity.len() as f64,
        cpus: first.affinity.clone(),
    });
    quotas.chain(masks).collect_vec().into_iter()
}

fn is_confined(limited: &LimitedThreads, active: &[&ThreadUse], usage: &CpuUse) -> bool {
    if demand(&limited.threads) < limited.allowed + MARGIN
        || waiting_share(&limited.threads) < STARVED_SHARE
    {
        return false;
    }
    let Some(granted) = granted(&limited.threads).map(|it| f64::from(it.cpus)) else {
        let elsewhere = usage.idle.iter().filter(|(cpu, _)| !limited.cpus.contains(cpu));
        return limited.limit != Limit::Quota
            && limited.threads.iter().all(|thread| thread.member.id.is_some())
            && elsewhere.into_iter().any(|(_, idle)| *idle >= MARGIN);
    };
    // Processes that have all their CPUs, and run more threads than that, starve themselves.
    let is_sibling = |it: &&ThreadUse| {
        limited
            .threads
            .iter()
            .any(|one| one.id.pid == it.id.pid || one.member.rank == it.member.rank)
    };
    let siblings = active.iter().copied().filter(is_sibling).collect_vec();
    let reach = siblings.iter().flat_map(|it| &it.affinity).unique().count() as f64;
    let is_own_doing =
        limited.limit != Limit::Quota && reach >= granted && demand(&siblings) > granted + MARGIN;
    limited.allowed < granted && !is_own_doing
}

/// What the tasks that these threads belong to were given, together.
fn granted(threads: &[&ThreadUse]) -> Option<Granted> {
    let member = &threads.first()?.member;
    let (per_task, on_node) = (member.grant.per_task.clone(), member.grant.on_node.clone());
    if threads.iter().any(|thread| thread.member.rank.is_none()) {
        return on_node.into_iter().chain(per_task).max_by_key(|it| it.cpus);
    }
    let tasks = threads.iter().map(|it| (&it.member.run, it.member.rank)).unique().count() as u32;
    let share = || {
        let on_node = on_node.clone()?;
        let ranks = member.local_size.unwrap_or(tasks).max(1);
        Some(Granted { cpus: (on_node.cpus / ranks).max(1), ..on_node })
    };
    let each = per_task.or_else(share)?;
    let cpus = each.cpus.saturating_mul(tasks).min(on_node.map_or(u32::MAX, |it| it.cpus));
    Some(Granted { cpus, ..each })
}

fn demand(threads: &[&ThreadUse]) -> f64 {
    threads.iter().map(|thread| thread.ran + thread.waited).sum()
}

fn waiting_share(threads: &[&ThreadUse]) -> f64 {
    threads.iter().map(|thread| thread.waited).sum::<f64>() / demand(threads)
}

#[test]
fn without_a_grant_it_takes_a_job_and_an_idle_cpu() {
    let verdict = |id: Option<&str>, idle| {
        let mut thread = ThreadUse { ran: 0.25, waited: 0.75, ..ThreadUse::default() };
        (thread.affinity, thread.cpuset) = ([0].into(), Some([0].into()));
        thread.member.id = id.map(String::from);
        let idle = vec![(0, 0.0), (1, idle)];
        let usage = CpuUse { threads: vec![thread; 4], idle, ..CpuUse::default() };
        diagnose(&usage).map(|(_, facts)| (facts.limit, facts.granted))
    };
    assert_eq!(verdict(Some("12.head"), 0.9), Some((Limit::Cpuset, None)));
    assert_eq!([verdict(Some("12.head"), 0.1), verdict(None, 0.9)], [None, None]);
}
