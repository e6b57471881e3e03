//! Estimates the part of the waiting that the wait probes' windows are too short to see.
//!
//! A window of length `w` sees only the waits that begin in it, until it ends. That misses the share
//! `min(1, r / w)` of a wait's time at which `r` of it remains. So each look stands for the time since
//! the look before, and charges that to the waiters that are still asleep after a random part of `w`.

use crate::probes::{Counting, Kernel};
use crate::process::threads::Reading;
use crate::process::{clock, threads};
use itertools::Itertools;
use monitor_core::Time;
use monitor_core::observation::Observation;
use monitor_core::observation::distribution::Distribution;
use monitor_core::observation::events::{Events, LockCounters, Role, Site, Weight};
use monitor_core::observation::ids::{LockKind, ThreadId};
use monitor_core::observation::thread::Thread;
use monitor_ebpf::futex;
use monitor_ebpf::timing::bucket;
use std::collections::HashMap;
use std::thread::JoinHandle;
use std::time::Duration;

/// Of more waiters than this, a random choice stands for them all.
const MAX_CHECKED: usize = 64;
/// A look stands for no more than this, as after the monitor was stopped.
const MAX_PERIOD: Duration = Duration::from_secs(4);

/// A thread, and its count of context switches.
type Sleep = (ThreadId, u64);

#[derive(Default)]
pub struct LongWaits {
    last_look: Option<Time>,
    checks: Vec<Check>,
    /// The waits that have outlasted a window, each with its length so far.
    lasting: HashMap<Sleep, (LockCounters, Duration)>,
    ended: Vec<LockCounters>,
}

/// One look's waiters.
struct Check {
    at: Time,
    window: Duration,
    /// The time that each stands for.
    period: Duration,
    still_asleep: JoinHandle<Vec<Sleep>>,
    waiters: HashMap<Sleep, Waiter>,
}

struct Waiter {
    counters: LockCounters,
    sites: Vec<Site>,
}

impl LongWaits {
    /// To be called as soon as the threads have been read.
    pub fn begin<'a>(
        &mut self,
        kernel: Option<&Kernel>,
        at: Time,
        readings: impl Iterator<Item = &'a Reading>,
    ) {
        let before = self.last_look.replace(at);
        let (Some(Counting::Sampled(window)), Some(before)) =
            (kernel.map(Kernel::counting), before)
        else {
            return;
        };
        let is_on_lock = |it: &&Reading| {
            let call = it.syscall.and_then(|call| call.futex_wait());
            call.is_some_and(|call| futex::may_be_lock(call.op, call.value))
        };
        let all =
            readings.filter(is_on_lock).filter_map(|it| Some((it.id, it.switches?))).collect_vec();
        if all.is_empty() {
            return;
        }
        let chosen = fastrand::choose_multiple(all.iter().copied(), MAX_CHECKED);
        let period =
            at.saturating_sub(before).min(MAX_PERIOD) * all.len() as u32 / chosen.len() as u32;
        let due = at + window.mul_f64(fastrand::f64());
        let check = move || {
            std::thread::sleep(due.saturating_sub(clock::now()));
            chosen.into_iter().filter(|(id, switches)| threads::sleeps_on(*id, *switches)).collect()
        };
        // Without a thread, one sample is lost.
        if let Ok(still_asleep) = std::thread::Builder::new().spawn(check) {
            self.checks.push(Check { at, window, period, still_asleep, waiters: HashMap::new() });
        }
    }

    /// To be called once the look knows what the threads wait for, and where they are.
    pub fn describe(&mut self, seen: &Observation) {
        let earlier = std::mem::take(&mut self.lasting);
        if let Some(check) = self.checks.last_mut().filter(|check| check.at == seen.at) {
            for waiters in seen.waiters_by_lock().into_values() {
                for thread in waiters.iter().filter_map(|id| seen.threads.get(id)) {
                    let (Some(switches), Some(waiter)) =
                        (thread.progress, waiter(seen, thread, waiters.len()))
                    else {
                        continue;
                    };
                    let waited = thread.asleep_since.map(|since| seen.at.saturating_sub(since));
                    if let Some(waited) = waited.filter(|waited| *waited > check.window) {
                        self.lasting
                            .insert((thread.id, switches), (waiter.counters.clone(), waited));
                    }
                    check.waiters.insert((thread.id, switches), waiter);
                }
            }
        }
        // Their time has been charged already; this puts them in the histogram.
        let ended = earlier.into_iter().filter(|(sleep, _)| !self.lasting.contains_key(sleep));
        self.ended.extend(ended.map(|(_, (counters, waited))| {
            let buckets = [(bucket(waited.as_nanos() as u64), 1)].into();
            let waits =
                Distribution { total: Duration::ZERO, shortest: waited, longest: waited, buckets };
            LockCounters { waits, ..counters }
        }));
    }

    /// Adds what the finished checks have shown.
    pub fn report(&mut self, events: &mut Events) {
        events.counters.append(&mut self.ended);
        for mut check in self.checks.extract_if(.., |check| check.still_asleep.is_finished()) {
            let still_asleep = check.still_asleep.join().unwrap_or_default();
            for Waiter { mut counters, sites } in
                still_asleep.iter().filter_map(|it| check.waiters.remove(it))
            {
                counters.waits.total = check.period;
                events.counters.push(counters);
                let weight = Weight { time: check.period, events: 0.0, samples: 1 };
                events.samples.extend(sites.into_iter().map(|site| (site, weight)));
            }
        }
    }
}

fn waiter(seen: &Observation, thread: &Thread, depth: usize) -> Option<Waiter> {
    let id = thread.lock_wait()?.lock;
    let lock = seen.locks.get(&id).filter(|lock| lock.label.kind != LockKind::Gil)?;
    let holder = lock.holders.iter().exactly_one().ok().filter(|holder| !holder.is_gone());
    let holder = holder.and_then(|holder| seen.threads.get(&holder.thread));
    let site = |role, thread: &Thread| {
        Some(Site { role, lock: id, stack: thread.stack.clone()?, work: thread.work.clone() })
    };
    let sites = [site(Role::Waiter, thread), holder.and_then(|it| site(Role::Releaser, it))];
    let counters = LockCounters {
        lock: id,
        pid: thread.id.pid,
        label: lock.label.clone(),
        waits: Distribution::default(),
        estimated: true,
        holds: Distribution::default(),
        deepest_queue: depth as u32,
        last_owner: None,
    };
    Some(Waiter { counters, sites: sites.into_iter().flatten().collect() })
}
