//! What a row leads to.

use crate::top::subject::Subject;
use monitor_core::observation::ids::ThreadId;
use monitor_core::observation::job::JobKey;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Link {
    Lock(String),
    Thread(ThreadId),
    Site(RankBy, String),
    Rank(JobKey, u32),
    Finding(String),
    Entry(Subject),
    Notes,
    Help,
}

/// What call sites are ranked by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RankBy {
    #[default]
    Caused,
    Held,
    Waited,
}
