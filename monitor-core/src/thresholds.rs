//! How long something must last to be a finding.

use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Thresholds {
    /// How long a waiter may be blocked before that is a finding.
    pub long_hold: Duration,
    /// How long an MPI job may show no progress.
    pub stall: Duration,
}

impl Thresholds {
    /// How long a lock must be seen not to move, to rule out a state in the middle of a handover.
    pub fn settling(self) -> Duration {
        self.long_hold.min(Duration::from_millis(300))
    }

    /// How long a moving queue must be watched, to say that its front is being passed over.
    pub fn overtaking(self) -> Duration {
        self.long_hold.min(Duration::from_secs(1))
    }

    /// How long threads must be seen to starve for a CPU.
    pub fn starving(self) -> Duration {
        Duration::from_millis(500).max(self.stall / 20)
    }

    /// The longest that looking can take to decide about a wait.
    pub fn time_to_decide(self) -> Duration {
        self.long_hold + self.settling() + self.overtaking()
    }

    /// How long to go on timing sleeps of unknown age. The processes of a chain come to light one
    /// threshold apart, and this allows for three of them.
    pub fn time_to_date(self) -> Duration {
        (3 * self.long_hold + self.overtaking()).min(Duration::from_secs(20))
    }
}
