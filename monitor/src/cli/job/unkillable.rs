//! `monitor job --unkillable`, which Slurm runs when SIGKILL has not ended a step.

use crate::cli::{Outcome, output};
use crate::cluster::slurm_steps::Step;
use crate::daemon::incidents::text;
use crate::daemon::socket::protocol::{MAX_PIDS, Request};
use crate::daemon::socket::{DEFAULT_PATH, client};
use crate::process::table;
use anyhow::Context;
use std::path::Path;

pub fn save(id: &str, step: &str, socket: Option<&Path>) -> Outcome {
    let job = id.parse().ok().with_context(|| {
        format!("`{id}` is not a job's plain number; give the value of SLURM_JOB_ID")
    })?;
    let step = Step::new(job, step)?;
    let mut pids = step.processes();
    pids.retain(|pid| table::tids(*pid).into_iter().any(table::is_alive));
    pids.truncate(MAX_PIDS);
    let request = Request::Unkillable { job, step: step.name, pids };
    for saved in client::verdicts(socket.unwrap_or(DEFAULT_PATH.as_ref()), &request)? {
        output::print(&text::of_job(&saved.head, &saved.report, false))?;
    }
    Ok(false)
}
