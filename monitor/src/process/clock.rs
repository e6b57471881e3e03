//! The clocks that date a thread's sleep.

use super::{field, read_text};
use crate::features::Feature;
use monitor_core::Time;
use rustix::thread::{CpuSet, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};
use std::collections::HashMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// A busy CPU may be slow to let us on, and one that a real-time task has to itself may never.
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
pub struct SchedulerClocks(HashMap<u32, CpuClock>);

enum CpuClock {
    /// Our thread has yet to get its turn on that CPU.
    Awaited(mpsc::Receiver<ClockReading>),
    Read(ClockReading),
}

struct ClockReading {
    at: Time,
    /// None if our cpuset lacks that CPU, or the kernel does not show stamps.
    stamp: Option<Duration>,
}

impl SchedulerClocks {
    /// When a thread that last ran on `cpu` was given `stamp`.
    pub fn date(&mut self, cpu: u32, stamp: Duration) -> Option<Time> {
        let mut patience = Duration::ZERO;
        if self.0.get(&cpu).is_none_or(CpuClock::is_stale) {
            self.0.insert(cpu, CpuClock::Awaited(visit(cpu)));
            patience = VISIT_DEADLINE;
        }
        let reading = self.0.get_mut(&cpu)?.reading(patience)?;
        (reading.at + stamp).checked_sub(reading.stamp?)
    }
}

impl CpuClock {
    fn is_stale(&self) -> bool {
        matches!(self, Self::Read(it) if now() - it.at > READING_TTL)
    }

    fn reading(&mut self, patience: Duration) -> Option<&ClockReading> {
        if let Self::Awaited(receiver) = self {
            *self = Self::Read(match receiver.recv_timeout(patience) {
                Ok(reading) => reading,
                Err(RecvTimeoutError::Timeout) => return None,
                Err(RecvTimeoutError::Disconnected) => ClockReading { at: now(), stamp: None },
            });
        }
        match &*self {
            Self::Read(reading) if !self.is_stale() => Some(reading),
            _ => None,
        }
    }
}

fn visit(cpu: u32) -> mpsc::Receiver<ClockReading> {
    let (sender, receiver) = mpsc::channel();
    let stamp = move || {
        Feature::ProcSched.allowed().ok()?;
        let mut only = CpuSet::new();
        only.set(Some(cpu as usize).filter(|cpu| *cpu < CpuSet::MAX_CPU)?);
        sched_setaffinity(None, &only).ok()?;
        scheduler_time(&read_text("/proc/thread-self/sched").ok()?, "se.exec_start")
    };
    // The time is taken second, so that a delay in between makes sleeps seem shorter, never longer.
    let read = move || sender.send(ClockReading { stamp: stamp(), at: now() });
    // If there is no thread to be had, the receiver is disconnected.
    let _ = std::thread::Builder::new().spawn(read);
    receiver
}

/// A field of a `sched` file, which is in milliseconds.
pub fn scheduler_time(sched: &str, name: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(field(sched, name)?.parse::<f64>().ok()? / 1e3).ok()
}

fn read(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

#[test]
fn a_reading_that_comes_late_is_used_from_then_on() {
    let (sender, receiver) = mpsc::channel();
    let mut clocks = SchedulerClocks([(0, CpuClock::Awaited(receiver))].into());
    let (at, second) = (now(), Duration::from_secs(1));
    assert_eq!(clocks.date(0, 7 * second), None);
    sender.send(ClockReading { at, stamp: Some(8 * second) }).unwrap();
    assert_eq!(clocks.date(0, 7 * second), Some(at - second));
}
