//! A full buffer or an unread request, with a stopped process at the other end.

use super::common;
use crate::history::snapshot::Snapshot;
use crate::observation::thread::Thread;
use crate::report::finding::Finding;
use crate::report::verdict::Verdict;
use crate::thresholds::Thresholds;
use itertools::Itertools;

/// One for each stopped process. Waiting for a stopped child is how a suspended job looks, and is no finding.
pub fn evaluate(snapshot: &Snapshot, thresholds: Thresholds, others: &[Finding]) -> Vec<Finding> {
    let explained = common::threads_in(others);
    let waits = common::unexplained(snapshot, thresholds, others).filter_map(|thread| {
        let counts = |it: &&Thread| {
            snapshot.waited(it.id) >= thresholds.long_hold && !explained.contains(&it.id)
        };
        thread.resources.iter().filter(|it| it.object.has_unread_data()).find_map(|resource| {
            let stopped = common::stopped_wakers(snapshot, resource);
            Some((stopped.first().filter(|_| stopped.iter().all(counts))?.id, (thread, resource)))
        })
    });
    let groups = waits.into_group_map().into_iter().sorted_by_key(|(first, _)| *first);
    let findings = groups.filter_map(|(_, waits)| {
        let (victims, resource) =
            (waits.iter().map(|(thread, _)| *thread).collect_vec(), waits.first()?.1);
        let verdict = Verdict::PeerStopped { object: resource.object.clone() };
        common::stall(snapshot, &common::stopped_wakers(snapshot, resource), &victims, verdict)
    });
    findings.collect()
}
