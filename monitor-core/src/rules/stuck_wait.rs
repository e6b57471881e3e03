//! A long wait for a lock whose holder cannot be known.

use super::common;
use crate::graph::blocked_groups::BlockedGroup;
use crate::history::snapshot::Snapshot;
use crate::observation::lock::WhyUnknown;
use crate::report::finding::{Finding, Kind};
use crate::report::verdict::Verdict;

pub fn explain(snapshot: &Snapshot, group: &BlockedGroup) -> Finding {
    let finding = common::gather(snapshot, group, Kind::StuckWait, Verdict::StuckWait);
    let verdict = match finding.locks.first().and_then(|lock| lock.why_unknown.as_ref()) {
        Some(WhyUnknown::CopiedByFork) => Verdict::CopiedByFork,
        Some(WhyUnknown::HolderProcessGone) => Verdict::HolderProcessGone,
        _ => return finding,
    };
    Finding { kind: Kind::AbandonedLock, verdict, inferred: true, ..finding }
}
