//! Where pictures come from. All of this runs off the thread that answers keys.

mod live;
mod node;
pub mod process_scan;
mod remote;
mod reported;
pub mod saved;
pub(super) mod tables;
mod trend;
mod worker;

use super::picture::Picture;
use crate::probes::Level;
use crate::session::Session;
use anyhow::Result;
pub use remote::Remote;
pub use worker::{Order, Update, Worker};

/// The ways to look, as the command line has set them up.
pub trait Access: Send + Sync {
    fn watch(&self, pids: &[u32], depth: Depth) -> Result<(Session, Level)>;

    /// None means to look directly. If that is for a reason, `notes` gets it.
    fn daemon(&self, pids: &[u32], notes: &mut Vec<String>) -> Result<Option<Remote>>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// No probe on any lock, for the list of this node.
    Overview,
    AsAsked,
    Deep,
    /// The requested probe level, capped at `Level::Locks`.
    Shallow,
}

trait Source {
    /// Collects data between pictures. Returns whether a change should be shown at once.
    fn poll(&mut self) -> Result<bool>;

    fn picture(&mut self) -> Result<Picture>;

    fn live(&mut self) -> Option<&mut live::Live> {
        None
    }
}
