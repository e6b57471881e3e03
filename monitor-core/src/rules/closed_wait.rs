//! Threads that only each other could wake, through pipes, sockets, conditions or barriers.

use super::common;
use crate::graph::blocked_groups::BlockedGroup;
use crate::graph::roots::RootKind;
use crate::history::snapshot::Snapshot;
use crate::observation::resource::Object;
use crate::report::finding::{Finding, Kind};
use crate::report::verdict::Verdict;
use itertools::Itertools;

pub fn explain(snapshot: &Snapshot, group: &BlockedGroup, kind: RootKind) -> Finding {
    let members = match kind {
        RootKind::Cycle => group.culprits.iter().collect_vec(),
        _ => group.victims.iter().collect(),
    };
    let threads = members.iter().filter_map(|id| snapshot.seen.threads.get(id));
    let resources = threads.flat_map(|thread| &thread.resources).collect_vec();
    // Without a cycle, a parent that waits for the child is only behind it.
    let objects = resources
        .iter()
        .map(|it| it.object.clone())
        .filter(|it| kind == RootKind::Cycle || *it != Object::Child);
    let objects = objects.unique().collect();
    let roots = group.roots.len();
    let in_fork = resources.iter().any(|it| matches!(it.parties(), [only] if only.is_fork));
    let (kind, verdict) = match kind {
        RootKind::Cycle => (Kind::Deadlock, Verdict::WaitCycle { roots, objects }),
        RootKind::Abandoned => (Kind::AbandonedLock, Verdict::NoWaker { roots, objects, in_fork }),
        RootKind::NoWaker => (Kind::StuckWait, Verdict::NoWaker { roots, objects, in_fork }),
    };
    common::gather(snapshot, group, kind, verdict)
}
