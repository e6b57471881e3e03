//! Running totals: how long each lock was waited for and held, and which code is behind that.

use super::timeline::Timeline;
use crate::observation::events::{LockCounters, Site, Weight};
use crate::observation::ids::LockId;
use indexmap::IndexMap;
use std::collections::BTreeMap;

pub const MAX_LOCKS: usize = 20_000;
pub const MAX_SITES: usize = 20_000;

#[derive(Clone, Debug, Default)]
pub struct Contention {
    pub locks: BTreeMap<LockId, LockCounters>,
    /// In the order first seen, so that equal weights rank the same in a replay.
    pub sites: IndexMap<Site, Weight>,
    pub timeline: Timeline,
    /// Counters and samples that did not fit.
    pub dropped: u64,
}

impl Contention {
    pub fn add_counters(&mut self, more: &LockCounters) {
        if let Some(figures) = self.locks.get_mut(&more.lock) {
            figures.waits.merge(&more.waits);
            figures.estimated |= more.estimated;
            figures.holds.merge(&more.holds);
            figures.deepest_queue = figures.deepest_queue.max(more.deepest_queue);
            figures.last_owner = more.last_owner.or(figures.last_owner);
            return;
        }
        if self.locks.len() >= MAX_LOCKS {
            self.drop_least_contended();
        }
        self.locks.insert(more.lock, more.clone());
    }

    pub fn add_sample(&mut self, site: Site, more: Weight) {
        if self.sites.len() >= MAX_SITES && !self.sites.contains_key(&site) {
            self.dropped += 1;
            return;
        }
        *self.sites.entry(site).or_default() += more;
    }

    /// Drops the half of the locks with the least waiting, which no ranking would show.
    fn drop_least_contended(&mut self) {
        let mut locks: Vec<_> = std::mem::take(&mut self.locks).into_iter().collect();
        locks.sort_by_key(|(_, it)| std::cmp::Reverse((it.waits.total, it.holds.total)));
        self.dropped += locks.drain(MAX_LOCKS / 2..).count() as u64;
        self.locks.extend(locks);
    }
}
