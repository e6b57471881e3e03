//! What a look adds for a scheduler daemon, beyond its threads.

use super::resource::Backlog;
use super::thread::Peer;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DaemonFacts {
    pub backlog: Option<Backlog>,
    pub stopped_service: Option<StoppedService>,
}

/// A process that the daemon cannot work without.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoppedService {
    pub peer: Peer,
    /// No connection shows that the daemon uses this one. It has the service's client library.
    pub inferred: bool,
}
