//! The one path from observations to findings, behind every command.

use crate::Time;
use crate::history::contention::Contention;
use crate::history::notes::Notes;
use crate::history::orders::Orders;
use crate::history::snapshot::Snapshot;
use crate::ledger::{Change, Ledger};
use crate::mpi::runs::Runs;
use crate::observation::Observation;
use crate::observation::events::Coverage;
use crate::observation::lock_name::LockName;
use crate::observation::note::{Dropped, Note};
use crate::observation::process::Process;
use crate::plan::Plan;
use crate::report::answer::Answer;
use crate::report::contention::Ranking;
use crate::report::finding::Finding;
use crate::report::job::Job;
use crate::report::recent::Recent;
use crate::report::{Report, VERSION, contention, scope, threads};
use crate::rules::lock_order::Suppressions;
use crate::rules::{self, core_file, cpu_confinement, crash, lock_order, mpi_hang};
use crate::thresholds::Thresholds;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::time::Duration;
use wildmatch::WildMatch;

/// All that decides the findings, apart from the observations. A capture stores it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EngineSettings {
    pub thresholds: Thresholds,
    /// Patterns for the lock orders to leave out.
    pub suppress: Vec<String>,
    /// Whether to sample and probe MPI ranks.
    pub samples_ranks: bool,
}

/// What could still become a finding, if the processes were watched for longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pending {
    Wait,
    /// A sleep of unknown age, which has to be timed.
    UndatedSleep,
    Job,
}

pub struct Engine {
    settings: EngineSettings,
    suppressions: Suppressions,
    snapshot: Snapshot,
    /// What the rules found in the latest look, apart from crashes and lock orders.
    findings: Vec<Finding>,
    ledger: Ledger,
    runs: Runs,
    contention: Contention,
    /// When `contention` began.
    counted_from: Option<Time>,
    orders: Orders,
    /// The processes that `orders` has something from.
    ordering: BTreeSet<u32>,
    notes: Notes,
    /// The processes of the first look, each as it was last seen.
    first_processes: Option<BTreeMap<u32, Process>>,
    /// By pid, and for the watch as a whole.
    arrivals: BTreeMap<u32, Arrival>,
    arrival: Option<Arrival>,
}

/// When a process came under watch. A wait may be missed by one look, so that takes two.
#[derive(Clone, Copy)]
struct Arrival {
    at: Time,
    is_second_look: bool,
}

impl Engine {
    /// `lock_name` gives the text that `settings.suppress` is matched against.
    pub fn new(settings: EngineSettings, lock_name: fn(&LockName) -> String) -> Self {
        let patterns = settings.suppress.iter().map(|it| WildMatch::new(it)).collect();
        Self {
            settings,
            suppressions: Suppressions { patterns, lock_name },
            snapshot: Snapshot::default(),
            findings: Vec::new(),
            ledger: Ledger::default(),
            runs: Runs::default(),
            contention: Contention::default(),
            counted_from: None,
            orders: Orders::default(),
            ordering: BTreeSet::new(),
            notes: Notes::default(),
            first_processes: None,
            arrivals: BTreeMap::new(),
            arrival: None,
        }
    }

    /// Takes the next observation, and returns the findings that it opened or cleared.
    pub fn step(&mut self, seen: Observation) -> Vec<Change> {
        if seen.starts_over {
            (self.snapshot, self.ledger, self.arrivals, self.arrival) = Default::default();
        }
        self.track_processes(&seen);
        let counted = seen.at.saturating_sub(*self.counted_from.get_or_insert(seen.at));
        let since_look = seen.at.saturating_sub(self.snapshot.seen.at).min(counted);
        self.contention.timeline.extend_to(counted);
        seen.notes.iter().for_each(|note| self.notes.add(note));
        for it in &seen.events.counters {
            self.contention.add_counters(it);
            self.contention.timeline.add(
                it.lock,
                it.waits.total,
                it.waits.longest.max(since_look),
                counted,
            );
        }
        for (site, weight) in &seen.events.samples {
            self.contention.add_sample(site.clone(), *weight);
        }
        self.snapshot.advance(seen);

        self.findings = self.evaluate();
        let seen = &self.snapshot.seen;
        self.ledger.update(self.findings.clone(), seen.at);
        for crash in seen.events.crashes.iter().filter_map(crash::explain) {
            self.ledger.add_event(crash, seen.at);
        }
        self.evaluate_orders();
        self.ledger.take_changes()
    }

    pub fn plan(&self) -> Plan {
        Plan {
            samples_ranks: self.settings.samples_ranks,
            runs: self.runs.schedules(),
            rank_probes: self.runs.wanted_probes(),
            cpu_span: self.settings.thresholds.starving(),
            resolve_after: self.settings.thresholds.long_hold,
        }
    }

    /// None once the verdict on these processes is decided. The waits that were under way when a
    /// process came under watch get the time to end, or to prove that they do not.
    pub fn pending(&self, includes: impl Fn(u32) -> bool) -> Option<Pending> {
        let (seen, thresholds) = (&self.snapshot.seen, self.settings.thresholds);
        let arrival_within = |limit: Duration, pid: u32| {
            let at = self.arrivals.get(&pid).filter(|_| includes(pid))?.at;
            (self.snapshot.age(at) < limit).then_some(at)
        };
        let begun_by = |pid| arrival_within(thresholds.time_to_decide(), pid);
        if rules::has_pending_wait(&self.snapshot, thresholds, &self.findings, begun_by) {
            return Some(Pending::Wait);
        }
        let is_new = |pid| arrival_within(thresholds.time_to_date(), pid).is_some();
        if self.findings.is_empty()
            && self.snapshot.undated(thresholds.long_hold).any(|it| is_new(it.id.pid))
        {
            return Some(Pending::UndatedSleep);
        }
        let concerns =
            |job: &Job| job.ranks.is_empty() || job.ranks.iter().any(|it| includes(it.pid));
        let has_job = self.runs.pending(seen.at, thresholds.stall).any(concerns)
            || seen.measuring_cpus.iter().any(|pid| includes(*pid));
        has_job.then_some(Pending::Job)
    }

    /// The report on the processes as they are now.
    pub fn inspection(&self) -> Report {
        if self.snapshot.seen.is_core {
            return self.report(self.ledger.all());
        }
        // A waiter that wakes now and then can be missing from any one look.
        self.report(if self.findings.is_empty() {
            self.ledger.open()
        } else {
            self.findings.clone()
        })
    }

    /// The report on everything since the first look.
    pub fn recording(&self) -> Report {
        let mut report =
            Report { contention: Some(self.ranking()), ..self.report(self.ledger.all()) };
        let first = self.first_processes.iter().flat_map(BTreeMap::values);
        let exited = first.filter(|it| !self.snapshot.seen.processes.contains_key(&it.pid));
        report.processes.extend(exited.cloned());
        report
    }

    /// The daemon's answer about some processes, before redaction. Of a process's past, it has
    /// only what is from `since` on.
    pub fn answer(
        &self,
        pids: &BTreeSet<u32>,
        recent: &Recent,
        since: impl Fn(u32) -> Option<Time>,
    ) -> Answer {
        let mut findings = self.ledger.open();
        findings.retain(|finding| !scope::pids(finding).is_disjoint(pids));
        let shown = findings.iter().flat_map(scope::pids).chain(pids.clone()).collect();
        let contention = recent.ranking(|pid, at| pids.contains(&pid) && since(pid) <= Some(at));
        Answer {
            report: Report { contention, ..scope::restrict(self.report(findings), &shown) },
            queues: recent.queues().iter().filter(|it| pids.contains(&it.pid)).cloned().collect(),
            undecided: self.pending(|pid| pids.contains(&pid)).is_some_and(|it| it != Pending::Job),
        }
    }

    /// The latest look, with these findings.
    pub fn report(&self, findings: Vec<Finding>) -> Report {
        let undated = self.snapshot.undated(self.settings.thresholds.long_hold).next();
        let undated = undated.map(|_| Note::UndatedSleeps);
        Report {
            version: VERSION,
            findings,
            processes: self.snapshot.seen.processes.values().cloned().collect(),
            long_hold_seconds: self.settings.thresholds.long_hold.as_secs_f64(),
            threads: threads::group(&self.snapshot, self.settings.thresholds),
            contention: None,
            core: self
                .snapshot
                .seen
                .is_core
                .then(|| core_file::facts(&self.snapshot, self.settings.thresholds)),
            jobs: self.jobs().cloned().collect(),
            node: Some(self.snapshot.seen.node.clone()).filter(|_| !self.snapshot.seen.is_core),
            silent_nodes: Vec::new(),
            notes: self.notes().into_iter().chain(undated).chain(self.losses()).collect(),
        }
    }

    pub fn ranking(&self) -> Ranking {
        let span = self.counted_from.map_or(Duration::ZERO, |from| self.snapshot.age(from));
        let mut ranking =
            contention::rank(&self.contention, span, self.snapshot.seen.probes.uprobes.cost);
        let mut timeline = self.contention.timeline.clone();
        for row in ranking.locks.iter_mut().take(contention::MAX_TIMELINES) {
            // Without the waits under way, every queue would seem to drain at the end.
            for waited in self.snapshot.waiters(row.label.id).map(|it| self.snapshot.waited(it)) {
                timeline.add(row.label.id, waited, waited, span);
            }
            row.wait_timeline = timeline.of(row.label.id, span);
        }
        ranking
    }

    /// What could not be seen.
    pub fn notes(&self) -> Vec<Note> {
        self.notes.all()
    }

    pub fn settings(&self) -> &EngineSettings {
        &self.settings
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn contention(&self) -> &Contention {
        &self.contention
    }

    /// The MPI runs among the processes, hung or not.
    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.runs.jobs()
    }

    /// Takes over the totals and findings of an engine that watched the same processes.
    pub fn take_over(&mut self, old: &mut Engine) {
        (self.contention, self.counted_from) = (take(&mut old.contention), old.counted_from);
        self.ledger = take(&mut old.ledger);
    }

    /// Starts the wait and hold totals again from the latest look.
    pub fn reset_totals(&mut self) {
        (self.contention, self.counted_from) = (Contention::default(), Some(self.snapshot.seen.at));
    }

    /// Drops what only `recording` needs, so that a watch that never ends does not grow.
    pub fn trim(&mut self) {
        self.reset_totals();
        self.ledger.forget_cleared(|pid| self.snapshot.seen.processes.contains_key(&pid));
        self.orders.thin();
    }

    fn track_processes(&mut self, seen: &Observation) {
        let next = |earlier: Option<Arrival>| match earlier {
            Some(arrival) if arrival.is_second_look => arrival,
            _ => Arrival { at: seen.at, is_second_look: earlier.is_some() },
        };
        let watch = *self.arrival.insert(next(self.arrival));
        // Followed processes come and go, and must not put off the verdict for ever.
        let arrival = |it: &Process| {
            if it.followed { watch } else { next(self.arrivals.get(&it.pid).copied()) }
        };
        self.arrivals = seen.processes.values().map(|it| (it.pid, arrival(it))).collect();

        let named = || seen.processes.clone().into_iter().filter(|(_, it)| !it.followed).collect();
        for (pid, process) in self.first_processes.get_or_insert_with(named) {
            seen.processes.get(pid).into_iter().for_each(|now| process.clone_from(now));
        }
    }

    fn evaluate(&mut self) -> Vec<Finding> {
        let (seen, thresholds) = (&self.snapshot.seen, self.settings.thresholds);
        let mut findings = rules::evaluate(&self.snapshot, thresholds);
        self.runs.advance(seen, &findings, thresholds.stall);
        for usage in &seen.cpus {
            cpu_confinement::evaluate(&self.snapshot, usage, &mut findings);
        }
        for finding in &mut findings {
            finding.batch.job = seen.processes.get(&finding.pid).and_then(|it| it.job.clone());
        }
        let hangs = self.runs.jobs().filter_map(mpi_hang::evaluate);
        findings.extend(hangs.map(|(finding, verdict)| Finding { verdict, ..finding }));
        findings.sort_by_key(Finding::rank);
        findings
    }

    fn evaluate_orders(&mut self) {
        let seen = &self.snapshot.seen;
        // A process that has exited takes its orders along, once they have been evaluated.
        let exited =
            self.ordering.extract_if(.., |pid| !seen.processes.contains_key(pid)).collect_vec();
        if !seen.events.orders.is_empty() {
            for (nesting, example) in &seen.events.orders {
                self.ordering.insert(example.thread.pid);
                self.orders.add(nesting.clone(), example.clone());
            }
            self.ledger.update_orders(lock_order::evaluate(&self.orders, &self.suppressions));
        }
        if !exited.is_empty() {
            exited.into_iter().for_each(|pid| self.orders.forget(pid));
            self.ledger.update_orders(lock_order::evaluate(&self.orders, &self.suppressions));
        }
    }

    /// Notes on what the probes and the engine's own limits have left out.
    pub fn losses(&self) -> Vec<Note> {
        let probes = self.snapshot.seen.probes;
        let Coverage { gaps, detached, .. } = probes.uprobes;
        let sites = self.contention.sites.keys().counts_by(|site| site.role);
        let rows = sites.into_values().chain([self.contention.locks.len()]);
        let unlisted: usize = rows.map(|rows| rows.saturating_sub(contention::MAX_ROWS)).sum();
        let dropped = [
            (Dropped::Events, probes.lost_events),
            (Dropped::Waits, probes.lost_waits),
            (Dropped::Holds, probes.lost_holds),
            (Dropped::RankingRows, self.contention.dropped + unlisted as u64),
            (Dropped::LockOrders, self.orders.dropped),
            (Dropped::ClearedFindings, self.ledger.dropped),
        ];
        let dropped = dropped.into_iter().filter(|(_, count)| *count > 0);
        let dropped = dropped.map(|(what, count)| Note::Dropped { what, count });
        (gaps > 0)
            .then_some(Note::BudgetGaps { gaps, detached })
            .into_iter()
            .chain(dropped)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::outlook::Outlook;
    use crate::scene::Scene;

    #[test]
    fn a_sleep_of_unknown_age_is_unknown_until_it_has_been_timed() {
        let thresholds =
            Thresholds { long_hold: Duration::from_secs(5), stall: Duration::from_secs(10) };
        let settings = EngineSettings { thresholds, suppress: Vec::new(), samples_ranks: false };
        let mut engine = Engine::new(settings, |_| String::new());
        let mut look = |at: f64| {
            engine.step(Scene::at(at).asleep(1, 100.0).with(|it| it.thread(1).is_undated = true).0);
            let report = engine.inspection();
            (engine.pending(|_| true), report.threads[0].outlook, report.notes)
        };
        assert_eq!(
            look(100.0),
            (Some(Pending::UndatedSleep), Some(Outlook::Unknown), vec![Note::UndatedSleeps])
        );
        assert_eq!(look(105.0), (None, Some(Outlook::CanAct), Vec::new()));
    }
}
