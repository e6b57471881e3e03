//! What Slurm's commands say of a job.

use super::{Allocation, JobState, output};
use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use std::path::Path;
use std::process::Command;

/// How a client finds the cluster and its authentication service. They hold no secret.
pub const CONNECTION_VARIABLES: [&str; 3] =
    ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_SACK_SOCKET"];
/// The caller's own credential.
const TOKEN_VARIABLE: &str = "SLURM_JWT";

pub fn is_id(id: &str) -> bool {
    id.starts_with(|it: char| it.is_ascii_digit())
        && id.chars().all(|it| it.is_ascii_digit() || "_+".contains(it))
}

pub fn find(id: &str) -> Result<Allocation> {
    ensure!(is_id(id), "`{id}` is not a Slurm job ID; give one as `squeue` shows it, such as 4711");
    let options = ["--noheader", "--states=all", "--format=%A %T %U %G %N", "--jobs", id];
    let listing = output(command("squeue").args(options));
    let listing = listing.with_context(|| format!("cannot find job {id}"))?;
    ensure!(listing.lines().count() < 2, "job {id} has several parts; name one, as `squeue` does");
    allocation(listing.split_whitespace())?
        .with_context(|| format!("there is no job {id}; `squeue` lists those that exist"))
}

/// From the fields that `squeue` prints for `%A %T %U %G %N`.
pub(super) fn allocation<'a>(
    mut fields: impl Iterator<Item = &'a str>,
) -> Result<Option<Allocation>> {
    let Some((number, state, uid, gid)) = fields.next_tuple() else { return Ok(None) };
    let expand = |list| output(command("scontrol").args(["show", "hostnames", list]));
    let nodes = fields.next().map(expand).transpose()?.unwrap_or_default();
    Ok(Some(Allocation {
        id: number.into(),
        state: match state {
            "RUNNING" => JobState::Running,
            "SUSPENDED" | "STOPPED" => JobState::Suspended,
            other => JobState::Other(other.to_lowercase()),
        },
        uid: uid.parse().ok(),
        gid: gid.parse().ok(),
        nodes: nodes.lines().unique().map(String::from).collect(),
    }))
}

/// Whether starting a new job on a node runs anything of the site's there. A step outside any job
/// counts as a new job, and a prolog may clear the node of processes, or drain it by failing.
pub fn prepares_nodes_for_jobs() -> Result<bool> {
    let config = output(command("scontrol").args(["show", "config"]))?;
    Ok(has_job_hooks(&config, Path::exists))
}

fn has_job_hooks(config: &str, exists: impl Fn(&Path) -> bool) -> bool {
    let settings = config.lines().filter_map(|line| line.split_once('='));
    let mut settings = settings.map(|(key, value)| (key.trim(), value.trim()));
    let spank = settings.clone().find(|(key, _)| *key == "SLURM_CONF");
    let spank = spank.map(|(_, file)| Path::new(file).with_file_name("plugstack.conf"));
    spank.is_none_or(|file| exists(&file))
        || settings.any(|(key, value)| {
            let is_set = !matches!(value, "" | "(null)" | "none") && !value.ends_with("/none");
            // From 24.05 there may be several prologs: `Prolog[0]`.
            match key.split('[').next().unwrap_or_default() {
                "Prolog" | "PrologFlags" | "PlugStackConfig" => is_set,
                "JobContainerType" | "NamespaceType" => is_set,
                "PrEpPlugins" => is_set && value != "prep/script",
                _ => false,
            }
        })
}

/// The job's processes on this node, apart from Slurm's own and those of the step that asks.
pub fn processes(id: &str) -> Result<Vec<u32>> {
    let is_inside = std::env::var("SLURM_JOB_ID").is_ok_and(|own| own == id);
    let own_step = std::env::var("SLURM_STEP_ID").ok().filter(|_| is_inside);
    let listing = command("scontrol").args(["listpids", id]).output();
    let listing = listing.context("cannot run scontrol; put it on the PATH")?;
    let complaint = String::from_utf8_lossy(&listing.stderr).lines().join("; ");
    // It fails on a node of the job's on which no step runs.
    let is_empty =
        ["does not exist on node", "no steps for job"].iter().any(|it| complaint.contains(it));
    ensure!(listing.status.success() || is_empty, "scontrol says `{complaint}`");
    let listing = String::from_utf8_lossy(&listing.stdout);
    let rows = listing.lines().filter_map(|line| line.split_whitespace().next_tuple());
    let others = rows.filter(|(_, _, step)| own_step.as_deref() != Some(step));
    let pids = others.filter_map(|(pid, ..)| pid.parse().ok());
    let is_jobs = |pid: &u32| crate::process::table::name(*pid) != "slurmstepd";
    Ok(pids.filter(is_jobs).unique().collect())
}

/// Without the variables that would apply the caller's own job or defaults to it.
pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if is_option(&name.to_string_lossy()) {
            command.env_remove(name);
        }
    }
    command
}

fn is_option(variable: &str) -> bool {
    ["SLURM_", "SRUN_", "SQUEUE_", "SCONTROL_"].iter().any(|it| variable.starts_with(it))
        && !CONNECTION_VARIABLES.contains(&variable)
        && variable != TOKEN_VARIABLE
}

#[test]
fn any_hook_or_doubt_rules_out_a_step_outside_the_job() {
    let bare = "Prolog = (null)\nPrologSlurmctld = /p\nJobContainerType = job_container/none\n\
                PrEpPlugins = prep/script\nSLURM_CONF = /etc/slurm/slurm.conf\n";
    assert!(!has_job_hooks(bare, |_| false));
    assert!(has_job_hooks(bare, |file| file == Path::new("/etc/slurm/plugstack.conf")));
    assert!(has_job_hooks("", |_| false));
    for hook in [
        "Prolog = /p",
        "Prolog[0] = /p",
        "PrologFlags = Alloc,Contain",
        "NamespaceType = namespace/tmpfs",
        "PrEpPlugins = prep/script,prep/site",
    ] {
        assert!(has_job_hooks(&format!("{bare}{hook}\n"), |_| false), "{hook}");
    }
}
