//! The life of findings: each opens once, may change kind as evidence grows, and clears.

use crate::Time;
use crate::report::finding::{Finding, Kind, OrderFacts};
use std::collections::BTreeMap;
use std::time::Duration;

/// A finding stays open this long after it was last seen, so that one unclear look cannot make
/// it flap.
const CLEAR_DELAY: Duration = Duration::from_secs(2);
/// How long something that is over at once, such as a crash, counts as open.
const EVENT_DURATION: Duration = Duration::from_secs(30);
/// A new convoy is announced once a look has found its holder at work, or after this many looks.
const MAX_DELAYED_LOOKS: u32 = 8;
pub const MAX_CLEARED: usize = 1000;

#[derive(Debug, Default)]
pub struct Ledger {
    open: Vec<Entry>,
    cleared: Vec<Finding>,
    orders: Vec<Finding>,
    /// The kind under which each open finding was last announced, by its ID.
    announced: BTreeMap<String, Kind>,
    delayed_looks: u32,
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
    Opened(Box<Finding>),
    /// With the finding's ID.
    Cleared(String),
}

impl Ledger {
    /// Takes what the rules found in the snapshot at `now`.
    pub fn update(&mut self, findings: Vec<Finding>, now: Time) {
        let mut earlier = std::mem::take(&mut self.open);
        // Time without looks, as when the monitor was stopped, is no sign that anything cleared.
        let gap = now.saturating_sub(std::mem::replace(&mut self.updated, now));
        earlier.iter_mut().for_each(|entry| entry.last_seen += gap.saturating_sub(CLEAR_DELAY / 2));
        // Those that keep their ID go first, so that no newcomer takes their place.
        let (known, new): (Vec<_>, Vec<_>) =
            findings.into_iter().partition(|it| earlier.iter().any(|old| old.finding.id == it.id));
        for mut finding in known.into_iter().chain(new) {
            let by_id = earlier.iter().position(|old| old.finding.id == finding.id);
            let by_lock = || earlier.iter().position(|old| has_same_root(&old.finding, &finding));
            let before = by_id.or_else(by_lock).map(|index| earlier.remove(index).finding);
            if before.as_ref().is_none_or(|before| before.kind != finding.kind) {
                finding.id = before.map_or(finding.id, |before| before.id);
            } else if let Some(before) = before {
                finding = continuation(before, finding);
            }
            self.cleared.retain(|old| old.id != finding.id);
            self.open.push(Entry { finding, last_seen: now });
        }
        let present = self.open.len();
        for entry in earlier {
            let absorbed =
                self.open[..present].iter().any(|it| has_same_root(&it.finding, &entry.finding));
            if !absorbed && now.saturating_sub(entry.last_seen) < CLEAR_DELAY {
                self.open.push(entry);
                continue;
            }

            if !absorbed {
                self.remember(entry.finding);
            }
        }
    }

    pub fn add_event(&mut self, finding: Finding, now: Time) {
        self.open.push(Entry { finding: finding.clone(), last_seen: now + EVENT_DURATION });
    }

    /// Takes every lock order that the living processes have shown.
    pub fn update_orders(&mut self, findings: Vec<Finding>) {
        let earlier = std::mem::replace(&mut self.orders, findings);
        let lacks = |all: &[Finding], one: &Finding| all.iter().all(|it| it.id != one.id);
        for gone in earlier {
            // An order is not over merely because another thread now shows it.
            if lacks(&self.orders, &gone) && self.orders.iter().all(|it| it.pid != gone.pid) {
                self.remember(gone);
            }
        }
    }

    /// What has opened, changed kind or cleared since the last call. It is called once a look.
    pub fn take_changes(&mut self) -> Vec<Change> {
        let lacks_section = |it: &Finding| {
            it.kind == Kind::Convoy
                && it.slow_section.is_none()
                && !self.announced.contains_key(&it.id)
        };
        let delayed_looks =
            if self.open_findings().any(lacks_section) { self.delayed_looks + 1 } else { 0 };
        let due = || {
            self.open_findings()
                .filter(|it| delayed_looks > MAX_DELAYED_LOOKS || !lacks_section(it))
        };
        let announced = BTreeMap::from_iter(due().map(|it| (it.id.clone(), it.kind)));
        let opened = ranked(due().filter(|it| self.announced.get(&it.id) != announced.get(&it.id)));
        let cleared = self.announced.keys().filter(|id| !announced.contains_key(*id));
        let opened = opened.into_iter().map(|finding| Change::Opened(finding.into()));
        let changes = opened.chain(cleared.cloned().map(Change::Cleared)).collect();
        (self.announced, self.delayed_looks) = (announced, delayed_looks);
        changes
    }

    /// The worst first.
    pub fn open(&self) -> Vec<Finding> {
        ranked(self.open_findings())
    }

    /// Each finding so far, once, in its last kind.
    pub fn all(&self) -> Vec<Finding> {
        let all = self.open_and_cleared().chain(&self.orders);
        ranked(all.filter(|it| it.kind != Kind::LockOrder || !self.became_deadlock(it)))
    }

    /// For a watch that never ends. A living process's deadlock still accounts for its lock order.
    pub fn forget_cleared(&mut self, is_alive: impl Fn(u32) -> bool) {
        self.cleared.retain(|it| it.kind == Kind::Deadlock && is_alive(it.pid));
        self.dropped = 0;
    }

    fn open_findings(&self) -> impl Iterator<Item = &Finding> {
        self.open.iter().map(|entry| &entry.finding).chain(self.warnings())
    }

    fn remember(&mut self, cleared: Finding) {
        if self.cleared.len() < MAX_CLEARED {
            self.cleared.push(cleared);
        } else {
            self.dropped += 1;
        }
    }

    fn open_and_cleared(&self) -> impl Iterator<Item = &Finding> {
        self.open.iter().map(|entry| &entry.finding).chain(&self.cleared)
    }

    fn warnings(&self) -> impl Iterator<Item = &Finding> {
        self.orders.iter().filter(|order| !self.became_deadlock(order))
    }

    /// Whether a deadlock is this inversion: on the same locks, or on other locks of their
    /// class at the same places in the code.
    fn became_deadlock(&self, order: &Finding) -> bool {
        self.open_and_cleared().filter(|it| it.kind == Kind::Deadlock).any(|deadlock| {
            let is_stuck_at = |taken: &OrderFacts| {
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
        Kind::Convoy => convoy_continuation(before, now),
        _ => Finding { id: before.id, ..now },
    }
}

/// A convoy is described by its longest queue so far, and its slow section by the most looks.
fn convoy_continuation(before: Finding, now: Finding) -> Finding {
    if now.victims.len() >= before.victims.len() {
        return Finding { id: before.id, ..now };
    }
    let mut longest = before;
    longest.blocked_seconds = longest.blocked_seconds.max(now.blocked_seconds);
    let looks = |finding: &Finding| finding.slow_section.as_ref().map(|section| section.looks);
    if looks(&now) > looks(&longest) {
        longest.slow_section = now.slow_section;
    }
    longest
}

/// A stall has no lock, until threads queue behind the one that is stuck.
fn has_same_root(one: &Finding, other: &Finding) -> bool {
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
