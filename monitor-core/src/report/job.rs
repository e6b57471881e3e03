//! An MPI run, and what each of its ranks is doing.

use crate::form::{Form, Typed};
use crate::observation::activity::Activity;
use crate::observation::job::JobKey;
use crate::observation::lock_name::LockName;
use crate::observation::ranks::{Awaited, Communicator, LibraryLock, Selector, Transfer};
use serde::{Deserialize, Serialize};

/// One MPI run, as far as it was seen: on one node, or merged from several.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[serde(bound = "")]
pub struct Job<F: Form = Typed> {
    #[serde(flatten)]
    pub key: JobKey,
    pub size: Option<u32>,
    /// How many ranks were started on these nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local_size: Option<u32>,
    /// In order of rank.
    pub ranks: Vec<Rank<F>>,
    /// How many ranks that were started on these nodes no longer exist.
    pub gone: u32,
    pub stall_seconds: f64,
    /// Some ranks were not seen, so nothing is concluded about the whole.
    pub partial: bool,
    /// In an `mpi_hang`: where the ranks' waits end.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<HangCause>,
}

/// One reason why a run hangs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HangCause {
    pub kind: HangKind,
    /// The senders of a mismatch, the ranks of a cycle, or those that wait for `peers`.
    pub ranks: Vec<u32>,
    /// The receivers of a mismatch, or the ranks at which the waits end.
    pub peers: Vec<u32>,
    /// One example, in which each rank waits for the next. For a mismatch: a sender and its
    /// receiver. For a cycle, the last waits for the first.
    pub chain: Vec<u32>,
    /// A call in `chain` lacks several ranks, of which some may have done their part.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uncertain: bool,
    /// The example's tags, where they differ.
    pub sent_tag: Option<u32>,
    pub expected_tag: Option<u32>,
}

/// In the order in which they are reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HangKind {
    PeerGone,
    /// The waits end at a rank that is blocked or stopped outside MPI.
    PeerStuck,
    /// A blocked send faces a receive that wants another tag.
    TagMismatch,
    CommunicatorMismatch,
    /// A message has arrived from the peer, under another tag than the receive wants.
    OtherTagArrived,
    PeerFinalized,
    Cycle,
    /// A send and a receive fit each other as far as can be seen, yet neither completes.
    Undelivered,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[serde(bound = "")]
pub struct Rank<F: Form = Typed> {
    pub rank: u32,
    pub node: String,
    pub pid: u32,
    pub process: String,
    pub state: RankState,
    /// For at least this long, it provably completed no call.
    pub quiet_seconds: f64,
    /// What holds it up outside MPI.
    pub cause: Option<F::Phrase<RankCause>>,
    /// The state is reasoned from samples rather than proved.
    pub inferred: bool,
    /// Those in an MPI call, and those that explain the state.
    pub threads: Vec<RankThread<F>>,
    /// Who holds a lock of the MPI library's.
    pub library_lock: Option<F::Phrase<LibraryLock>>,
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
#[serde(bound = "")]
pub struct RankThread<F: Form = Typed> {
    pub tid: u32,
    /// The innermost MPI call, under its standard name.
    pub call: Option<String>,
    /// Innermost first, without the insides of MPI and libc.
    pub path: Vec<Step>,
    /// Only in a rank with several threads in MPI.
    pub doing: Option<F::Phrase<Activity>>,
    /// Those of the first transfer that has a known peer, or else of the first.
    pub peer: Option<Selector>,
    pub tag: Option<Selector>,
    /// That transfer's, or a collective's.
    pub communicator: Option<Communicator>,
    /// The sends and receives that the call waits for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub transfers: Vec<Transfer>,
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

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RankCause {
    Activity(Activity),
    /// A finding of that kind in the rank's own process, on these locks.
    Deadlock(Vec<LockName>),
    AbandonedLock(Vec<LockName>),
    #[default]
    Withheld,
}

/// Why a run has no `mpi_hang` finding. Some carry the numbers of the ranks concerned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobStatus {
    Debugged(Vec<u32>),
    Suspended,
    Computing(Vec<u32>),
    Progressing,
    Sleeping(Vec<u32>),
    NoneWaiting,
    /// Every rank that was seen has stalled, but some were not seen.
    StalledInPart,
    /// Some rank's stack could not be read, or its probes could not be placed.
    RanksUnknown,
    /// Ranks wait, and have not yet been watched for the whole stall.
    NotYetStalled,
}

impl<F: Form> RankThread<F> {
    pub fn awaiting(self, Awaited { transfers, communicator }: Awaited) -> Self {
        let first = transfers.iter().find(|it| it.peer.is_some()).or(transfers.first());
        Self {
            peer: first.and_then(|it| it.peer),
            tag: first.and_then(|it| it.tag),
            communicator: first.map_or(communicator, |it| it.communicator.clone()),
            transfers,
            ..self
        }
    }
}

impl RankState {
    /// One rank in this state shows that its run does not hang.
    pub fn rules_out_hang(self) -> bool {
        matches!(self, Self::Progressing | Self::Computing | Self::Debugged | Self::Frozen)
    }

    pub fn waits_in_mpi(self) -> bool {
        matches!(self, Self::Waiting | Self::Polling)
    }

    /// Outside MPI, with no sign that it will come back.
    pub fn is_stuck(self) -> bool {
        matches!(self, Self::Blocked | Self::Stopped)
    }
}

impl<F: Form> Job<F> {
    pub fn status(&self) -> JobStatus {
        let in_state = |wanted: &[RankState]| {
            let ranks = self.ranks.iter().filter(|rank| wanted.contains(&rank.state));
            Some(Vec::from_iter(ranks.map(|rank| rank.rank))).filter(|ranks| !ranks.is_empty())
        };
        let halted = in_state(&[RankState::Stopped, RankState::Frozen]);
        if let Some(ranks) = in_state(&[RankState::Debugged]) {
            JobStatus::Debugged(ranks)
        } else if halted.is_some_and(|ranks| ranks.len() == self.ranks.len()) {
            JobStatus::Suspended
        } else if let Some(ranks) = in_state(&[RankState::Computing]) {
            JobStatus::Computing(ranks)
        } else if in_state(&[RankState::Progressing]).is_some() {
            JobStatus::Progressing
        } else if let Some(ranks) = in_state(&[RankState::Sleeping]) {
            JobStatus::Sleeping(ranks)
        } else if self.partial && self.have_all_stalled() {
            JobStatus::StalledInPart
        } else if in_state(&[RankState::Unknown]).is_some() {
            JobStatus::RanksUnknown
        } else if self.ranks.iter().any(|rank| rank.state.waits_in_mpi()) {
            JobStatus::NotYetStalled
        } else {
            JobStatus::NoneWaiting
        }
    }

    /// Whether watching these ranks for longer would add nothing.
    pub fn is_decided(&self) -> bool {
        self.ranks.iter().any(|rank| rank.state.rules_out_hang()) || self.have_all_stalled()
    }

    pub fn have_all_stalled(&self) -> bool {
        self.ranks.iter().all(|rank| self.has_stalled(rank))
    }

    pub fn has_stalled(&self, rank: &Rank<F>) -> bool {
        (rank.state.waits_in_mpi() || rank.state.is_stuck())
            && rank.quiet_seconds >= self.stall_seconds
    }

    /// Without a known size, no set of ranks is known to be all of them.
    pub fn lacks_ranks(&self) -> bool {
        self.size
            .is_none_or(|size| self.ranks.len() as u64 + u64::from(self.gone) != u64::from(size))
    }
}
