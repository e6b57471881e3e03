//! Keeps the scheduler hooks within their budget, on a thread of its own.
//!
//! They stay attached while that is cheap, and every wait counts. Otherwise they are attached for
//! one randomly placed window in each period, and the kernel side scales what it sees there.

use super::budget::Budget;
use super::lock;
use super::wait_hooks::WaitHooks;
use super::wait_schedule::{Outcome, Schedule, Slots};
use crate::process::clock;
use anyhow::Result;
use monitor_core::Time;
use monitor_core::observation::events::WaitCoverage;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::io::{PipeReader, PipeWriter};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

/// Attaching disturbs the threads that are to be measured, so a window opens this much later.
const LEAD: Duration = Duration::from_millis(1);

/// The daemon has one for each group of processes, and they share one budget.
static SAMPLERS: AtomicU32 = AtomicU32::new(0);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Counting {
    /// Every wait and release has been seen from then on.
    ExactSince(Time),
    /// In windows of this length.
    Sampled(Duration),
}

#[derive(Clone, Copy)]
pub struct Status {
    pub counting: Counting,
    pub coverage: WaitCoverage,
}

pub struct WaitSampler {
    /// Closing it ends the thread.
    stop: PipeWriter,
    thread: JoinHandle<WaitHooks>,
    status: Arc<Mutex<Status>>,
}

impl Default for Status {
    fn default() -> Self {
        Self { counting: Counting::ExactSince(Time::ZERO), coverage: WaitCoverage::default() }
    }
}

impl WaitSampler {
    /// `budget` is a share of the time of any one CPU.
    pub fn start(hooks: WaitHooks, budget: f64, status: Arc<Mutex<Status>>) -> Result<Self> {
        let (stopped, stop) = std::io::pipe()?;
        let worker = Worker { hooks, budget, stopped, status: status.clone() };
        let thread =
            std::thread::Builder::new().name("wait-sampler".into()).spawn(|| worker.run())?;
        Ok(Self { stop, thread, status })
    }

    /// Gives the hooks back, attached for good.
    pub fn stop(self) -> Result<WaitHooks> {
        drop(self.stop);
        let mut hooks =
            self.thread.join().map_err(|_| anyhow::anyhow!("the wait sampler failed"))?;
        count_exactly(&mut hooks, &self.status)?;
        Ok(hooks)
    }
}

struct Worker {
    hooks: WaitHooks,
    budget: f64,
    stopped: PipeReader,
    status: Arc<Mutex<Status>>,
}

#[derive(PartialEq)]
enum Woken {
    Alarm,
    Deadline,
    Stop,
}

impl Worker {
    fn run(mut self) -> WaitHooks {
        SAMPLERS.fetch_add(1, Ordering::Relaxed);
        while let Some(load) = self.await_overdraft() {
            self.hooks.end_window(clock::now());
            if self.sample(Schedule::new(load)).is_none() {
                break;
            }
        }
        SAMPLERS.fetch_sub(1, Ordering::Relaxed);
        self.hooks
    }

    fn share(&self) -> f64 {
        self.budget / f64::from(SAMPLERS.load(Ordering::Relaxed).max(1))
    }

    /// Returns the share of the time that the hooks were costing by then; none if told to stop.
    fn await_overdraft(&mut self) -> Option<f64> {
        let (mut budget, mut charged) = (Budget::new(self.share()), clock::now());
        while self.sleep(None) != Woken::Stop {
            let (cost, now) = (self.charge(), clock::now());
            let elapsed = now - std::mem::replace(&mut charged, now);
            budget.set_share(self.share());
            budget.account(elapsed, cost);
            if budget.is_spent() {
                return Some(cost.div_duration_f64(elapsed.max(LEAD)));
            }
        }
        None
    }

    /// Returns once every wait counts again; none if told to stop.
    fn sample(&mut self, mut schedule: Schedule) -> Option<()> {
        loop {
            let Some(slots) = schedule.next(self.share()) else {
                match count_exactly(&mut self.hooks, &self.status) {
                    Ok(()) => return Some(()),
                    Err(_) => schedule = Schedule::new(self.share()),
                }
                continue;
            };
            lock(&self.status).counting = Counting::Sampled(slots.length);
            let outcome = self.sample_period(slots)?;
            tracing::debug!("a window of the wait probes: {outcome:?}");
            schedule.account(outcome, self.share());
        }
    }

    fn sample_period(&mut self, slots: Slots) -> Option<Outcome> {
        let (start, used) = (clock::now(), clock::thread_time());
        self.rest(start + slots.length * fastrand::u32(..slots.weight))?;
        let (mut attached, mut cost) = (Duration::ZERO, Duration::ZERO);
        match self.hooks.begin_window(LEAD, slots) {
            Ok(from) => {
                // A sudden load ends the window early, and its period with it.
                let limit = slots.period().mul_f64(self.share() * 3.0);
                while cost < limit && self.sleep(Some(from + slots.length)) == Woken::Alarm {
                    cost += self.charge();
                }
                attached = clock::now().saturating_sub(from).min(slots.length);
                self.hooks.end_window(from + attached);
                cost += self.charge();
                self.rest(start + attached * slots.weight)?;
            }
            Err(error) => {
                tracing::warn!("cannot attach the wait probes, so a window is left out: {error:#}");
                self.rest(start + slots.period())?;
            }
        }
        let (period, overhead) = (clock::now() - start, clock::thread_time() - used);
        lock(&self.status).coverage.detached += period.saturating_sub(attached);
        Some(Outcome { period, attached: attached + LEAD, cost, overhead })
    }

    fn charge(&mut self) -> Duration {
        let cost = self.hooks.take_cost();
        lock(&self.status).coverage.cost += cost;
        cost
    }

    /// None if told to stop.
    fn rest(&mut self, until: Time) -> Option<()> {
        let mut wakings = std::iter::repeat_with(|| self.sleep(Some(until)));
        wakings.find(|it| *it != Woken::Alarm).filter(|it| *it == Woken::Deadline).map(drop)
    }

    fn sleep(&mut self, until: Option<Time>) -> Woken {
        let left = until.map(|until| until.saturating_sub(clock::now()));
        let timeout = left.and_then(|left| Timespec::try_from(left).ok());
        let mut events = [
            PollFd::new(&self.stopped, PollFlags::IN),
            PollFd::from_borrowed_fd(self.hooks.alarm(), PollFlags::IN),
        ];
        // A signal counts as an alarm, after which the caller sleeps on.
        let _ = poll(&mut events, timeout.as_ref());
        let is_stopped = !events[0].revents().is_empty();
        self.hooks.clear_alarm();
        match until {
            _ if is_stopped => Woken::Stop,
            Some(until) if clock::now() >= until => Woken::Deadline,
            _ => Woken::Alarm,
        }
    }
}

fn count_exactly(hooks: &mut WaitHooks, status: &Mutex<Status>) -> Result<()> {
    if !hooks.is_attached() {
        hooks.attach_for_good()?;
        lock(status).counting = Counting::ExactSince(clock::now());
    }
    Ok(())
}
