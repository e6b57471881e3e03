//! Tries each permission, kernel feature and symbol source, on the monitor and a child of its own.

mod kernel;
mod permissions;
mod proc_files;
mod symbols;
mod test_process;
pub mod text;

use crate::error;
use anyhow::Result;
use serde::Serialize;
use std::collections::BTreeMap;
use test_process::TestProcess;

#[derive(Serialize)]
pub struct DoctorReport {
    pub version: u32,
    pub kernel: String,
    pub architecture: &'static str,
    pub checks: Vec<Check>,
    pub daemon: Daemon,
}

/// What the daemon on this node said.
#[derive(Serialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Daemon {
    Absent,
    /// Its socket is there, but it would not or could not answer.
    Unknown {
        cause: String,
    },
    /// With the number of processes of each target.
    Running {
        targets: BTreeMap<String, usize>,
    },
}

#[derive(Serialize)]
pub struct Check {
    pub group: Group,
    pub name: &'static str,
    pub status: Status,
    /// What a success shows.
    pub about: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Group {
    Permissions,
    Kernel,
    Symbols,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    /// Absent, and something else does its job.
    Fallback,
    /// Absent, and needed only on request or for finer detail.
    Optional,
    /// Absent, at the cost of some evidence.
    Missing,
    /// The trial needs something that is missing.
    Untried,
}

/// The text that describes one check.
struct Topic {
    group: Group,
    name: &'static str,
    about: &'static str,
    if_absent: Status,
    cost: &'static str,
    remedy: &'static str,
}

/// A test's outcome, or the name of the failed check that prevents the test.
type Trial = Result<Result<()>, &'static str>;

pub fn examine(daemon: Daemon) -> Result<DoctorReport> {
    crate::features::check_switch()?;
    let child = TestProcess::start()?;
    let mut checks = permissions::check(&child);
    let (bpf_checks, reading) = kernel::check(&child);
    checks.extend(bpf_checks);
    checks.extend(proc_files::check(&child));
    checks.extend(symbols::check(&child, reading));
    Ok(DoctorReport {
        version: 1,
        kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
        architecture: std::env::consts::ARCH,
        checks,
        daemon,
    })
}

impl DoctorReport {
    pub fn with_status(&self, status: Status) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(move |check| check.status == status)
    }
}

impl Topic {
    fn judge(&self, outcome: Result<()>) -> Check {
        self.judge_trial(Ok(outcome))
    }

    fn judge_trial(&self, trial: Trial) -> Check {
        let (status, cause) = match trial {
            Ok(Ok(())) => (Status::Ok, None),
            Ok(Err(error)) => (self.if_absent, Some(error::cause(&error))),
            Err(needed) => (Status::Untried, Some(format!("needs {needed}"))),
        };
        let is_absent = status == self.if_absent;
        Check {
            group: self.group,
            name: self.name,
            status,
            about: self.about,
            cause,
            cost: is_absent.then_some(self.cost),
            remedy: is_absent.then_some(self.remedy),
        }
    }
}
