//! A live holder that keeps others waiting.

use super::common;
use crate::graph::blocked_groups::BlockedGroup;
use crate::history::snapshot::Snapshot;
use crate::observation::activity::Activity;
use crate::report::finding::{Finding, Kind};
use crate::report::verdict::Verdict;

pub fn explain(snapshot: &Snapshot, group: &BlockedGroup) -> Finding {
    let holder = group.culprits.first().and_then(|id| snapshot.seen.threads.get(id));
    let holder_is_idle = holder.and_then(|it| it.doing.as_ref()).is_some_and(Activity::is_idle);
    common::gather(
        snapshot,
        group,
        Kind::LongHold,
        Verdict::LongHold { roots: group.roots.len(), holder_is_idle },
    )
}
