//! A live holder that keeps others waiting.

use super::common;
use crate::graph::blocked_groups::BlockedGroup;
use crate::history::snapshot::Snapshot;
use crate::observation::activity::Activity;
use crate::observation::resource::{Object, Resource};
use crate::report::finding::{Finding, Kind};
use crate::report::verdict::Verdict;

pub fn explain(snapshot: &Snapshot, group: &BlockedGroup) -> Finding {
    let holder = group.culprits.first().and_then(|id| snapshot.seen.threads.get(id));
    let holder_is_idle = holder.and_then(|it| it.doing.as_ref()).is_some_and(Activity::is_idle);
    let awaits_own_process = holder.is_some_and(|holder| {
        let descriptors =
            holder.resources.iter().filter(|it| !matches!(it.object, Object::Futex(_)));
        descriptors.flat_map(Resource::parties).any(|party| party.pid() == Some(holder.id.pid))
    });
    common::gather(
        snapshot,
        group,
        Kind::LongHold,
        Verdict::LongHold {
            roots: group.roots.len(),
            holder_is_idle,
            outlook: group.outlook,
            awaits_own_process,
        },
    )
}
