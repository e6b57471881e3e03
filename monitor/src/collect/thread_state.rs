//! What is remembered about a thread from one look to the next.

use super::detail::Detail;
use crate::process::python::waits::Awaited;
use crate::process::threads::Reading;
use monitor_core::Time;
use monitor_core::observation::activity::{Activity, IdleWait};
use monitor_core::observation::resource::Resource;
use monitor_core::observation::stack::{Stack, StackCopy, Unwound};
use monitor_core::observation::thread::{Ending, State};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

/// What is remembered about one thread.
pub struct ThreadState {
    pub reading: Reading,
    /// The reading before this one showed the same sleep.
    pub slept_through: bool,
    pub asleep_since: Option<Time>,
    /// `asleep_since` is only when it was first seen, and the sleep may be much older.
    pub is_undated: bool,
    /// The look from which it has been runnable without sleeping, and its CPU time then.
    pub runnable_since: Option<(Time, Duration)>,
    pub sample: Option<Arc<StackSample>>,
    pub details: Option<SleepDetails>,
    /// What this sleep has turned out to be, if that is a wait for something that nobody owns.
    pub idle: Option<IdleWait>,
    /// The Python object that it waits on in this sleep.
    pub awaited: Option<Awaited>,
    /// The processes at the other end of the socket that it sleeps on, once searched for.
    pub peers: Option<Vec<u32>>,
    /// The new daemon that it waits for in this sleep, once found.
    pub successor: Option<u32>,
    pub resolved: Option<Resolved>,
    /// As of its latest stack.
    pub ending: Option<Ending>,
    /// The stacks at which it took the locks that it holds, by slot and time.
    pub acquisitions: HashMap<(usize, u64), Arc<Stack>>,
}

/// Who could end a sleep, as last found out.
#[derive(Clone)]
pub struct Resolved {
    pub at: Time,
    pub detail: Detail,
    /// When a thread that could end it will itself have slept past the threshold.
    pub recheck_at: Time,
    pub resources: Vec<Resource>,
    pub has_handler: bool,
    /// The processes whose threads must be looked at.
    pub follow: Vec<u32>,
}

/// A thread's stack at one moment, with the reading that goes with it.
pub struct StackSample {
    pub reading: Reading,
    pub capture: StackCopy,
    pub unwound: Unwound,
    pub stack: Arc<Stack>,
    /// What Python calls the thread.
    pub name: Option<String>,
}

/// What a sleeping thread is doing, which is costly to find out.
#[derive(Clone)]
pub struct SleepDetails {
    pub doing: Activity,
    /// The child that it waits for, if there is just one.
    pub child: Option<u32>,
    pub thorough: bool,
}

impl ThreadState {
    /// Carries over what `earlier` knew, as far as the thread has not moved since.
    pub fn new(reading: Reading, earlier: Option<ThreadState>, now: Time) -> Self {
        let earlier = earlier.filter(|state| state.reading.inner_tid == reading.inner_tid);
        let is_same = |other: &Reading| {
            reading.switches.is_some()
                && (reading.switches, reading.state) == (other.switches, other.state)
        };
        let still = earlier.as_ref().filter(|state| is_same(&state.reading));
        let sample = earlier
            .as_ref()
            .and_then(|state| state.sample.clone())
            .filter(|it| is_same(&it.reading));
        let never_slept = earlier.as_ref().filter(|state| state.reading.sleeps == reading.sleeps);
        let runnable_since = never_slept.and_then(|state| state.runnable_since);
        Self {
            slept_through: still.is_some() && reading.state != State::Running,
            asleep_since: still.and_then(|state| state.asleep_since),
            is_undated: still.is_some_and(|state| state.is_undated),
            idle: still.and_then(|state| state.idle),
            awaited: still.and_then(|state| state.awaited.clone()),
            peers: still.and_then(|state| state.peers.clone()),
            successor: still.and_then(|state| state.successor),
            resolved: still.and_then(|state| state.resolved.clone()),
            ending: earlier.as_ref().and_then(|state| state.ending.clone()),
            runnable_since: runnable_since
                .or(reading.cpu_time.map(|used| (now, used)))
                .filter(|_| reading.state == State::Running),
            details: earlier
                .as_ref()
                .and_then(|state| state.details.clone())
                .filter(|_| sample.is_some()),
            acquisitions: earlier.map(|state| state.acquisitions).unwrap_or_default(),
            sample,
            reading,
        }
    }
}
