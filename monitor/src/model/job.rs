//! Which job a process belongs to, and what its ranks are doing.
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

/// One MPI run, as far as it was seen: on one node, or merged from several.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    #[serde(flatten)]
    pub key: JobKey,
    pub size: Option<u32>,
    /// How many ranks were started on these nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local_size: Option<u32>,
    /// In order of rank.
    pub ranks: Vec<Rank>,
    /// How many ranks that were started on these nodes no longer exist.
    pub gone: u32,
    pub stall_seconds: f64,
    /// Some ranks were not seen, so nothing is concluded about the whole.
    pub partial: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct JobKey {
    pub id: Option<String>,
    pub run: Option<String>,
    pub uid: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Rank {
    pub rank: u32,
    pub node: String,
    pub pid: u32,
    pub process: String,
    pub state: RankState,
    /// For at least this long, it provably completed no call.
    pub quiet_seconds: f64,
    /// What holds it up outside MPI, in words that can follow "is".
    pub cause: Option<String>,
    /// The state is reasoned from samples rather than proved.
    pub inferred: bool,
    /// Those in an MPI call, and those that explain the state.
    pub threads: Vec<RankThread>,
    /// Who holds a lock of the MPI library's, in words.
    pub library_lock: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RankState {
    /// A call completed, or data moved.
    Progressing,
    /// In a blocking call.
    Waiting,
    /// In a loop of tests or probes that all fail.
    Polling,
    Computing,
    /// Outside MPI, in a wait that ends by itself or has ended lately.
    Sleeping,
    /// Outside MPI, and not running at all.
    Blocked,
    Stopped,
    Frozen,
    Debugged,
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RankThread {
    pub tid: u32,
    /// The innermost MPI call, under its standard name.
    pub call: Option<String>,
    /// Innermost first, without the insides of MPI and libc.
    pub path: Vec<Step>,
    /// Only in a rank with several threads in MPI.
    pub doing: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Step {
    pub function: String,
    /// "file:line"
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The file that the code is in, if that was preloaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preloaded: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub inlined: bool,
}

impl Membership {
    pub fn key(&self) -> JobKey {
        JobKey { id: self.id.clone(), run: self.run.clone(), uid: self.uid }
    }

    /// "job 4711, rank 3"; empty if neither is known.
    pub fn words(&self) -> String {
        let job = self.id.iter().map(|id| format!("job {id}"));
        job.chain(self.rank.map(|rank| format!("rank {rank}"))).collect::<Vec<_>>().join(", ")
    }
}

impl RankState {
    pub fn waits_in_mpi(self) -> bool {
        matches!(self, Self::Waiting | Self::Polling)
    }

    /// Outside MPI, with no sign that it will come back.
    pub fn is_stuck(self) -> bool {
        matches!(self, Self::Blocked | Self::Stopped)
    }
}

impl Job {
    pub fn has_stalled(&self, rank: &Rank) -> bool {
        (rank.state.waits_in_mpi() || rank.state.is_stuck())
            && rank.quiet_seconds >= self.stall_seconds
    }

    /// Without a known size, no set of ranks is known to be all of them.
    pub fn lacks_ranks(&self) -> bool {
        self.size
            .is_none_or(|size| self.ranks.len() as u64 + u64::from(self.gone) != u64::from(size))
    }
}
