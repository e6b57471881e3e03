//! What a core file shows that is no finding.

use super::finding::{Candidate, LockFacts, ThreadFacts};
use super::job::Step;
use crate::form::{Form, Typed};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct CoreFacts<F: Form = Typed> {
    /// The one with the most waiters first.
    pub held: Vec<Held<F>>,
    pub ranks: Vec<RankPlace>,
}

/// Locks that threads waited for, behind the same holders.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Held<F: Form = Typed> {
    pub holders: Vec<ThreadFacts<F>>,
    pub waiters: Vec<ThreadFacts<F>>,
    pub candidates: Vec<Candidate<F>>,
    pub locks: Vec<LockFacts<F>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RankPlace {
    pub rank: u32,
    pub pid: u32,
    pub path: Vec<Step>,
}
