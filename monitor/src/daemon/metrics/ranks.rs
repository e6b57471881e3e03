//! The series about MPI runs, which a Prometheus rule adds up across nodes.

use super::families::{Families, Family};
use super::labels;
use itertools::Itertools;
use monitor_core::report::job::{Job, Rank, RankState};
use std::cmp::Reverse;

const RANKS: Family = ("lockmon_mpi_ranks", "An MPI run's ranks on this node, by state.");
const SIZE: Family = ("lockmon_mpi_run_size", "How many ranks an MPI run has on all its nodes.");
const OMITTED: Family = ("lockmon_mpi_runs_omitted", "MPI runs beyond the cap on series.");
const STATES: [&str; 5] = ["waiting", "stuck", "progressing", "outside", "unknown"];
const MAX_RUNS: usize = 32;

/// One run's ranks on this node.
#[derive(Clone)]
pub struct RankCounts {
    /// The job's ID, a digest of the run's name, and the owner.
    pub labels: [String; 3],
    size: Option<u32>,
    /// In the order of `STATES`.
    counts: [usize; STATES.len()],
}

impl RankCounts {
    pub fn of(job: &Job) -> Self {
        let states = job.ranks.iter().map(|rank| state(job, rank));
        let counts =
            states.chain(std::iter::repeat_n("stuck", job.gone.min(1 << 16) as usize)).counts();
        // A run's name can hold a host and a port.
        let run = labels::digest(job.key.run.as_deref());
        Self {
            labels: [labels::job_id(job.key.id.as_deref()), run, job.key.uid.to_string()],
            size: job.size,
            counts: STATES.map(|state| counts.get(state).copied().unwrap_or(0)),
        }
    }
}

/// A rank counts as waiting or stuck only once it has been so for the whole stall.
fn state(job: &Job, rank: &Rank) -> &'static str {
    match rank.state {
        state if job.has_stalled(rank) && state.is_stuck() => "stuck",
        _ if job.has_stalled(rank) => "waiting",
        RankState::Progressing | RankState::Waiting | RankState::Polling => "progressing",
        RankState::Unknown => "unknown",
        _ => "outside",
    }
}

pub(super) fn add<'a>(out: &mut Families, runs: impl Iterator<Item = &'a RankCounts>) {
    // Those with waiting ranks are the last to be left out.
    let runs =
        runs.unique_by(|run| &run.labels).sorted_by_key(|run| Reverse(run.counts)).collect_vec();
    for run in runs.iter().take(MAX_RUNS) {
        let [job, name, uid] = &run.labels;
        let labels = [("job_id", job.as_str()), ("run", name), ("uid", uid)];
        for (state, count) in STATES.into_iter().zip(run.counts) {
            out.add(RANKS, &[&labels[..], &[("state", state)]].concat(), count as f64);
        }
        run.size.into_iter().for_each(|size| out.add(SIZE, &labels, size.into()));
    }
    out.add(OMITTED, &[], runs.len().saturating_sub(MAX_RUNS) as f64);
}

#[test]
fn series_are_bounded() {
    let run = |id: usize| {
        let mut job = Job { size: Some(2), ranks: vec![Rank::default()], ..Job::default() };
        job.key.id = Some(id.to_string());
        RankCounts::of(&job)
    };
    let mut out = Families::default();
    add(&mut out, (0..100).map(run).collect_vec().iter());
    let text = out.encode().unwrap();
    assert_eq!(text.matches("job_id=").count(), MAX_RUNS * (STATES.len() + 1));
    assert!(text.contains("lockmon_mpi_runs_omitted 68"));
}
