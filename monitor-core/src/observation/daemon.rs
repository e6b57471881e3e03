//! What a look adds for a scheduler daemon, beyond its threads.

use super::thread::Peer;
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DaemonFacts {
    pub backlog: Option<Backlog>,
    pub stopped_service: Option<StoppedService>,
}

/// Requests that have reached a server's port, and that it has not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Backlog {
    pub requests: usize,
    pub oldest: Duration,
}

/// A process that the daemon cannot work without.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoppedService {
    pub peer: Peer,
    /// No connection shows that the daemon uses this one. It has the service's client library.
    pub inferred: bool,
}
