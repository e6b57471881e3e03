//! What a look adds for a scheduler daemon, beyond its threads.

use super::Time;
use super::history::{Section, count_section};
use super::observation::Observation;
use super::thread::{Duty, Peer, Thread, Wait};
use std::time::Duration;

/// Fewer requests in service than this cannot be what keeps the others waiting.
const BUSY_REQUESTS: usize = 2;

#[derive(Clone, Debug, Default)]
pub struct DaemonFacts {
    pub backlog: Option<Backlog>,
    pub stopped_service: Option<StoppedService>,
}

/// Requests that have reached the daemon's port, and that it has not read.
#[derive(Clone, Copy, Debug)]
pub struct Backlog {
    pub requests: usize,
    pub oldest: Duration,
}

/// A process that the daemon cannot work without.
#[derive(Clone, Debug)]
pub struct StoppedService {
    pub peer: Peer,
    /// No connection shows that the daemon uses this one. It has the service's client library.
    pub inferred: bool,
}

/// A run of looks that all found a backlog behind the requests in service.
#[derive(Clone, Debug)]
pub struct Overload {
    pub since: Time,
    /// Where the requests that were waiting for no other thread have been found.
    pub sections: Vec<Section>,
}

impl Overload {
    pub fn after(earlier: Option<Self>, pid: u32, seen: &Observation) -> Option<Self> {
        seen.daemons.get(&pid)?.backlog?;
        serving(seen, pid).nth(BUSY_REQUESTS - 1)?;
        let mut overload = earlier.unwrap_or(Self { since: seen.at, sections: Vec::new() });
        for thread in serving(seen, pid).filter(|thread| is_working(thread)) {
            count_section(&mut overload.sections, thread);
        }
        Some(overload)
    }
}

/// The threads that are in a request.
pub fn serving(seen: &Observation, pid: u32) -> impl Iterator<Item = &Thread> {
    seen.threads_of(pid).filter(|thread| matches!(thread.duty, Some(Duty::Request { .. })))
}

/// It runs or is in a call, rather than waiting for another of the daemon's threads.
pub fn is_working(thread: &Thread) -> bool {
    !thread.was_on_futex && !matches!(thread.wait, Some(Wait::Lock(_) | Wait::Idle(_)))
}
