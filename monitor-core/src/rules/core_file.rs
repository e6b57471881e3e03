//! What a core file shows. One instant proves a cycle or a dead owner, and never a long hold.

use super::common;
use crate::graph::blocked_groups::{self, BlockedGroup, Cause};
use crate::graph::roots::RootKind;
use crate::history::snapshot::Snapshot;
use crate::mpi::calls;
use crate::observation::lock::Lock;
use crate::observation::ranks::Position;
use crate::report::core_file::{CoreFacts, Held, RankPlace};
use crate::report::finding::{Finding, Kind};
use crate::report::verdict::Verdict;
use crate::thresholds::Thresholds;
use itertools::Itertools;
use std::cmp::Reverse;

pub fn proves(snapshot: &Snapshot, group: &BlockedGroup) -> bool {
    match group.cause {
        Cause::Cycle(_) | Cause::Closed(_, RootKind::Cycle) | Cause::Abandoned(_) => true,
        Cause::Unknown(id) => snapshot.seen.locks.get(&id).is_some_and(Lock::is_abandoned),
        _ => false,
    }
}

pub fn facts(snapshot: &Snapshot, thresholds: Thresholds) -> CoreFacts {
    let groups = blocked_groups::find(snapshot, thresholds).into_iter();
    let groups = groups.filter(|it| !proves(snapshot, it) && it.roots.len() + it.behind.len() > 0);
    // The finding on a crash has the locks that its thread held.
    let crashed = snapshot
        .seen
        .events
        .crashes
        .iter()
        .filter_map(|it| Some(it.threads.first()?.id))
        .collect_vec();
    let held = groups.map(|group| {
        let Finding { culprits, victims, candidates, locks, .. } =
            common::gather(snapshot, &group, Kind::LongHold, Verdict::Withheld);
        Held { holders: culprits, waiters: victims, candidates, locks }
    });
    CoreFacts {
        held: held
            .filter(|it| !it.holders.iter().any(|holder| crashed.contains(&holder.id)))
            .sorted_by_key(|it| Reverse(it.waiters.len()))
            .collect(),
        ranks: ranks(snapshot),
    }
}

/// A rank is where its thread in MPI is, or else its first thread.
fn ranks(snapshot: &Snapshot) -> Vec<RankPlace> {
    let ranks = snapshot.seen.processes.values().filter_map(|process| {
        let stacks = snapshot.seen.threads_of(process.pid).filter_map(|it| it.stack.as_ref());
        let stack = stacks.min_by_key(|it| {
            !matches!(calls::position(it, &[]), Position::Blocking { .. } | Position::Polling(_))
        })?;
        Some(RankPlace {
            rank: process.job.as_ref()?.rank?,
            pid: process.pid,
            path: calls::path(stack, &[]),
        })
    });
    ranks.collect()
}
