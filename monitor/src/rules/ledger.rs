//! The life of findings: each opens once, may change kind as evidence grows, and clears.

use super::convoy;
use super::finding::{Finding, Kind};
use crate::model::Time;
use std::time::Duration;

/// A finding stays open this long after it was last seen, so that one unclear look cannot make
/// it flap.
const LINGER: Duration = Duration::from_secs(2);
/// How long something that is over at once, such as a crash, counts as open.
const EVENT_LIFE: Duration = Duration::from_secs(30);
pub const MOST_CLEARED: usize = 1000;

#[derive(Debug, Default)]
pub struct Ledger {
    open: Vec<Entry>,
    cleared: Vec<Finding>,
    orders: Vec<Finding>,
    updated: Time,
    /// Findings that cleared when there was no room to remember them.
    pub dropped: u64,
}

#[derive(Debug)]
struct Entry {
    finding: Finding,
    last_seen: Time,
}

#[derive(Debug)]
pub enum Change {
    /// Also when it changes kind.
    Opened(Finding),
    Cleared(Finding),
}

impl Ledger {
    /// Takes what the rules found in the snapshot at `now`.
    pub fn update(&mut self, findings: Vec<Finding>, now: Time) -> Vec<Change> {
        let mut changes = Vec::new();
        let mut earlier = std::mem::take(&mut self.open);
        // Time without looks, as when the monitor was stopped, is no sign that anything cleared.
        let gap = now.saturating_sub(std::mem::replace(&mut self.updated, now));
        earlier.iter_mut().for_each(|entry| entry.last_seen += gap.saturating_sub(LINGER / 2));
        // Those that keep their ID go first, so that no newcomer takes their place.
        let (known, new): (Vec<_>, Vec<_>) =
            findings.into_iter().partition(|it| earlier.iter().any(|old| old.finding.id == it.id));
        for mut finding in known.into_iter().chain(new) {
            let by_id = earlier.iter().position(|old| old.finding.id == finding.id);
            let by_lock = || earlier.iter().position(|old| is_same_trouble(&old.finding, &finding));
            let before = by_id.or_else(by_lock).map(|index| earlier.remove(index).finding);
            if before.as_ref().is_none_or(|before| before.kind != finding.kind) {
                finding.id = before.map_or(finding.id, |before| before.id);
                changes.push(Change::Opened(finding.clone()));
            } else if let Some(before) = before {
                finding = continuation(before, finding);
            }
            self.cleared.retain(|old| old.id != finding.id);
            self.open.push(Entry { finding, last_seen: now });
        }
        let present = self.open.len();
        for entry in earlier {
            let absorbed =
                self.open[..present].iter().any(|it| is_same_trouble(&it.finding, &entry.finding));
            if !absorbed && now.saturating_sub(entry.last_seen) < LINGER {
                self.open.push(entry);
                continue;
            }
            changes.push(Change::Cleared(entry.finding.clone()));
            if !absorbed {
                self.remember(entry.finding);
            }
        }
        changes
    }

    pub fn add_event(&mut self, finding: Finding, now: Time) -> Change {
        self.open.push(Entry { finding: finding.clone(), last_seen: now + EVENT_LIFE });
        Change::Opened(finding)
    }

    /// Takes every lock order that the living processes have shown.
    pub fn update_orders(&mut self, findings: Vec<Finding>) -> Vec<Change> {
        let earlier = std::mem::replace(&mut self.orders, findings);
        let lacks = |all: &[Finding], one: &Finding| all.iter().all(|it| it.id != one.id);
        let opened = self.warnings().filter(|it| lacks(&earlier, it)).cloned().map(Change::Opened);
        let mut changes: Vec<Change> = opened.collect();
        for gone in earlier {
            // An order that merely has a new witness is not over.
            if lacks(&self.orders, &gone) && self.orders.iter().all(|it| it.pid != gone.pid) {
                changes.push(Change::Cleared(gone.clone()));
                self.remember(gone);
            }
        }
        changes
    }

    /// The worst first.
    pub fn open(&self) -> Vec<Finding> {
        ranked(self.open.iter().map(|entry| &entry.finding).chain(self.warnings()))
    }

    /// Each finding so far, once, in its last kind.
    pub fn all(&self) -> Vec<Finding> {
        let all = self.lasting().chain(&self.orders);
        ranked(all.filter(|it| it.kind != Kind::LockOrder || !self.came_true(it)))
    }

    /// For a watch that never ends. A living process's deadlock still accounts for its lock order.
    pub fn forget_cleared(&mut self, is_alive: impl Fn(u32) -> bool) {
        self.cleared.retain(|it| it.kind == Kind::Deadlock && is_alive(it.pid));
        self.dropped = 0;
    }

    fn remember(&mut self, cleared: Finding) {
        if self.cleared.len() < MOST_CLEARED {
            self.cleared.push(cleared);
        } else {
            self.dropped += 1;
        }
    }

    fn lasting(&self) -> impl Iterator<Item = &Finding> {
        self.open.iter().map(|entry| &entry.finding).chain(&self.cleared)
    }

    fn warnings(&self) -> impl Iterator<Item = &Finding> {
        self.orders.iter().filter(|order| !self.came_true(order))
    }

    /// Whether a deadlock is this inversion: on the same locks, or on other locks of their
    /// class at the same places in the code.
    fn came_true(&self, order: &Finding) -> bool {
        self.lasting().filter(|it| it.kind == Kind::Deadlock).any(|deadlock| {
            let is_stuck_at = |taken: &super::finding::OrderFacts| {
                let mut stacks = deadlock.culprits.iter().filter_map(|it| it.stack.as_ref());
                stacks.any(|stack| stack.site() == taken.second_taken_at.site())
            };
            order.lock_ids.iter().all(|lock| deadlock.lock_ids.contains(lock))
                || share_a_lock(order, deadlock) && order.orders.iter().all(is_stuck_at)
        })
    }
}

fn continuation(before: Finding, now: Finding) -> Finding {
    match now.kind {
        Kind::Convoy => convoy::continuation(before, now),
        _ => Finding { id: before.id, ..now },
    }
}

/// A stall has no lock, until threads queue behind the one that is stuck.
fn is_same_trouble(one: &Finding, other: &Finding) -> bool {
    let kinds = [one.kind, other.kind];
    let share_a_culprit =
        || one.culprits.iter().any(|it| other.culprits.iter().any(|too| too.id == it.id));
    // A daemon's queue of requests shows now at a lock, and now only at its port.
    let is_one_queue = kinds == [Kind::Convoy; 2]
        && one.pid == other.pid
        && (one.lock_ids.is_empty() || other.lock_ids.is_empty());
    share_a_lock(one, other)
        || is_one_queue
        || kinds.contains(&Kind::Stalled) && kinds.contains(&Kind::LongHold) && share_a_culprit()
}

fn share_a_lock(one: &Finding, other: &Finding) -> bool {
    one.lock_ids.iter().any(|lock| other.lock_ids.contains(lock))
}

fn ranked<'a>(findings: impl Iterator<Item = &'a Finding>) -> Vec<Finding> {
    let mut findings: Vec<Finding> = findings.cloned().collect();
    findings.sort_by_key(Finding::rank);
    findings
}
