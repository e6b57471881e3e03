//! What a finding in a batch job adds.

use super::job::Job;
use crate::form::{Form, Typed};
use crate::observation::job::{Granted, Membership};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[serde(bound = "")]
pub struct BatchFacts<F: Form = Typed> {
    /// The job and rank of the finding's process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Membership>,
    /// In a report merged from several nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// For an MPI hang, the ranks that differ, and every rank.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outliers: Option<Vec<u32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mpi: Option<Job<F>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confinement: Option<Confinement>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Confinement {
    pub granted: Option<Granted>,
    #[serde(rename = "allowed_cpus")]
    pub allowed: f64,
    /// Which ones: "0-3,8".
    #[serde(rename = "cpu_list")]
    pub cpus: String,
    pub limit: Limit,
    /// Of the time that the threads were runnable.
    pub waiting_share: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Affinity,
    Cpuset,
    Quota,
}
