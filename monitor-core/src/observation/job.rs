//! Which job a process belongs to.
//!
//! Identity comes from a user's environment: it labels a process and never grants access.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Membership {
    /// `slurm` or `pbs`.
    pub scheduler: Option<String>,
    /// The scheduler's name for the job.
    pub id: Option<String>,
    /// Tells apart the MPI runs of one job. The same on every node.
    pub run: Option<String>,
    /// From the kernel, so that nobody can pose as a rank of another user's job.
    pub uid: u32,
    pub rank: Option<u32>,
    /// Ranks in the run, and on this node.
    pub size: Option<u32>,
    pub local_size: Option<u32>,
    /// It has an MPI library, and is no launcher.
    pub mpi: bool,
    pub grant: Grant,
}

/// The CPUs that the scheduler says it gave.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Grant {
    pub per_task: Option<Granted>,
    pub on_node: Option<Granted>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Granted {
    pub cpus: u32,
    pub variable: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct JobKey {
    pub id: Option<String>,
    pub run: Option<String>,
    pub uid: u32,
}

impl Membership {
    pub fn key(&self) -> JobKey {
        JobKey { id: self.id.clone(), run: self.run.clone(), uid: self.uid }
    }
}
