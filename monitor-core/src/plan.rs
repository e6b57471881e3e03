//! What the engine asks the host to read and probe next. It is the only way back to the host.

use crate::Time;
use crate::observation::job::JobKey;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// After a sign of progress, a run is not sampled for at least this long.
pub const MIN_REST: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Whether to sample MPI ranks at all.
    pub samples_ranks: bool,
    /// A run that is not listed is sampled at once.
    pub runs: BTreeMap<JobKey, RunSchedule>,
    /// By pid. Any other rank's progress probes are removed.
    pub rank_probes: BTreeMap<u32, WantedProbes>,
    /// How long a measurement of a job's CPU use must last.
    pub cpu_span: Duration,
    /// How long a thread must have slept before the host finds out who could wake it.
    pub resolve_after: Duration,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RunSchedule {
    pub next_sample: Time,
    /// When the run last showed progress.
    pub last_progress: Time,
    /// It may hang, so read what its blocking calls wait for.
    pub reads_calls: bool,
}

/// The progress probes that a rank needs now.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WantedProbes {
    /// The addresses that its blocking calls will return to.
    pub returns: BTreeSet<u64>,
    /// Every poll and communication function that the program uses.
    pub all_calls: bool,
}

impl Plan {
    /// `wants_all_stacks`: a user has asked, and should not have to wait out a long rest.
    pub fn is_sample_due(&self, run: &JobKey, now: Time, wants_all_stacks: bool) -> bool {
        self.runs.get(run).is_none_or(|run| {
            run.next_sample <= now || wants_all_stacks && run.last_progress + MIN_REST <= now
        })
    }
}
