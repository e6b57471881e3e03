//! A waiter that is passed over while the lock changes hands.

use super::common;
use crate::graph::blocked_groups::BlockedGroup;
use crate::history::snapshot::Snapshot;
use crate::report::finding::{Finding, Kind};
use crate::report::verdict::Verdict;

pub fn explain(snapshot: &Snapshot, group: &BlockedGroup) -> Finding {
    let by_readers = group.roots.iter().any(|id| snapshot.seen.locks[id].held_for_reading);
    common::gather(
        snapshot,
        group,
        Kind::Starvation,
        Verdict::Starvation { roots: group.roots.len(), by_readers },
    )
}
