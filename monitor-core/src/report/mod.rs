//! The engine's output. In the `Text` form, these types are the JSON of a report.

pub mod answer;
pub mod batch_facts;
pub mod contention;
pub mod core_file;
pub mod evidence;
pub mod finding;
pub mod job;
pub mod recent;
pub mod scope;
pub mod threads;
pub mod verdict;

use crate::form::{Form, Typed};
use crate::observation::note::Note;
use crate::observation::process::Process;
use finding::Finding;
use job::{Job, JobStatus};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use verdict::Verdict;

/// Raised only when an older reader would misread a newer report. Added fields do not count.
pub const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(bound = "F::Sentences<Verdict>: Serialize + DeserializeOwned")]
pub struct Report<F: Form = Typed> {
    pub version: u32,
    /// The worst first.
    pub findings: Vec<Finding<F>>,
    pub processes: Vec<Process>,
    pub long_hold_seconds: f64,
    /// At the last look.
    pub threads: Vec<threads::Group<F>>,
    /// Only from a recording.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contention: Option<contention::Ranking<F>>,
    /// Only from core files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub core: Option<core_file::CoreFacts<F>>,
    /// The MPI runs that were seen, hung or not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<Job<F>>,
    /// Where it was made, unless it was merged from several nodes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// Nodes of the job that gave no report.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub silent_nodes: Vec<String>,
    /// What could not be seen.
    pub notes: Vec<F::Phrase<Note>>,
}

/// What a report comes to. Of several reports, the least counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Found,
    /// No finding, but this process could not be read.
    Unreadable(u32),
    /// No finding, but whether some MPI run's calls complete could not be seen.
    RanksUnknown,
    NoFinding,
}

impl<F: Form> Report<F> {
    pub fn outcome(&self) -> Outcome {
        match self.processes.iter().find(|process| process.unreadable) {
            _ if !self.findings.is_empty() => Outcome::Found,
            Some(process) => Outcome::Unreadable(process.pid),
            None if self.jobs.iter().any(|job| job.status() == JobStatus::RanksUnknown) => {
                Outcome::RanksUnknown
            }
            None => Outcome::NoFinding,
        }
    }
}
