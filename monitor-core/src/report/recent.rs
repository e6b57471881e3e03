//! The last minute of each lock.

use super::contention::Ranking;
use super::finding::HoldFacts;
use super::{contention, evidence};
use crate::Time;
use crate::form::{Form, Typed};
use crate::history::contention::Contention;
use crate::history::snapshot::Snapshot;
use crate::observation::events::{LockCounters, Site, Weight};
use crate::observation::ids::{LockId, ThreadId};
use crate::observation::lock::Label;
use crate::observation::lock_name::LockName;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

const SPAN: Duration = Duration::from_secs(60);
/// Of each kind of entry that one look adds.
const MAX_ENTRIES: usize = 256;
const MAX_MOMENTS: usize = 2000;

#[derive(Default)]
pub struct Recent(VecDeque<Slice>);

struct Slice {
    at: Time,
    figures: Vec<LockCounters>,
    samples: Vec<(Site, Weight)>,
    queues: Vec<Queue>,
}

/// One process's threads that wait for one lock.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Queue<F: Form = Typed> {
    pub pid: u32,
    pub lock: Label<F>,
    pub holders: Vec<ThreadId>,
    /// How each holds it, and how that is known. Kept for the latest look only.
    #[serde(default)]
    pub holds: Vec<(ThreadId, HoldFacts<F>)>,
    pub waiters: usize,
    pub oldest_wait: Duration,
    pub oldest_hold: Duration,
}

/// One lock during one second.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Moment<F: Form = Typed> {
    pub seconds_before: u64,
    pub pid: u32,
    pub lock: F::Phrase<LockName>,
    #[serde(default)]
    pub lock_id: F::Id<LockId>,
    /// The waits and holds that ended in this second.
    pub waits: u64,
    pub wait_seconds: f64,
    pub holds: u64,
    pub hold_seconds: f64,
    /// The most that a look found.
    pub waiters: usize,
    pub oldest_wait_seconds: f64,
}

impl Recent {
    pub fn push(&mut self, snapshot: &Snapshot) {
        let at = snapshot.seen.at;
        self.0.retain(|slice| at.saturating_sub(slice.at) <= SPAN);
        let earlier = self.0.back_mut().into_iter().flat_map(|slice| &mut slice.queues);
        earlier.for_each(|queue| queue.holds = Vec::new());
        let figures = snapshot
            .seen
            .events
            .counters
            .iter()
            .k_largest_by_key(MAX_ENTRIES, |it| it.waits.total + it.holds.total);
        let samples =
            snapshot.seen.events.samples.iter().k_largest_by_key(MAX_ENTRIES, |it| it.1.time);
        let queues = queues(snapshot).k_largest_by_key(MAX_ENTRIES, |it| it.oldest_wait).collect();
        let (figures, samples) = (figures.cloned().collect(), samples.cloned().collect());
        self.0.push_back(Slice { at, figures, samples, queues });
    }

    /// At the latest look.
    pub fn queues(&self) -> &[Queue] {
        self.0.back().map_or(&[], |slice| &slice.queues)
    }

    /// `includes` picks processes and times. None if they had no contention.
    pub fn ranking(&self, includes: impl Fn(u32, Time) -> bool) -> Option<Ranking> {
        let mut all = Contention::default();
        for slice in &self.0 {
            for figures in slice.figures.iter().filter(|it| includes(it.pid, slice.at)) {
                all.add_counters(figures);
            }
            for (site, weight) in &slice.samples {
                // A sample of a shared lock does not say which process it came from.
                if matches!(site.lock, LockId::Private { pid, .. } if includes(pid, slice.at)) {
                    all.add_sample(site.clone(), *weight);
                }
            }
        }
        let span = self.0.back()?.at.saturating_sub(self.0.front()?.at);
        (!all.locks.is_empty()).then(|| contention::rank(&all, span, Duration::ZERO))
    }

    /// The oldest first.
    pub fn moments(&self, includes: impl Fn(u32, Time) -> bool) -> Vec<Moment> {
        let now = self.0.back().map_or(Time::ZERO, |slice| slice.at);
        let mut moments = BTreeMap::<_, Moment>::new();
        for slice in &self.0 {
            let before = now.saturating_sub(slice.at).as_secs();
            for it in slice.figures.iter().filter(|it| includes(it.pid, slice.at)) {
                let moment =
                    moments.entry((before, it.pid, it.label.id, &it.label.name)).or_default();
                moment.waits += it.waits.count();
                moment.wait_seconds += it.waits.total.as_secs_f64();
                moment.holds += it.holds.count();
                moment.hold_seconds += it.holds.total.as_secs_f64();
            }
            for it in slice.queues.iter().filter(|it| includes(it.pid, slice.at)) {
                let moment =
                    moments.entry((before, it.pid, it.lock.id, &it.lock.name)).or_default();
                moment.waiters = moment.waiters.max(it.waiters);
                moment.oldest_wait_seconds =
                    moment.oldest_wait_seconds.max(it.oldest_wait.as_secs_f64());
            }
        }
        let moments = moments.into_iter().map(|((seconds_before, pid, lock_id, lock), moment)| {
            Moment { seconds_before, pid, lock: lock.clone(), lock_id, ..moment }
        });
        let weight = |it: &Moment| it.wait_seconds + it.oldest_wait_seconds;
        let longest = moments.k_largest_by(MAX_MOMENTS, |a, b| weight(a).total_cmp(&weight(b)));
        longest.sorted_by_key(|moment| Reverse(moment.seconds_before)).collect()
    }
}

fn queues(snapshot: &Snapshot) -> impl Iterator<Item = Queue> {
    snapshot.seen.locks.iter().flat_map(move |(id, lock)| {
        let by_process = snapshot.waiters(*id).into_group_map_by(|thread| thread.pid);
        let holds = lock.holders.iter().map(|holder| snapshot.held(*id, holder));
        let oldest_hold = holds.max().unwrap_or_default();
        by_process.into_iter().map(move |(pid, waiters)| Queue {
            pid,
            lock: lock.label.clone(),
            holders: lock.holders.iter().map(|holder| holder.thread).collect(),
            holds: (lock.holders.iter())
                .map(|holder| (holder.thread, evidence::hold(snapshot, *id, &lock.label, holder)))
                .collect(),
            waiters: waiters.len(),
            oldest_wait: waiters.iter().map(|it| snapshot.waited(*it)).max().unwrap_or_default(),
            oldest_hold,
        })
    })
}

#[test]
fn only_the_last_minute_of_the_chosen_process_is_kept() {
    use crate::scene::{PID, Scene};
    let (mut recent, mut snapshot) = (Recent::default(), Snapshot::default());
    for second in 1..=100 {
        snapshot.advance(Scene::at(second.into()).asleep(1, 0.5).holds(1, 8).waits(2, 8, 1.0).0);
        recent.push(&snapshot);
    }
    let moments = recent.moments(|pid, _| pid == PID);
    assert_eq!((moments.len(), moments[0].seconds_before), (61, 60));
    assert_eq!((moments[60].waiters, moments[60].oldest_wait_seconds), (1, 99.0));
    assert!(recent.moments(|pid, _| pid != PID).is_empty());
}
