//! A daemon whose requests have been queueing for several looks.

use super::lock::{Section, count_section};
use crate::Time;
use crate::observation::Observation;
use crate::observation::thread::{DaemonWork, Thread, Wait};

/// Fewer requests in service than this cannot be what keeps the others waiting.
const BUSY_REQUESTS: usize = 2;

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
    seen.threads_of(pid)
        .filter(|thread| matches!(thread.daemon_work, Some(DaemonWork::Request { .. })))
}

/// It runs or is in a call, rather than waiting for another of the daemon's threads.
pub fn is_working(thread: &Thread) -> bool {
    !thread.was_on_futex && !matches!(thread.wait, Some(Wait::Lock(_) | Wait::Idle(_)))
}
