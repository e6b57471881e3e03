//! One process's uprobes, kept within their budget by a thread of their own.
//!
//! Attaching can block on the target's mmap lock, which is another reason for the thread.

use super::budget::Budget;
use super::keeper::{self, Lapsed};
use super::sites::{Site, Uprobes};
use super::{Kernel, Shared, calibration, lock};
use crate::process::clock;
use anyhow::{Context, Result};
use itertools::Itertools;
use monitor_ebpf::holds::{Cookie, LOCK_SETS, LockSet, Tracing};
use std::fs::File;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// How often the cost is checked.
const TICK: Duration = Duration::from_millis(10);
/// A sweep locks the memory map of every process that has the probed files mapped.
const SWEEP_GAP: Duration = Duration::from_secs(2);

/// A file's device and inode, and an offset in it.
type Place = (u64, u64, u64);

/// Where to probe one process.
#[derive(Clone, Default)]
pub struct Plan {
    /// A live thread to attach through.
    pub anchor: u32,
    /// The most often hit come last, so that they are the last attached and the first detached.
    pub points: Vec<Point>,
    pub sets: Vec<LockSet>,
    pub request_offsets: (u16, u16),
}

#[derive(Clone)]
pub struct Point {
    pub file: Arc<File>,
    pub place: Place,
    pub emulated: bool,
    pub cookie: Cookie,
}

#[derive(Clone, Debug, Default)]
pub struct Status {
    /// The first attempt to attach is over.
    pub started: bool,
    pub failure: Option<String>,
    /// How often the budget or a lapse has switched the probes off, and for how long in all.
    pub gaps: u32,
    pub detached: Duration,
    /// An estimate of the target's time that they have taken.
    pub cost: Duration,
}

/// Dropping it detaches the probes, without waiting.
pub struct Tracer {
    plans: Sender<Plan>,
    status: Arc<Mutex<Status>>,
}

impl Tracer {
    pub fn start(kernel: &mut Kernel, pid: u32, plan: Plan) -> Result<Self> {
        // A hold is dated by the end of the wait before it, so no wait may be missed.
        kernel.stop_sampling_waits()?;
        let shared = kernel.shared.clone();
        if shared.costs.get().is_none() {
            let _ = shared.costs.set(calibration::measure(&shared)?);
        }
        let (plans, inbox) = mpsc::channel();
        let status = Arc::default();
        let mut worker = Worker {
            shared,
            pid,
            plan,
            inbox,
            status: Arc::clone(&status),
            budget: kernel.options.budget.map(Budget::new),
            uprobes: None,
            places: Vec::new(),
            swept: (None, 0),
            charged: (Instant::now(), 0),
        };
        std::thread::Builder::new().name("tracer".into()).spawn(move || worker.run())?;
        Ok(Self { plans, status })
    }

    pub fn replan(&self, plan: Plan) {
        // A tracer that has failed says so in its status.
        let _ = self.plans.send(plan);
    }

    pub fn status(&self) -> Status {
        lock(&self.status).clone()
    }
}

struct Worker {
    shared: Arc<Shared>,
    pid: u32,
    plan: Plan,
    inbox: Receiver<Plan>,
    status: Arc<Mutex<Status>>,
    budget: Option<Budget>,
    uprobes: Option<Uprobes>,
    places: Vec<Place>,
    /// When the children's breakpoints were last removed, and the kernel's count of forks then.
    swept: (Option<Instant>, u64),
    /// When the budget was last charged, and the kernel's count of the cost then.
    charged: (Instant, u64),
}

impl Worker {
    fn run(&mut self) {
        let outcome = self.trace();
        self.detach();
        self.shared.tracing.remove(&self.pid);
        let mut status = lock(&self.status);
        status.started = true;
        status.failure = outcome.err().map(|error| format!("{error:#}"));
    }

    fn trace(&mut self) -> Result<()> {
        let (mut resume_at, mut is_replanned) = (None, true);
        loop {
            let is_paused = self.shared.is_paused();
            let is_due = !is_paused && resume_at.map_or(is_replanned, |at| Instant::now() >= at);
            let attached = if is_due { self.attach() } else { Ok(()) };
            resume_at = resume_at.filter(|_| !is_due);
            let has_lapsed = match attached.and_then(|()| Ok(self.maintain()?)) {
                Err(error) if !error.is::<Lapsed>() => return Err(error),
                outcome => outcome.is_err(),
            };
            let is_spent = self.budget.as_ref().is_some_and(Budget::is_spent);
            if resume_at.is_none() && (has_lapsed || is_paused || is_spent) {
                self.detach();
                self.charge();
                let gap = self.budget.as_ref().map_or(Duration::ZERO, Budget::time_to_refill);
                resume_at =
                    Some(Instant::now().checked_add(gap).context("the budget is too small")?);
                lock(&self.status).gaps += 1;
            }
            lock(&self.status).started = true;

            let timeout = if self.budget.is_some() { TICK } else { TICK * 25 };
            is_replanned = match self.inbox.recv_timeout(timeout) {
                Ok(plan) => self.adopt(plan),
                Err(RecvTimeoutError::Timeout) => false,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            };
            self.charge();
        }
    }

    fn adopt(&mut self, plan: Plan) -> bool {
        let is_kept = |place: &Place| plan.points.iter().any(|point| point.place == *place);
        if plan.anchor != self.plan.anchor || !self.places.iter().all(is_kept) {
            self.detach();
        }
        self.plan = plan;
        true
    }

    /// Holds are recorded only once every probe is in place, or a lock could be seen taken and
    /// its release missed.
    fn attach(&mut self) -> Result<()> {
        let costs = *self.shared.costs.get().context("the probes' cost was not measured")?;
        let missing =
            self.plan.points.iter().filter(|it| !self.places.contains(&it.place)).collect_vec();
        if missing.is_empty() {
            let epoch = self.shared.tracing.get(&self.pid).map_or(0, |tracing| tracing.epoch);
            return self.publish(epoch);
        }
        self.publish(0)?;
        let site = |point: &&Point| {
            let cost = if point.emulated { costs.emulated } else { costs.stepped };
            Site::for_holds(point.file.clone(), point.place.2, Cookie { cost, ..point.cookie })
        };
        let uprobes = match &mut self.uprobes {
            Some(uprobes) => uprobes,
            none => none.insert(Uprobes::open(
                &self.shared,
                self.pid,
                self.plan.anchor,
                &self.shared.tracing,
            )?),
        };
        uprobes.attach(&self.shared, &missing.iter().map(site).collect_vec())?;
        self.places.extend(missing.iter().map(|point| point.place));
        self.publish(clock::now().as_nanos() as u64)
    }

    /// Keeps the probes in the process, and out of its children.
    fn maintain(&mut self) -> Result<(), Lapsed> {
        let Some(uprobes) = &mut self.uprobes else { return Ok(()) };
        let forks = self.shared.tracing.get(&self.pid).ok_or(Lapsed)?.forks;
        let (swept_at, swept_forks) = self.swept;
        if forks != swept_forks && swept_at.is_none_or(|at| at.elapsed() > SWEEP_GAP) {
            self.swept = (Some(Instant::now()), forks);
            uprobes.sweep()?;
        }
        uprobes.renew()
    }

    fn detach(&mut self) {
        if self.publish(0).is_err() {
            self.shared.tracing.remove(&self.pid);
        }
        self.uprobes = None;
        self.places.clear();
    }

    fn publish(&self, epoch: u64) -> Result<()> {
        let mut sets = [LockSet { address: 0, count: 0, by_pointer: 0 }; LOCK_SETS];
        sets.iter_mut().zip(&self.plan.sets).for_each(|(slot, set)| *slot = *set);
        let (request_type_offset, request_user_offset) = self.plan.request_offsets;
        let (cost, forks) =
            self.shared.tracing.get(&self.pid).map_or((0, 0), |it| (it.cost, it.forks));
        let anchor = self.plan.anchor;
        let tracing =
            Tracing { epoch, cost, forks, anchor, request_type_offset, request_user_offset, sets };
        self.shared.tracing.insert(&self.pid, &tracing)
    }

    fn charge(&mut self) {
        let total = self.shared.tracing.get(&self.pid).map_or(0, |tracing| tracing.cost);
        let (then, before) = std::mem::replace(&mut self.charged, (Instant::now(), total));
        let (elapsed, cost) = (then.elapsed(), Duration::from_nanos(total.saturating_sub(before)));
        if let Some(budget) = &mut self.budget {
            budget.account(elapsed, cost);
        }
        let mut status = lock(&self.status);
        status.cost += cost;
        // A monitor that is held up keeps its probes only for the lease's term.
        let attached = if self.places.is_empty() { Duration::ZERO } else { keeper::TERM };
        status.detached += elapsed.saturating_sub(attached);
    }
}
