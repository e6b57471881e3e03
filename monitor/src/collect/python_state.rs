//! What is remembered of Python processes, within a look and between looks.

use crate::process::memory::Memory;
use crate::process::python::Interpreter;
use crate::process::python::runtime::Gil;
use monitor_core::Time;
use monitor_core::observation::ids::ThreadId;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

/// One turn of one holder of the GIL.
pub struct Turn {
    pub gil: Gil,
    /// The threads that have been seen to wait during it, and since when.
    pub waiters: BTreeMap<ThreadId, Time>,
}

/// The latest search for the processes that share one `multiprocessing` lock.
pub struct Sharers {
    pub all: Vec<Sharer>,
    /// No other process could have it.
    pub is_complete: bool,
    pub at: Time,
    pub cost: Duration,
    pub was_abandoned: bool,
}

#[derive(Clone, Copy)]
pub struct Sharer {
    pub memory: Memory,
    pub interpreter: Interpreter,
    /// Its `SemLock`, and where it has the semaphore.
    pub object: u64,
    pub semaphore: u64,
}

/// For each thread of one process that waits for futures: the threads that could complete them.
/// All are IDs in its PID namespace.
pub type Runners = HashMap<u32, Vec<u32>>;
