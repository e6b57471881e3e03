//! One attempt to tell of a verdict.

use crate::cluster::slurm_control::{Job, Onlookers};
use crate::cluster::{JobState, run, slurm};
use crate::daemon::config::Config;
use crate::daemon::incidents::SavedVerdict;
use crate::process::table;
use crate::render::escape::json_line;
use crate::render::job_record::{self, Saved};
use anyhow::{Result, anyhow, ensure};
use monitor_core::job_record::Channel;
use std::os::unix::process::CommandExt;
use std::time::Duration;

const COMMAND_DEADLINE: Duration = Duration::from_secs(30);
/// `nobody`, as whom the symbol helpers run.
const HELPER_UID: u32 = 65534;

pub enum Attempt {
    Delivered,
    /// The job has gone, or the site has turned the channel off.
    Pointless,
    /// Slurm takes no message for it until it runs again.
    Suspended,
}

pub fn attempt(channel: Channel, verdict: &SavedVerdict, config: &Config) -> Result<Attempt> {
    let SavedVerdict { head, report } = verdict;
    let (Some(record), Some(uid)) = (&head.job, head.uid) else { return Ok(Attempt::Pointless) };
    if !config.jobs.channels.contains(&channel) {
        return Ok(Attempt::Pointless);
    }
    if channel == Channel::Command {
        return run_command(&config.jobs.command, verdict).map(|()| Attempt::Delivered);
    }
    // Asking first also spares a controller that hangs a message which it might deliver twice.
    let Some(job) = Job::find(record.id, uid)? else { return Ok(Attempt::Pointless) };
    let saved = Saved { node: &head.node, at: &head.opened, cleared: head.cleared.as_deref() };
    match (channel, &job.allocation.state, record.ending) {
        (Channel::AdminComment, ..) => job.comment(&job_record::comment(record, &saved, report))?,
        (_, JobState::Running, None) => {
            job.notify(&job_record::message(record, &saved, report), onlookers(uid, config))?
        }
        (_, JobState::Suspended, None) => return Ok(Attempt::Suspended),
        _ => return Ok(Attempt::Pointless),
    }
    Ok(Attempt::Delivered)
}

/// Nothing of the job's is in its arguments or its environment.
fn run_command(words: &[String], verdict: &SavedVerdict) -> Result<()> {
    let Some((program, arguments)) = words.split_first() else { return Ok(()) };
    let mut command = slurm::command(program);
    command.args(arguments).env_remove("NOTIFY_SOCKET").current_dir("/").process_group(0);
    let input = json_line(&verdict.to_incident())?;
    let output = run::to_end(&mut command, input.as_bytes(), COMMAND_DEADLINE)
        .map_err(|error| anyhow!("cannot run {program}: {error}; check `command` in [jobs]"))?;
    ensure!(
        output.status.success(),
        "{program} ended with {}: {}",
        output.status,
        output.complaint
    );
    Ok(())
}

/// Whether any ordinary user but the owner has a process on this node.
fn onlookers(owner: u32, config: &Config) -> Onlookers {
    let is_stranger = |uid| uid != owner && uid != HELPER_UID && !config.is_system_user(uid);
    match table::pids().into_iter().filter_map(table::user).any(is_stranger) {
        true => Onlookers::Some,
        false => Onlookers::None,
    }
}
