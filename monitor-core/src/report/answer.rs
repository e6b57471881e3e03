//! What the daemon tells a client about some processes.

use super::Report;
use super::recent::Queue;
use super::verdict::Verdict;
use crate::form::{Form, Typed};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(bound = "F::Sentences<Verdict>: Serialize + DeserializeOwned")]
pub struct Answer<F: Form = Typed> {
    /// Its `contention` covers the last minute.
    pub report: Report<F>,
    pub queues: Vec<Queue<F>>,
    /// The processes have not been watched for long enough to judge the waits that are under way.
    pub undecided: bool,
}
