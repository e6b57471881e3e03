//! How long each lock was waited for in each step of a recording, in bounded memory.

use crate::observation::ids::LockId;
use std::collections::BTreeMap;
use std::time::Duration;

const STEPS: usize = 120;
const FIRST_STEP: Duration = Duration::from_millis(200);
const MAX_LOCKS: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Timeline {
    /// How often the step has doubled to cover the recording.
    doublings: u32,
    locks: BTreeMap<LockId, Series>,
}

#[derive(Clone, Debug, Default)]
struct Series {
    total: Duration,
    seconds: Vec<f64>,
}

impl Timeline {
    pub fn step(&self) -> Duration {
        FIRST_STEP.saturating_mul(2u32.saturating_pow(self.doublings))
    }

    /// Spreads `waited` evenly over the `span` before `end`, which counts from the recording's start.
    pub fn add(&mut self, lock: LockId, waited: Duration, span: Duration, end: Duration) {
        self.extend_to(end);
        let is_covered = end.div_duration_f64(self.step()) < STEPS as f64;
        if !is_covered || waited.is_zero() || span.is_zero() || !self.make_room(lock, waited) {
            return;
        }
        let (to, width) = (end.div_duration_f64(self.step()), span.div_duration_f64(self.step()));
        let (from, series) = ((to - width).max(0.0), self.locks.entry(lock).or_default());
        series.total = series.total.saturating_add(waited);
        series.seconds.resize(series.seconds.len().max(to as usize + 1), 0.0);
        for at in from as usize..=to as usize {
            let overlap = to.min(at as f64 + 1.0) - from.max(at as f64);
            series.seconds[at] += waited.as_secs_f64() * overlap / width;
        }
    }

    /// The seconds waited in each step of a recording of this length, to the microsecond.
    pub fn of(&self, lock: LockId, recorded: Duration) -> Vec<f64> {
        let Some(series) = self.locks.get(&lock) else { return Vec::new() };
        let steps = (recorded.div_duration_f64(self.step()).ceil() as usize)
            .clamp(series.seconds.len(), STEPS);
        let all = series.seconds.iter().chain(std::iter::repeat(&0.0)).take(steps);
        all.map(|seconds| (seconds * 1e6).round() / 1e6).collect()
    }

    /// Widens the step until the recording fits.
    pub fn extend_to(&mut self, end: Duration) {
        while end.div_duration_f64(self.step()) >= STEPS as f64 && self.doublings < u32::BITS {
            self.doublings += 1;
            for series in self.locks.values_mut() {
                series.seconds = series.seconds.chunks(2).map(|pair| pair.iter().sum()).collect();
            }
        }
    }

    fn make_room(&mut self, lock: LockId, waited: Duration) -> bool {
        if self.locks.len() < MAX_LOCKS || self.locks.contains_key(&lock) {
            return true;
        }
        let least =
            self.locks.iter().min_by_key(|(_, it)| it.total).filter(|(_, it)| it.total < waited);
        least.map(|(lock, _)| *lock).and_then(|lock| self.locks.remove(&lock)).is_some()
    }
}

#[test]
fn a_wait_is_spread_over_its_time_and_survives_wider_steps() {
    let (lock, seconds) = (LockId::Private { pid: 1, address: 8 }, Duration::from_secs);
    let mut timeline = Timeline::default();
    timeline.add(lock, seconds(2), seconds(1), seconds(2));
    assert_eq!(timeline.of(lock, seconds(2))[4..10], [0.0, 0.4, 0.4, 0.4, 0.4, 0.4]);
    timeline.extend_to(seconds(90));
    let steps = timeline.of(lock, seconds(90));
    assert_eq!((timeline.step().as_millis(), steps.len()), (800, 113));
    assert_eq!(steps[..4], [0.0, 1.2, 0.8, 0.0]);
}
