//! A full buffer or an unread request, with a stopped process at the other end.

use super::common;
use crate::history::snapshot::Snapshot;
use crate::observation::resource::Object;
use crate::observation::thread::Thread;
use crate::report::finding::Finding;
use crate::report::verdict::Verdict;
use crate::thresholds::Thresholds;
use itertools::Itertools;

/// One for each stopped process. Waiting for a stopped child is how a suspended job looks, and is no finding.
pub fn evaluate(snapshot: &Snapshot, thresholds: Thresholds, others: &[Finding]) -> Vec<Finding> {
    let explained = common::threads_in(others);
    let waits = common::unexplained(snapshot, thresholds, others).filter_map(|thread| {
        let [resource] = &thread.resources[..] else { return None };
        let is_held_up = matches!(resource.object, Object::Pipe { .. } | Object::Socket(_))
            && resource.object.holds_up_work();
        let stopped = common::stopped_wakers(snapshot, resource);
        let counts = |it: &&Thread| {
            snapshot.waited(it.id) >= thresholds.long_hold && !explained.contains(&it.id)
        };
        Some((stopped.first().filter(|_| is_held_up && stopped.iter().all(counts))?.id, thread))
    });
    let groups = waits.into_group_map().into_iter().sorted_by_key(|(first, _)| *first);
    let findings = groups.filter_map(|(_, victims)| {
        let resource = victims[0].resources.first()?;
        let verdict = Verdict::PeerStopped { object: resource.object.clone() };
        common::stall(snapshot, &common::stopped_wakers(snapshot, resource), &victims, verdict)
    });
    findings.collect()
}
