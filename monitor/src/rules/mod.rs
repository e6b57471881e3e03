//! From a snapshot to findings. Pure, and the same for every command.

mod abandoned_lock;
mod batch_facts;
mod convoy;
pub mod cpu_confinement;
pub mod crash;
mod cycles;
mod deadlock;
pub(crate) mod evidence;
pub mod finding;
pub mod introduction;
mod jams;
pub mod ledger;
pub mod lock_order;
mod long_hold;
pub mod mpi_hang;
mod overload;
mod stalled;
mod starvation;
mod stuck_wait;
#[cfg(test)]
mod tests;
pub mod words;

use crate::model::Time;
use crate::model::snapshot::Snapshot;
use finding::Finding;
use jams::Cause;
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    /// How long a waiter may be blocked before that is a finding.
    pub long_hold: Duration,
    /// How long an MPI job may show no progress.
    pub stall: Duration,
}

/// One finding for each root cause, the worst first.
pub fn evaluate(snapshot: &Snapshot, thresholds: Thresholds) -> Vec<Finding> {
    let mut findings: Vec<Finding> = jams::find(snapshot, thresholds)
        .iter()
        .map(|jam| match jam.cause {
            Cause::Cycle(_) => deadlock::explain(snapshot, jam),
            Cause::Abandoned(_) => abandoned_lock::explain(snapshot, jam),
            Cause::LongHold(_) => long_hold::explain(snapshot, jam),
            Cause::Unknown(_) => stuck_wait::explain(snapshot, jam),
            Cause::Starvation(_) => starvation::explain(snapshot, jam),
            Cause::Convoy(_) => convoy::explain(snapshot, jam),
        })
        .collect();
    findings.extend(stalled::evaluate(snapshot, thresholds, &findings));
    findings.extend(overload::evaluate(snapshot, thresholds, &findings));
    findings.sort_by_key(Finding::rank);
    findings
}

/// Whether a lock wait that had begun by `begun_by` is neither over nor explained, and is past the
/// threshold or will soon be.
pub fn is_undecided(
    snapshot: &Snapshot,
    thresholds: Thresholds,
    findings: &[Finding],
    begun_by: Time,
) -> bool {
    const SOON: Duration = Duration::from_secs(10);
    let explained = evidence::threads_in(findings);
    let mut waiters = snapshot.histories.values().flat_map(|history| &history.waiters);
    waiters.any(|(thread, wait)| {
        wait.since <= begun_by
            && snapshot.age(wait.since) + SOON >= thresholds.long_hold
            && !explained.contains(thread)
    }) || overload::is_undecided(snapshot, thresholds, findings)
}

impl Thresholds {
    /// How long a lock must be seen not to move, to rule out a state in the middle of a handover.
    fn settling(self) -> Duration {
        self.long_hold.min(Duration::from_millis(300))
    }

    /// How long a moving queue must be watched, to say that its front is being passed over.
    fn overtaking(self) -> Duration {
        self.long_hold.min(Duration::from_secs(1))
    }

    /// How long threads must be seen to starve for a CPU.
    pub fn starving(self) -> Duration {
        Duration::from_millis(500).max(self.stall / 20)
    }

    /// The longest that looking can take to decide about a wait.
    pub fn time_to_decide(self) -> Duration {
        self.long_hold + self.settling() + self.overtaking()
    }
}
