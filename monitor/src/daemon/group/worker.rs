//! A group's loop: look, then hand on what was seen.

use super::findings::Findings;
use super::pace::{BRISK, Pace};
use super::roster::Roster;
use super::{Handle, ProbeState, View};
use crate::daemon::config::Settings;
use crate::daemon::discovery::{Claims, Company};
use crate::daemon::history::History;
use crate::daemon::metrics::ranks::RankCounts;
use crate::daemon::metrics::{Costs, labels};
use crate::daemon::role::Audience;
use crate::daemon::{Shared, heap, lock};
use crate::model::contention::Role;
use crate::model::lock::LockId;
use crate::observe::Detail;
use crate::probes::Level;
use crate::process::clock;
use crate::report::printable;
use crate::rules::finding::Kind;
use crate::watch::{Step, Watch};
use anyhow::{Result, anyhow};
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::park_timeout;
use std::time::{Duration, Instant, SystemTime};
use tracing::{error, warn};

/// With nothing to watch for this long, the probes are detached.
const IDLE_LIFE: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_secs(10);

struct Worker<'a> {
    handle: &'a Handle,
    shared: &'a Shared,
    watch: Watch,
    state: ProbeState,
    roster: Roster,
    history: History,
    findings: Findings,
    costs: Costs,
    logged_notes: BTreeSet<String>,
}

/// After a failure, the thread ends and the supervisor starts another.
pub fn run(handle: &Handle, shared: &Shared) {
    let work = AssertUnwindSafe(|| Worker::start(handle, shared)?.run());
    if let Err(error) = catch_unwind(work).unwrap_or_else(|_| Err(anyhow!("internal error"))) {
        error!("cannot watch, and will try again: {}", printable(&format!("{error:#}")));
        let view = View { state: ProbeState::Failed, ..View::clone(&handle.view()) };
        *lock(&handle.view) = Arc::new(view);
        let failed = Instant::now();
        while !handle.is_stopping() && failed.elapsed() < RETRY_AFTER {
            park_timeout(BRISK);
        }
    }
}

impl<'a> Worker<'a> {
    fn start(handle: &'a Handle, shared: &'a Shared) -> Result<Self> {
        let settings = &handle.key.settings;
        let (watch, state) = match (shared.start_watch)(&[], settings) {
            Ok(watch) => (watch, ProbeState::Attached),
            Err(error) => {
                error!("going on with looks alone: {}", printable(&format!("{error:#}")));
                let looks = Settings { probes: Level::Look, ..settings.clone() };
                ((shared.start_watch)(&[], &looks)?, ProbeState::Degraded)
            }
        };
        heap::trim();
        let roster = Roster::new(handle.key.clone());
        let (history, findings, costs, logged_notes) = Default::default();
        Ok(Self { handle, shared, watch, state, roster, history, findings, costs, logged_notes })
    }

    fn run(mut self) -> Result<()> {
        let (mut last_needed, mut pace) = (Instant::now(), Pace::default());
        while !self.handle.is_stopping() && last_needed.elapsed() < IDLE_LIFE {
            let (claims, used) = (self.shared.orders().0, clock::thread_time());
            self.step()?;
            if !self.watch.is_over() || self.roster.is_shut_out() || !self.findings.is_empty() {
                last_needed = Instant::now();
            }
            let pause = pace.pause_after(clock::thread_time() - used, self.is_eventful());
            self.rest(Instant::now() + pause, &claims);
        }
        Ok(())
    }

    fn is_eventful(&self) -> bool {
        let Watch { snapshot, ledger, .. } = &self.watch;
        !snapshot.histories.is_empty()
            || snapshot.seen.threads.values().any(|thread| thread.duty.is_some())
            || ledger.open().iter().any(|finding| finding.kind != Kind::LockOrder)
            || !self.watch.jobs.is_empty()
            || self.watch.has_undecided_job()
    }

    /// Ends early for a question or a new process.
    fn rest(&self, until: Instant, claims: &Claims) {
        while let Some(left) = until.checked_duration_since(Instant::now()) {
            park_timeout(left.min(BRISK));
            if self.handle.is_stopping()
                || !lock(&self.handle.questions).is_empty()
                || *self.shared.orders().0 != *claims
            {
                return;
            }
        }
    }

    fn step(&mut self) -> Result<()> {
        let (began, (claims, config)) = (Instant::now(), self.shared.orders());
        self.roster.follow(&claims, config.clone(), &mut self.watch.observer);
        self.roster.review(&claims, &config, &self.watch.observer);
        let mut questions = std::mem::take(&mut *lock(&self.handle.questions));
        questions.retain(|question| question.is_awaited());
        let step = self.watch.step(match questions.iter().map(|it| it.all_threads).max() {
            Some(true) => Detail::AllThreads,
            Some(false) => Detail::Locks,
            None => Detail::Routine,
        })?;
        // The history takes the place of the totals, which would grow for ever.
        self.watch.forget_the_past();
        self.history.push(&self.watch.snapshot, &step);

        if self.handle.key.company != Company::Guests {
            self.findings.prepare(&mut self.watch, &self.handle.key.settings.mute)?;
            self.roster.review(&claims, &config, &self.watch.observer);
            self.findings.update(&mut self.watch, &self.roster, &self.history, self.shared);
            self.count(&step, began.elapsed());
            self.log_notes();
        }
        *lock(&self.handle.view) = Arc::new(self.view());
        for question in questions {
            let since = |pid| self.roster.get(pid).map(|member| member.since);
            question.answer(&mut self.watch, &self.history, since);
        }
        Ok(())
    }

    fn count(&mut self, step: &Step, spent: Duration) {
        let costs = Costs::of(&self.watch.observer);
        let mut metrics = lock(&self.shared.metrics);
        metrics.add_costs(&std::mem::replace(&mut self.costs, costs), &costs, spent);
        for figures in &step.figures {
            let role = self.roster.role(figures.pid);
            let is_verified = self.roster.get(figures.pid).is_some_and(|it| it.alive);
            let name = labels::lock(&figures.label, role.is_scheduler && is_verified);
            metrics.add_figures(&role.target, name, figures);
        }
        for (site, weight) in step.samples.iter().filter(|(site, _)| site.role == Role::Releaser) {
            if let LockId::Private { pid, .. } = site.lock
                && let Some(member) = self.roster.get(pid)
            {
                let activity =
                    labels::activity(&site.work, member.role.is_scheduler && member.alive);
                metrics.add_blame(&member.role.target, activity, weight.time);
            }
        }
    }

    fn view(&self) -> View {
        let mut view = View {
            state: if self.roster.is_shut_out() { ProbeState::Failed } else { self.state },
            looked_at: Some(SystemTime::now()),
            open: self.findings.notices(),
            runs: self.watch.jobs.iter().map(RankCounts::of).collect(),
            ..View::default()
        };
        for (pid, member) in self.roster.living() {
            view.pids.insert(pid);
            *view.targets.entry(member.role.target.clone()).or_default() += 1;
            // A user can make their own process unreadable, which must raise no alert.
            let process = self.watch.snapshot.seen.processes.get(&pid);
            if member.role.audience == Audience::Admin && process.is_some_and(|it| it.unreadable) {
                view.unreadable.insert(member.role.target.clone());
            }
        }
        for seen in self.history.queues().iter().filter(|it| view.pids.contains(&it.pid)) {
            let role = self.roster.role(seen.pid);
            let key = (role.target, labels::lock(&seen.lock, role.is_scheduler));
            let queue = view.queues.entry(key).or_default();
            queue.waiters += seen.waiters;
            queue.oldest_wait = queue.oldest_wait.max(seen.oldest_wait);
            queue.oldest_hold = queue.oldest_hold.max(seen.oldest_hold);
        }
        view
    }

    fn log_notes(&mut self) {
        let notes = BTreeSet::from_iter(self.watch.observer.notes());
        notes.difference(&self.logged_notes).for_each(|note| warn!("{}", printable(note)));
        self.logged_notes = notes;
    }
}
