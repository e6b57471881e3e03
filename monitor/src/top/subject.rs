//! What `top` is asked to show.

use crate::render::words;
use monitor_core::observation::job::JobKey;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// The list of daemons and jobs.
    Node,
    /// `tree`: with the descendants that they have already.
    Processes { pids: Vec<u32>, tree: bool },
    /// Its processes on this node.
    Job(JobKey),
}

impl Subject {
    pub fn words(&self) -> String {
        match self {
            Self::Node => "this node".into(),
            Self::Processes { pids, .. } => format!("pid {}", words::list(pids, 3)),
            Self::Job(JobKey { id: Some(id), .. }) => format!("job {id}"),
            Self::Job(_) => "an MPI run".into(),
        }
    }
}
