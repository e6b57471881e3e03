//! A recording's figures, ranked.

use crate::form::{Form, Typed};
use crate::history::contention::Contention;
use crate::observation::events::{LockCounters, Role, Weight};
use crate::observation::ids::LockId;
use crate::observation::lock::Label;
use crate::observation::lock_name::LockName;
use crate::observation::stack::Stack;
use crate::observation::thread::Work;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

/// Rows kept in each table.
pub const MAX_ROWS: usize = 1000;
pub const MAX_TIMELINES: usize = 8;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Ranking<F: Form = Typed> {
    pub recorded_seconds: f64,
    /// An estimate of the target's time that the uprobes took.
    #[serde(rename = "uprobe_cost_seconds")]
    pub uprobe_seconds: f64,
    /// Of each lock's `wait_timeline`.
    #[serde(default)]
    pub timeline_step_seconds: f64,
    /// Unless `estimated`, exact for the waits and holds that ended during the recording.
    pub locks: Vec<LockRow<F>>,
    /// Releasers, each charged with the time that others waited during its hold.
    pub blame: Vec<SiteRow<F>>,
    pub waiters: Vec<SiteRow<F>>,
    /// Acquisitions, each charged with the length of its hold.
    pub holds: Vec<SiteRow<F>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct LockRow<F: Form = Typed> {
    #[serde(flatten)]
    pub label: Label<F>,
    pub pid: u32,
    pub waits: u64,
    pub wait_seconds: f64,
    /// The figures on waits were scaled up from samples. Python's locks have only `wait_seconds`.
    #[serde(default)]
    pub estimated: bool,
    /// How much of that was by threads with no request in hand, estimated from the samples.
    #[serde(default)]
    pub housekeeping_share: f64,
    #[serde(rename = "wait_p50_seconds")]
    pub p50_seconds: f64,
    #[serde(rename = "wait_p99_seconds")]
    pub p99_seconds: f64,
    #[serde(rename = "wait_max_seconds")]
    pub max_seconds: f64,
    pub max_queue: u32,
    /// The owner when the latest wait began.
    pub last_owner: Option<u32>,
    pub holds: u64,
    pub hold_seconds: f64,
    pub hold_p50_seconds: f64,
    pub hold_p99_seconds: f64,
    pub hold_max_seconds: f64,
    /// The waits of at least so many microseconds, and less than twice that.
    #[serde(default)]
    pub wait_histogram: Vec<(u64, u64)>,
    /// The seconds waited in each step of the recording. Only for the worst locks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub wait_timeline: Vec<f64>,
}

/// Estimated from `samples` sampled stacks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct SiteRow<F: Form = Typed> {
    pub lock: F::Phrase<LockName>,
    #[serde(default)]
    pub lock_id: F::Id<LockId>,
    #[serde(default)]
    pub address: Option<u64>,
    #[serde(flatten)]
    pub work: Work<F>,
    pub seconds: f64,
    /// Of the whole table.
    pub share: f64,
    pub events: u64,
    pub samples: u64,
    pub stack: Arc<Stack>,
}

impl<F: Form> Ranking<F> {
    /// Adds the ranking of other processes over the same time.
    pub fn extend(&mut self, more: Self) {
        self.recorded_seconds = self.recorded_seconds.max(more.recorded_seconds);
        self.locks.extend(more.locks);
        self.locks.sort_by(|one, other| other.wait_seconds.total_cmp(&one.wait_seconds));
        let tables = [&mut self.blame, &mut self.waiters, &mut self.holds];
        for (rows, more) in tables.into_iter().zip([more.blame, more.waiters, more.holds]) {
            rows.extend(more);
            rows.sort_by(|one, other| other.seconds.total_cmp(&one.seconds));
            let total = rows.iter().map(|row| row.seconds).sum::<f64>().max(f64::MIN_POSITIVE);
            rows.iter_mut().for_each(|row| row.share = row.seconds / total);
        }
    }

    /// How many threads were waiting for a lock, on average, apart from housekeeping.
    pub fn mean_waiters(&self) -> f64 {
        let waited: f64 = self.locks.iter().map(LockRow::delay_seconds).sum();
        if self.recorded_seconds > 0.0 { waited / self.recorded_seconds } else { 0.0 }
    }
}

impl<F: Form> LockRow<F> {
    /// The waiting that was no housekeeping.
    pub fn delay_seconds(&self) -> f64 {
        self.wait_seconds * (1.0 - self.housekeeping_share)
    }
}

pub fn rank(contention: &Contention, recorded: Duration, uprobe_cost: Duration) -> Ranking {
    Ranking {
        timeline_step_seconds: contention.timeline.step().as_secs_f64(),
        recorded_seconds: recorded.as_secs_f64(),
        uprobe_seconds: uprobe_cost.as_secs_f64(),
        locks: lock_rows(contention),
        blame: site_rows(contention, Role::Releaser),
        waiters: site_rows(contention, Role::Waiter),
        holds: site_rows(contention, Role::Holder),
    }
}

pub fn lock_rows(contention: &Contention) -> Vec<LockRow> {
    let used = contention
        .locks
        .values()
        .filter(|it| it.waits.count() + it.holds.count() > 0 || !it.waits.total.is_zero());
    let ranked = used.sorted_by_key(|it| (Reverse((it.waits.total, it.holds.total)), it.lock));
    let waiters = contention.sites.iter().filter(|(site, _)| site.role == Role::Waiter);
    let waited = waiters.map(|(site, weight)| ((site.lock, site.work.housekeeping), weight.time));
    let waited = waited.into_grouping_map().sum();
    let row = |figures: &LockCounters| {
        let [other, own] =
            [false, true].map(|it| waited.get(&(figures.lock, it)).copied().unwrap_or_default());
        let housekeeping_share =
            if own.is_zero() { 0.0 } else { own.div_duration_f64(own + other) };
        LockRow { housekeeping_share, ..lock_row(figures) }
    };
    ranked.take(MAX_ROWS).map(row).collect()
}

pub fn lock_row(figures: &LockCounters) -> LockRow {
    let LockCounters { waits, holds, .. } = figures;
    LockRow {
        label: figures.label.clone(),
        pid: figures.pid,
        waits: waits.count(),
        wait_seconds: waits.total.as_secs_f64(),
        estimated: figures.estimated,
        housekeeping_share: 0.0,
        p50_seconds: waits.quantile(0.5).as_secs_f64(),
        p99_seconds: waits.quantile(0.99).as_secs_f64(),
        max_seconds: waits.longest.as_secs_f64(),
        max_queue: figures.deepest_queue,
        last_owner: figures.last_owner,
        holds: holds.count(),
        hold_seconds: holds.total.as_secs_f64(),
        hold_p50_seconds: holds.quantile(0.5).as_secs_f64(),
        hold_p99_seconds: holds.quantile(0.99).as_secs_f64(),
        hold_max_seconds: holds.longest.as_secs_f64(),
        wait_histogram: waits.octaves(),
        wait_timeline: Vec::new(),
    }
}

fn site_rows(contention: &Contention, role: Role) -> Vec<SiteRow> {
    let sites = || contention.sites.iter().filter(|(site, _)| site.role == role);
    let total: Duration = sites().map(|(_, weight)| weight.time).sum();
    let ranked = sites().sorted_by_key(|(_, weight)| Reverse(weight.time));
    let rows = ranked.filter_map(|(site, &Weight { time, events, samples })| {
        let label = &contention.locks.get(&site.lock)?.label;
        Some(SiteRow {
            lock: label.name.clone(),
            lock_id: label.id,
            address: label.address,
            work: site.work.clone(),
            seconds: time.as_secs_f64(),
            share: time.div_duration_f64(total),
            events: events.round() as u64,
            samples,
            stack: site.stack.clone(),
        })
    });
    rows.take(MAX_ROWS).collect()
}
