//! One process's uprobes, kept within their budget by a thread of their own.
//!
//! Attaching can block on the target's mmap lock, which is another reason for the thread.

use super::budget::Budget;
use super::sites::{Link, detach};
use super::{Kernel, Shared, calibration, lock, sites, suspension};
use crate::process::clock;
use anyhow::{Context, Result};
use monitor_ebpf::holds::{Cookie, LOCK_SETS, LockSet, Tracing};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// How often the cost is checked.
const TICK: Duration = Duration::from_millis(10);
/// How many of a plan's last points take nearly all the hits: the plain lock and unlock calls.
const OFTEN_HIT: usize = 7;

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
    /// How often the budget has switched the probes off, and for how long in all.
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
    pub fn start(kernel: &Kernel, pid: u32, plan: Plan) -> Result<Self> {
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
            links: Vec::new(),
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
    links: Vec<(Place, Link)>,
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
        self.attach()?;
        let mut resume_at = None;
        loop {
            lock(&self.status).started = true;
            let timeout = if self.budget.is_some() { TICK } else { TICK * 25 };
            let replanned = match self.inbox.recv_timeout(timeout) {
                Ok(plan) => Some(plan),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            };
            self.charge();
            let changed = replanned.is_some();
            if let Some(plan) = replanned {
                let kept = |place: &Place| plan.points.iter().any(|point| point.place == *place);
                if plan.anchor != self.plan.anchor
                    || !self.links.iter().all(|(place, _)| kept(place))
                {
                    self.detach();
                }
                self.plan = plan;
            }
            let is_suspending = suspension::is_pending();
            let must_leave = is_suspending || self.budget.as_ref().is_some_and(Budget::is_spent);
            if !is_suspending && resume_at.map_or(changed, |at| Instant::now() >= at) {
                resume_at = None;
                self.attach()?;
            } else if resume_at.is_none() && must_leave {
                self.detach();
                self.charge();
                let gap = self.budget.as_ref().map_or(Duration::ZERO, Budget::time_to_refill);
                resume_at =
                    Some(Instant::now().checked_add(gap).context("the budget is too small")?);
                lock(&self.status).gaps += 1;
            }
        }
    }

    /// Holds are recorded only once every probe is in place, or a lock could be seen taken and
    /// its release missed.
    fn attach(&mut self) -> Result<()> {
        let costs = *self.shared.costs.get().context("the probes' cost was not measured")?;
        let is_attached =
            |point: &&Point| self.links.iter().any(|(place, _)| *place == point.place);
        let missing: Vec<Point> =
            self.plan.points.iter().filter(|it| !is_attached(it)).cloned().collect();
        if missing.is_empty() {
            let epoch = self.shared.tracing.get(&self.pid).map_or(0, |tracing| tracing.epoch);
            return self.publish(epoch);
        }
        self.publish(0)?;
        for point in missing {
            let cost = if point.emulated { costs.emulated } else { costs.stepped };
            let path = format!("/proc/self/fd/{}", point.file.as_raw_fd());
            let cookie = Cookie { cost, ..point.cookie };
            let link = sites::attach_hold_probe(
                &self.shared,
                Path::new(&path),
                point.place.2,
                self.plan.anchor,
                cookie,
            )?;
            self.links.push((point.place, link));
        }
        self.publish(clock::now().as_nanos() as u64)
    }

    fn detach(&mut self) {
        if self.publish(0).is_err() {
            self.shared.tracing.remove(&self.pid);
        }
        // The kernel removes uprobes one at a time, so remove the most often hit first.
        self.links
            .sort_by_key(|(place, _)| self.plan.points.iter().position(|it| it.place == *place));
        for _ in 0..OFTEN_HIT {
            self.links.pop();
        }
        detach(self.links.drain(..).map(|(_, link)| link).collect());
    }

    fn publish(&self, epoch: u64) -> Result<()> {
        let mut sets = [LockSet { address: 0, count: 0, by_pointer: 0 }; LOCK_SETS];
        sets.iter_mut().zip(&self.plan.sets).for_each(|(slot, set)| *slot = *set);
        let (request_type_offset, request_user_offset) = self.plan.request_offsets;
        let cost = self.shared.tracing.get(&self.pid).map_or(0, |tracing| tracing.cost);
        let anchor = self.plan.anchor;
        let tracing =
            Tracing { epoch, cost, anchor, request_type_offset, request_user_offset, sets };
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
        if self.links.is_empty() {
            status.detached += elapsed;
        }
    }
}
