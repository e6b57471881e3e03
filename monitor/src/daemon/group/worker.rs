//! A group's loop: look, then hand on what was seen.

use super::Handle;
use super::findings::{Context, Notices};
use super::members::Members;
use super::pace::{BUSY_PAUSE, Pace};
use crate::collect::detail::Detail;
use crate::daemon::config::{Config, Settings};
use crate::daemon::discovery::{Claims, GroupKind};
use crate::daemon::metrics::labels;
use crate::daemon::role::Audience;
use crate::daemon::view::{ProbeState, Task, View};
use crate::daemon::{Shared, lock};
use crate::heap;
use crate::probes::Level;
use crate::process::clock;
use crate::render::convert::ToText;
use crate::render::escape::printable;
use crate::session::Session;
use anyhow::{Result, anyhow};
use monitor_core::ledger::Change;
use monitor_core::observation::Observation;
use monitor_core::observation::events::{ProbeTotals, Role};
use monitor_core::observation::ids::LockId;
use monitor_core::observation::note::Note;
use monitor_core::report::finding::Kind;
use monitor_core::report::recent::Recent;
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::park_timeout;
use std::time::{Duration, Instant, SystemTime};
use tracing::{error, warn};

/// With nothing to watch for this long, the probes are detached.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
/// The least time between two looks at every thread for the sake of incidents.
const FULL_LOOK_GAP: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(10);

struct Worker<'a> {
    handle: &'a Handle,
    shared: &'a Shared,
    session: Session,
    state: ProbeState,
    members: Members,
    recent: Recent,
    notices: Notices,
    last_full_look: Option<Instant>,
    costs: ProbeTotals,
    logged_notes: BTreeSet<Note>,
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
            park_timeout(BUSY_PAUSE);
        }
    }
}

impl<'a> Worker<'a> {
    fn start(handle: &'a Handle, shared: &'a Shared) -> Result<Self> {
        let settings = &handle.key.settings;
        let (session, state) = match (shared.start_watch)(&[], settings) {
            Ok(session) => (session, ProbeState::Attached),
            Err(error) => {
                error!("going on with looks alone: {}", printable(&format!("{error:#}")));
                let looks = Settings { probes: Level::Look, ..settings.clone() };
                ((shared.start_watch)(&[], &looks)?, ProbeState::Degraded)
            }
        };
        heap::trim();
        let members = Members::new(handle.key.clone());
        let (recent, notices, last_full_look, costs, logged_notes) = Default::default();
        Ok(Self {
            handle,
            shared,
            session,
            state,
            members,
            recent,
            notices,
            last_full_look,
            costs,
            logged_notes,
        })
    }

    fn run(mut self) -> Result<()> {
        let (mut last_needed, mut pace) = (Instant::now(), Pace::default());
        while !self.handle.is_stopping() && last_needed.elapsed() < IDLE_TIMEOUT {
            let (claims, used) = (self.shared.claims_and_config().0, clock::thread_time());
            self.step()?;
            if !self.session.is_over()
                || self.members.is_shut_out()
                || !self.notices.all().is_empty()
            {
                last_needed = Instant::now();
            }
            let pause = pace.pause_after(clock::thread_time() - used, self.is_eventful());
            self.rest(Instant::now() + pause, &claims);
        }
        Ok(())
    }

    fn is_eventful(&self) -> bool {
        let engine = &self.session.engine;
        !engine.snapshot().histories.is_empty()
            || engine.snapshot().seen.threads.values().any(|thread| thread.daemon_work.is_some())
            || engine.ledger().open().iter().any(|finding| finding.kind != Kind::LockOrder)
            || engine.jobs().next().is_some()
            || engine.pending(|_| true).is_some()
    }

    /// Ends early for a question or a new process.
    fn rest(&self, until: Instant, claims: &Claims) {
        while let Some(left) = until.checked_duration_since(Instant::now()) {
            park_timeout(left.min(BUSY_PAUSE));
            if self.handle.is_stopping()
                || !lock(&self.handle.questions).is_empty()
                || *self.shared.claims_and_config().0 != *claims
            {
                return;
            }
        }
    }

    fn step(&mut self) -> Result<()> {
        let (claims, config) = self.shared.claims_and_config();
        self.members.follow(&claims, config.clone(), &mut self.session.host);
        self.members.review(&claims, &config, &self.session.host);
        let mut questions = std::mem::take(&mut *lock(&self.handle.questions));
        questions.retain(|question| question.is_awaited());
        let detail = match questions.iter().map(|it| it.all_threads).max() {
            Some(true) => Detail::AllThreads,
            Some(false) => Detail::Locks,
            None => Detail::Routine,
        };
        let mut changes = self.look(detail, &claims, &config)?;
        if self.handle.key.kind != GroupKind::Guests {
            if self.needs_full_look(&changes) {
                self.last_full_look = Some(Instant::now());
                changes.extend(self.look(Detail::AllThreads, &claims, &config)?);
            }
            let context = Context {
                engine: &self.session.engine,
                members: &self.members,
                recent: &self.recent,
                shared: self.shared,
                mute: &self.handle.key.settings.mute,
            };
            changes.iter().for_each(|change| self.notices.apply(change, &context));
            self.log_notes();
        }
        *lock(&self.handle.view) = Arc::new(self.view());
        for question in questions {
            let since = |pid| self.members.get(pid).map(|member| member.since);
            question.answer(&self.session.engine, &self.recent, since);
        }
        Ok(())
    }

    fn look(&mut self, detail: Detail, claims: &Claims, config: &Config) -> Result<Vec<Change>> {
        let began = Instant::now();
        let changes = self.session.step(detail)?;
        // The last minute takes the place of the totals, which would grow for ever.
        self.session.engine.trim();
        self.recent.push(self.session.engine.snapshot());
        if self.handle.key.kind != GroupKind::Guests {
            self.members.review(claims, config, &self.session.host);
            self.count(began.elapsed());
        }
        Ok(changes)
    }

    /// A finding has opened, and its incident should have every thread's stack.
    fn needs_full_look(&self, changes: &[Change]) -> bool {
        let mute = &self.handle.key.settings.mute;
        changes.iter().any(|it| matches!(it, Change::Opened(it) if !mute.contains(&it.kind)))
            && self.last_full_look.is_none_or(|at| at.elapsed() > FULL_LOOK_GAP)
    }

    fn count(&mut self, spent: Duration) {
        let Observation { events, probes, .. } = &self.session.engine.snapshot().seen;
        let mut metrics = lock(&self.shared.metrics);
        metrics.add_costs(&std::mem::replace(&mut self.costs, *probes), probes, spent);
        for figures in &events.counters {
            let role = self.members.role(figures.pid);
            let is_verified = self.members.get(figures.pid).is_some_and(|it| it.alive);
            let name = labels::lock(&figures.label, role.is_scheduler && is_verified);
            metrics.add_counters(&role.target, name, figures);
        }
        for (site, weight) in events.samples.iter().filter(|(site, _)| site.role == Role::Releaser)
        {
            if let LockId::Private { pid, .. } = site.lock
                && let Some(member) = self.members.get(pid)
            {
                let activity =
                    labels::activity(&site.work, member.role.is_scheduler && member.alive);
                metrics.add_blame(&member.role.target, activity, weight.time);
            }
        }
    }

    fn view(&self) -> View {
        let mut view = View {
            state: if self.members.is_shut_out() { ProbeState::Failed } else { self.state },
            looked_at: Some(SystemTime::now()),
            open: self.notices.all().into(),
            runs: self.session.engine.jobs().cloned().collect(),
            ..View::default()
        };
        for (pid, member) in self.members.living() {
            view.pids.insert(pid);
            *view.targets.entry(member.role.target.clone()).or_default() += 1;
            // A user can make their own process unreadable, which must raise no alert.
            let process = self.session.engine.snapshot().seen.processes.get(&pid);
            if member.role.audience == Audience::Admin && process.is_some_and(|it| it.unreadable) {
                view.unreadable.insert(member.role.target.clone());
            }
            if let Some(process) = process
                && let Some(job) = process.job.as_ref().filter(|_| !member.role.is_scheduler)
            {
                let task = Task { start_ticks: process.start_ticks, uid: job.uid, rank: job.rank };
                view.tasks.insert(pid, task);
            }
        }
        for seen in self.recent.queues().iter().filter(|it| view.pids.contains(&it.pid)) {
            let role = self.members.role(seen.pid);
            let key = (role.target, labels::lock(&seen.lock, role.is_scheduler));
            let queue = view.queues.entry(key).or_default();
            queue.waiters += seen.waiters;
            queue.oldest_wait = queue.oldest_wait.max(seen.oldest_wait);
            queue.oldest_hold = queue.oldest_hold.max(seen.oldest_hold);
        }
        view
    }

    fn log_notes(&mut self) {
        let notes = BTreeSet::from_iter(self.session.engine.notes());
        notes
            .difference(&self.logged_notes)
            .for_each(|note| warn!("{}", printable(&note.to_text())));
        self.logged_notes = notes;
    }
}
