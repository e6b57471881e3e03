//! Finding a job's nodes, and running the monitor on each of them.

pub mod answer;
pub mod errand;
pub mod fan_out;
pub mod gather;
pub mod gathered;
pub mod hosts;
pub mod launcher;
pub mod pbs;
pub mod processes;
pub mod run;
pub mod slurm;
pub mod slurm_control;
pub mod slurm_steps;

use anyhow::{Result, anyhow, ensure};
use std::process::Command;
use std::time::Duration;

/// Far beyond a scheduler's own time limits, which do not cover a dead authentication service.
const COMMAND_DEADLINE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Scheduler {
    Slurm,
    /// OpenPBS, PBS Professional or Torque
    #[value(alias = "torque")]
    Pbs,
}

/// A job, as its scheduler describes it.
#[derive(Clone, Debug, PartialEq)]
pub struct Allocation {
    /// As the job's processes know it: under Slurm, the plain number of an array's element.
    pub id: String,
    pub state: JobState,
    /// None if the scheduler gives only a name, which this machine does not know.
    pub uid: Option<u32>,
    /// Only from Slurm.
    pub gid: Option<u32>,
    /// Without duplicates.
    pub nodes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum JobState {
    Running,
    Suspended,
    /// Any other state, as the scheduler names it.
    Other(String),
}

impl Scheduler {
    /// Slurm comes first, since its sites often have a `qstat` that only translates.
    pub fn of(id: &str) -> Self {
        let has = |program| which::which(program).is_ok();
        let is_pbs = pbs::is_id(id) && (!slurm::is_id(id) || !has("squeue") && has("qstat"));
        if is_pbs { Self::Pbs } else { Self::Slurm }
    }

    pub fn find(self, id: &str) -> Result<Allocation> {
        match self {
            Self::Slurm => slurm::find(id),
            Self::Pbs => pbs::find(id),
        }
    }
}

pub fn check_id(id: &str) -> Result<()> {
    ensure!(
        slurm::is_id(id) || pbs::is_id(id),
        "`{id}` is not a job ID; give one as `squeue` or `qstat` shows it, such as 4711 or \
         4711[2].server"
    );
    Ok(())
}

/// What one of a scheduler's commands prints.
fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = run::to_end(command, b"", COMMAND_DEADLINE).map_err(|error| {
        anyhow!("cannot run {program}: {error}; put it on the PATH, or name the nodes with --hosts")
    })?;
    ensure!(
        output.status.success(),
        "{program} says `{}`; check the ID, or name the nodes with --hosts",
        output.complaint
    );
    Ok(output.text)
}
