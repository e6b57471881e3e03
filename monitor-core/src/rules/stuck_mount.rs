//! Calls that a network or FUSE filesystem does not answer.

use super::common;
use crate::history::snapshot::Snapshot;
use crate::observation::activity::Mount;
use crate::observation::resource::{Object, Resource, Wakers};
use crate::observation::thread::Thread;
use crate::report::finding::{Finding, Kind, ThreadFacts};
use crate::report::verdict::Verdict;
use crate::thresholds::Thresholds;
use itertools::Itertools;

/// Adds one finding for each filesystem. It takes the place of any long hold by one of its threads.
pub fn evaluate(snapshot: &Snapshot, thresholds: Thresholds, findings: &mut Vec<Finding>) {
    let stuck = common::unexplained(snapshot, thresholds, findings);
    let stuck =
        stuck.filter_map(|it| Some((&stuck_on(snapshot, it)?.0.device, it))).into_group_map();
    for (device, threads) in stuck.into_iter().sorted_by_key(|(device, _)| *device) {
        let Some((mount, resource)) = stuck_on(snapshot, threads[0]) else { continue };
        let is_here = |it: &ThreadFacts| {
            let stuck = snapshot.seen.threads.get(&it.id).and_then(|it| stuck_on(snapshot, it));
            stuck.is_some_and(|(mount, _)| mount.device == *device)
        };
        let is_absorbed =
            |it: &mut Finding| it.kind == Kind::LongHold && it.culprits.iter().all(is_here);
        let holds = findings.extract_if(.., is_absorbed).collect_vec();
        let stopped = common::stopped_wakers(snapshot, resource);
        let verdict = Verdict::MountStalled {
            mount: mount.clone(),
            server: resource.parties().first().map(|party| party.process.clone()),
            is_stopped: !stopped.is_empty(),
        };
        let Some(mut finding) = common::stall(snapshot, &stopped, &threads, verdict) else {
            continue;
        };
        finding.id = format!("mount-{}", device.replace(':', "."));
        finding.inferred = matches!(resource.wakers, Wakers::Processes { is_complete: false, .. });
        for hold in holds {
            finding.victims.extend(hold.culprits.into_iter().chain(hold.victims));
            finding.locks.extend(hold.locks);
            finding.lock_ids.extend(hold.lock_ids);
        }
        findings.push(finding);
    }
}

/// A FUSE server that can act may hold back a read on purpose, until it has data.
fn stuck_on<'a>(snapshot: &Snapshot, thread: &'a Thread) -> Option<(&'a Mount, &'a Resource)> {
    let resource = thread.resources.first()?;
    let Object::Mount { mount, reads } = &resource.object else { return None };
    let may_be_idle =
        *reads && mount.is_fuse() && common::stopped_wakers(snapshot, resource).is_empty();
    (!may_be_idle).then_some((mount, resource))
}
