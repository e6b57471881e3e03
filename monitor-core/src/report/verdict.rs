//! What a rule concluded, beyond the threads and locks that its finding lists.

use crate::observation::activity::{Activity, Mount, ProcessRef};
use crate::observation::lock_name::LockName;
use crate::observation::resource::{Backlog, Object};
use crate::outlook::Outlook;
use std::time::Duration;

/// `roots` is how many of the finding's locks, from the first on, are at the root of the trouble.
#[derive(Clone, Debug, Default)]
pub enum Verdict {
    /// `holds_traced`: the uprobes were on, without which no hold is known.
    Crash {
        holds_traced: bool,
    },
    Deadlock {
        roots: usize,
    },
    AbandonedLock {
        roots: usize,
    },
    LongHold {
        roots: usize,
        holder_is_idle: bool,
        /// Where the holder's own chain of waits ends.
        outlook: Outlook,
        /// It waits on a descriptor whose other end is in its own process.
        awaits_own_process: bool,
    },
    Starvation {
        roots: usize,
        by_readers: bool,
    },
    Convoy {
        roots: usize,
    },
    StuckWait,
    /// A deadlock through `objects`, which are no locks.
    WaitCycle {
        roots: usize,
        objects: Vec<Object>,
    },
    /// No thread is left that could end the waits on `objects`. `in_fork`: the process was forked.
    NoWaker {
        roots: usize,
        objects: Vec<Object>,
        in_fork: bool,
    },
    /// A lock with no recorded owner was held when the process was forked.
    CopiedByFork,
    /// The process that held a `multiprocessing` lock no longer exists.
    HolderProcessGone,
    /// The culprit is in an exit handler, or in the handler of the finding's signal.
    CannotEnd,
    /// Every worker of a server waits on a client, while other requests lie unread.
    PoolExhausted {
        requests: usize,
    },
    /// `server` is a FUSE filesystem's, if it was found.
    MountStalled {
        mount: Mount,
        server: Option<ProcessRef>,
        is_stopped: bool,
    },
    /// The victims' work on `object` waits for the culprits' process, which is stopped or frozen.
    PeerStopped {
        object: Object,
    },
    /// Requests lie unread at a daemon's port, behind those in service.
    Overload {
        backlog: Backlog,
        in_service: usize,
    },
    /// `predecessor` is the pid of the daemon that waits for this one to replace it.
    Stalled {
        cause: StallCause,
        predecessor: Option<u32>,
    },
    /// `by_class`: two of the locks are different objects from one init call site.
    /// `may_be_reused`: a lock's init was not seen.
    LockOrder {
        by_class: bool,
        may_be_reused: bool,
    },
    CpuConfinement {
        ranks: Vec<u32>,
        holders: Vec<StarvedHolder>,
    },
    /// `difference` is none if missing or stuck ranks explain the hang. `preloaded` are the
    /// preloaded libraries in whose code some rank waits.
    MpiHang {
        difference: Option<RankDifference>,
        preloaded: Vec<String>,
    },
    /// The finding involves another user's process.
    #[default]
    Withheld,
}

/// Why a scheduler daemon cannot do its work.
#[derive(Clone, Debug)]
pub enum StallCause {
    /// It is stopped or frozen.
    Suspended(Activity),
    /// `has_blocked_thread`: a thread is blocked on it, or on the client `through`.
    StoppedService {
        service: ProcessRef,
        through: Option<ProcessRef>,
        stopped_for: Duration,
        has_blocked_thread: bool,
    },
    /// The first culprit is blocked in one call. `work` names it, if the profile calls it vital.
    BlockedThread { work: Option<String> },
    /// Every request thread waits for this service.
    RequestsWaitForService(ProcessRef),
    /// Every request thread is in use, most of them like this.
    RequestThreadsUsedUp(Activity),
}

/// A long hold whose cause is that the holder gets too little CPU.
#[derive(Clone, Debug, Default)]
pub struct StarvedHolder {
    pub tid: u32,
    pub locks: Vec<LockName>,
    pub waiters: usize,
    pub waited_seconds: f64,
}

/// How the outliers of a hung run differ from the rest. The lists are of MPI calls.
#[derive(Clone, Debug, PartialEq)]
pub enum RankDifference {
    AllAlike {
        calls: Vec<String>,
    },
    /// They are in several groups, none smaller than another.
    NoOutlier {
        calls: Vec<String>,
    },
    /// The outliers are in a collective that the rest have not entered.
    LoneCollective,
    OtherCaller {
        calls: Vec<String>,
    },
    OtherCalls {
        outliers: Vec<String>,
        rest: Vec<String>,
    },
}
