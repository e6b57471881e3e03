//! How busy each lock has been lately.

use itertools::Itertools;
use monitor_core::Time;
use monitor_core::history::contention::Contention;
use monitor_core::history::snapshot::Snapshot;
use monitor_core::observation::ids::LockId;
use std::collections::{HashMap, VecDeque};

pub const MAX_PERIODS: usize = 60;
/// The periods that a rate is the mean of.
const RECENT: usize = 5;

#[derive(Default)]
pub struct Trends {
    at: Option<Time>,
    locks: HashMap<LockId, Trend>,
}

#[derive(Default)]
pub struct Trend {
    /// So far. The seconds include the waits that are under way.
    waits: u64,
    seconds: f64,
    /// Empty if there was no wait in any of them.
    periods: VecDeque<Period>,
}

struct Period {
    seconds: f64,
    waits: u64,
    mean_waiters: f64,
}

impl Trends {
    pub fn advance(&mut self, snapshot: &Snapshot, contention: &Contention) {
        let span = self.at.replace(snapshot.seen.at).map(|at| snapshot.age(at).as_secs_f64());
        let mut earlier = std::mem::take(&mut self.locks);
        for id in contention.locks.keys().chain(snapshot.seen.locks.keys()).unique() {
            let (mut trend, figures) =
                (earlier.remove(id).unwrap_or_default(), contention.locks.get(id));
            let ages =
                snapshot.waiters(*id).map(|it| snapshot.waited(it).as_secs_f64()).collect_vec();
            let waits = figures.map_or(0, |it| it.waits.count());
            let ended = figures.map_or(0.0, |it| it.waits.total.as_secs_f64());
            let seconds = ended + ages.iter().sum::<f64>();
            let period = match span.filter(|span| *span > 0.0) {
                None => Period { seconds: 0.0, waits: 0, mean_waiters: ages.len() as f64 },
                Some(span) => {
                    // A newly found wait adds all its past time to one period, so cap the mean.
                    let most = ages.len().max(figures.map_or(0, |it| it.deepest_queue as usize));
                    let mean_waiters = ((seconds - trend.seconds) / span).clamp(0.0, most as f64);
                    Period { seconds: span, waits: waits.saturating_sub(trend.waits), mean_waiters }
                }
            };
            (trend.waits, trend.seconds) = (waits, seconds);
            trend.push(period);
            self.locks.insert(*id, trend);
        }
    }

    pub fn of(&self, lock: &LockId) -> Option<&Trend> {
        self.locks.get(lock)
    }
}

impl Trend {
    pub fn mean_waiters(&self) -> Vec<f64> {
        self.periods.iter().map(|period| period.mean_waiters).collect()
    }

    pub fn waits_per_second(&self) -> f64 {
        let recent = || self.periods.iter().rev().take(RECENT);
        let waits: u64 = recent().map(|period| period.waits).sum();
        if waits == 0 { 0.0 } else { waits as f64 / recent().map(|it| it.seconds).sum::<f64>() }
    }

    fn push(&mut self, period: Period) {
        if self.periods.len() == MAX_PERIODS {
            self.periods.pop_front();
        }
        self.periods.push_back(period);
        if self.periods.iter().all(|it| it.waits == 0 && it.mean_waiters == 0.0) {
            self.periods = VecDeque::new();
        }
    }
}

#[test]
fn an_old_wait_counts_as_one_waiter_in_each_period() {
    use monitor_core::scene::{Scene, lock_id};
    let (mut snapshot, mut trends) = (Snapshot::default(), Trends::default());
    for second in 100..104 {
        let scene = Scene::at(second.into()).asleep(1, 1.0).holds(1, 8).waits(2, 8, 2.0);
        snapshot.advance(if second > 101 { scene.waits(3, 8, 101.5) } else { scene }.0);
        trends.advance(&snapshot, &Contention::default());
    }
    assert_eq!(trends.of(&lock_id(8)).unwrap().mean_waiters(), [1.0, 1.0, 1.5, 2.0]);
}
