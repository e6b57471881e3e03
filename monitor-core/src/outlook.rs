//! Where a thread's chain of waits ends.

use serde::{Deserialize, Serialize};

/// From good to bad. A wait that could end in several ways gets the best of them.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Outlook {
    /// At a thread that runs or has slept only briefly, or at a timer, a terminal or the network.
    CanAct,
    /// At a process that is stopped or frozen.
    Stopped,
    /// At a wait that was not understood.
    #[default]
    Unknown,
    /// No thread can end it, but a signal handler could.
    SignalOnly,
    /// No thread can end it.
    Never,
}
