//! The clocks that date a thread's sleep.

use super::{field, read_text};
use monitor_core::Time;
use rustix::thread::{CpuSet, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};
use std::collections::HashMap;
use std::sync::mpsc;
use std::time::Duration;

/// A CPU that a real-time task has to itself may never let us on.
const VISIT_DEADLINE: Duration = Duration::from_millis(100);
/// How long a reading of a CPU's clock is trusted, given that it can drift by a few in a thousand.
const READING_TTL: Duration = Duration::from_secs(30);

pub fn now() -> Time {
    read(ClockId::Monotonic)
}

/// The CPU time that the calling thread has used.
pub fn thread_time() -> Duration {
    read(ClockId::ThreadCPUTime)
}

/// The CPU time that the monitor has used.
pub fn process_time() -> Duration {
    read(ClockId::ProcessCPUTime)
}

/// `/proc` gives start times in ticks of a clock that also counts suspension.
pub fn from_ticks(ticks: u64) -> Time {
    let suspended = read(ClockId::Boottime).saturating_sub(now());
    Duration::from_millis(ticks * 1000 / procfs::ticks_per_second()).saturating_sub(suspended)
}

/// The scheduler stamps a thread with its CPU's own clock, which leaves out stolen time and so
/// falls behind. Each is read by going to that CPU and reading our own stamp.
#[derive(Default)]
pub struct SchedulerClocks(HashMap<u32, ClockReading>);

struct ClockReading {
    at: Time,
    stamp: Option<Duration>,
}

impl SchedulerClocks {
    /// When a thread that last ran on `cpu` was given `stamp`.
    pub fn date(&mut self, cpu: u32, stamp: Duration) -> Option<Time> {
        if self.0.get(&cpu).is_none_or(|visit| now() - visit.at > READING_TTL) {
            let stamp = visit(cpu);
            self.0.insert(cpu, ClockReading { at: now(), stamp });
        }
        let visit = self.0.get(&cpu)?;
        (visit.at + stamp).checked_sub(visit.stamp?)
    }
}

fn visit(cpu: u32) -> Option<Duration> {
    let (sender, receiver) = mpsc::channel();
    let stamp = move || {
        let mut only = CpuSet::new();
        only.set(Some(cpu as usize).filter(|cpu| *cpu < CpuSet::MAX_CPU)?);
        sched_setaffinity(None, &only).ok()?;
        scheduler_time(&read_text("/proc/thread-self/sched").ok()?, "se.exec_start")
    };
    std::thread::Builder::new().spawn(move || sender.send(stamp())).ok()?;
    receiver.recv_timeout(VISIT_DEADLINE).ok()?
}

/// A field of a `sched` file, which is in milliseconds.
pub fn scheduler_time(sched: &str, name: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(field(sched, name)?.parse::<f64>().ok()? / 1e3).ok()
}

fn read(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}
