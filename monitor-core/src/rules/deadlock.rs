//! Threads that wait for one another.

use super::common;
use crate::graph::blocked_groups::BlockedGroup;
use crate::history::snapshot::Snapshot;
use crate::report::finding::{Finding, Kind};
use crate::report::verdict::Verdict;

pub fn explain(snapshot: &Snapshot, group: &BlockedGroup) -> Finding {
    common::gather(snapshot, group, Kind::Deadlock, Verdict::Deadlock { roots: group.roots.len() })
}
