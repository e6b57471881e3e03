//! The totals behind `/metrics`. A scrape reads only these and the groups' views.

mod families;
pub mod labels;
mod own;
pub mod ranks;
pub mod scrape;

use super::discovery::Claims;
use super::role::{Audience, OVERFLOW};
use crate::daemon::notice::Notice;
use monitor_core::observation::distribution::Distribution;
use monitor_core::observation::events::{LockCounters, ProbeTotals};
use monitor_core::report::finding::Kind;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// For each label of each target. The rest are added up under `OVERFLOW`.
const MAX_VALUES: usize = 40;
/// How long a departed target's series stay, so that alerts see its crash and its restart.
const RETENTION: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Default)]
pub struct Metrics {
    targets: BTreeMap<String, Target>,
    costs: ProbeTotals,
    looking: Duration,
    pub reload_failed: bool,
    pub deliveries: u64,
    pub failed_deliveries: u64,
    pub refused_requests: u64,
    pub jobs: JobCounts,
}

#[derive(Clone, Copy, Default)]
pub struct JobCounts {
    pub gathers: u64,
    pub failed_gathers: u64,
    pub deliveries: u64,
    pub failed_deliveries: u64,
}

#[derive(Clone, Default)]
struct Target {
    last_seen: Option<Instant>,
    restarts: u64,
    opened: BTreeMap<(Kind, Audience), u64>,
    /// The latest finding of each kind that was for the administrator.
    latest: BTreeMap<Kind, Notice>,
    waits: BTreeMap<String, Distribution>,
    holds: BTreeMap<String, Distribution>,
    blame: BTreeMap<String, Duration>,
}

impl Metrics {
    pub fn add_targets(&mut self, claims: &Claims, restarted: &[String]) {
        claims.values().for_each(|claim| _ = self.target(&claim.target));
        restarted.iter().for_each(|name| self.target(name).restarts += 1);
        self.expire(Instant::now());
    }

    pub fn add_counters(&mut self, target: &str, lock: String, figures: &LockCounters) {
        let target = self.target(target);
        for (series, more) in
            [(&mut target.waits, &figures.waits), (&mut target.holds, &figures.holds)]
        {
            // Sampling finds the time of a long wait before its end.
            if more.count() > 0 || !more.total.is_zero() {
                capped(series, lock.clone()).merge(more);
            }
        }
    }

    pub fn add_blame(&mut self, target: &str, activity: String, time: Duration) {
        *capped(&mut self.target(target).blame, activity) += time;
    }

    pub fn count_opened(&mut self, notice: &Notice) {
        let target = self.target(&notice.role.target);
        *target.opened.entry((notice.kind, notice.role.audience)).or_default() += 1;
        if notice.role.audience == Audience::Admin {
            target.latest.insert(notice.kind, notice.clone());
        }
    }

    pub fn add_costs(&mut self, before: &ProbeTotals, now: &ProbeTotals, looking: Duration) {
        self.looking += looking;
        self.costs.uprobes.cost += now.uprobes.cost.saturating_sub(before.uprobes.cost);
        self.costs.uprobes.detached += now.uprobes.detached.saturating_sub(before.uprobes.detached);
        self.costs.waits.cost += now.waits.cost.saturating_sub(before.waits.cost);
        self.costs.waits.detached += now.waits.detached.saturating_sub(before.waits.detached);
        self.costs.lost_events += now.lost_events.saturating_sub(before.lost_events);
        self.costs.lost_waits += now.lost_waits.saturating_sub(before.lost_waits);
        self.costs.lost_holds += now.lost_holds.saturating_sub(before.lost_holds);
    }

    /// Also keeps its series from expiring.
    fn target(&mut self, name: &str) -> &mut Target {
        let target = self.targets.entry(name.into()).or_default();
        target.last_seen = Some(Instant::now());
        target
    }

    fn expire(&mut self, now: Instant) {
        self.targets.retain(|_, it| it.last_seen.is_some_and(|at| now - at < RETENTION));
    }
}

fn capped<T: Default>(series: &mut BTreeMap<String, T>, value: String) -> &mut T {
    let fits = series.len() < MAX_VALUES || series.contains_key(&value);
    series.entry(if fits { value } else { OVERFLOW.into() }).or_default()
}

#[test]
fn values_are_capped_without_loss_and_departed_targets_expire() {
    let mut metrics = Metrics::default();
    (0..100).for_each(|it| metrics.add_blame("slurmd", it.to_string(), Duration::from_secs(1)));
    metrics.expire(Instant::now() + RETENTION / 2);
    let blame = &metrics.targets["slurmd"].blame;
    assert_eq!((blame.len(), blame[OVERFLOW].as_secs()), (MAX_VALUES + 1, 60));
    metrics.expire(Instant::now() + RETENTION);
    assert!(metrics.targets.is_empty());
}

#[test]
fn the_sampled_time_of_a_wait_counts_before_the_wait_does() {
    use monitor_core::observation::ids::LockId;
    let (mut metrics, total) = (Metrics::default(), Duration::from_secs(2));
    let figures = LockCounters {
        lock: LockId::Private { pid: 1, address: 8 },
        pid: 1,
        label: Default::default(),
        waits: Distribution { total, ..Distribution::default() },
        estimated: true,
        holds: Distribution::default(),
        deepest_queue: 1,
        last_owner: None,
    };
    metrics.add_counters("slurmd", "lock".into(), &figures);
    let target = &metrics.targets["slurmd"];
    assert_eq!((target.waits["lock"].total, target.holds.len()), (total, 0));
}
