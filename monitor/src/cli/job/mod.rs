//! `monitor job`

mod gathered;
mod node;

use super::flags::{self, Analysis, Printing};
use super::{Outcome, say};
use crate::cluster::launcher::{self, Launcher};
use crate::cluster::{self, Allocation, JobState, Scheduler, fan_out, hosts, slurm};
use crate::daemon::socket::DEFAULT_PATH;
use crate::render::types::Report;
use crate::render::words;
use crate::units;
use anyhow::{Context, Result, anyhow, bail, ensure};
use gathered::Gathered;
use itertools::Itertools;
use monitor_core::report::VERSION;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Duration;

/// What a node may take beyond the stall: to start a step, sample, and place the probes.
const ALLOWANCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Arguments {
    /// The job's ID, as squeue or qstat shows it. Without one, every MPI rank on the hosts
    #[arg(required_unless_present_any = ["hosts", "hostfile", "on_node"])]
    id: Option<String>,
    /// Look on these hosts, such as n[01-04],gpu1, and ask no scheduler
    #[arg(long, short = 'w', value_name = "LIST")]
    hosts: Vec<String>,
    /// The same for the hosts in an MPI host file, or in $PBS_NODEFILE
    #[arg(long, value_name = "FILE")]
    hostfile: Option<PathBuf>,
    /// Which scheduler to ask [default: by the ID's form, and the commands on the PATH]
    #[arg(long, conflicts_with_all = ["hosts", "hostfile"])]
    scheduler: Option<Scheduler>,
    /// How to reach the nodes [default: srun for a Slurm job, otherwise ssh]
    #[arg(long, value_name = "PROGRAM")]
    launcher: Option<Program>,
    /// Give up on a node after this long [default: 30s more than --stall]
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    timeout: Option<Duration>,
    /// Where the nodes' daemons listen. Root looks without them unless this is given
    /// [default: /run/lockmon/socket]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Be one node's part of the command
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "srun")]
    on_node: Option<node::Started>,
    #[arg(long, hide = true, requires = "on_node")]
    owner: Option<u32>,
    #[command(flatten)]
    printing: Printing,
    #[command(flatten)]
    analysis: Analysis,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Program {
    Srun,
    Ssh,
    Pdsh,
}

/// What is to be looked at.
struct Subject {
    id: Option<String>,
    nodes: Vec<String>,
    /// None for a list of hosts.
    job: Option<(Scheduler, Allocation)>,
}

pub fn run(arguments: Arguments) -> Outcome {
    if let Some(started) = arguments.on_node {
        let Arguments { id, owner, socket, analysis, .. } = arguments;
        return node::answer(node::Request { started, id, owner, socket }, analysis)
            .map(|()| false);
    }
    let subject = arguments.subject()?;
    let name = subject.id.as_ref().map_or("any MPI run".into(), |id| format!("job {id}"));
    if let Some((_, job)) = &subject.job {
        let caller = rustix::process::geteuid().as_raw();
        ensure!(
            caller == 0 || job.uid.is_none_or(|owner| owner == caller),
            "{name} belongs to another user; only its owner and root may look at it"
        );
        match &job.state {
            JobState::Running => {
                ensure!(!job.nodes.is_empty(), "{name} has no nodes yet; try again")
            }
            JobState::Suspended => return print_suspended(&job.id, &arguments.printing),
            JobState::Other(state) => bail!("{name} is {state}; ask while it runs"),
        }
    }
    let gathered = arguments.gather(&subject)?;
    let report = gathered.finish(&name, &subject.nodes, subject.job.is_some())?;
    arguments.printing.print(&report)?;
    super::outcome([&report])
}

impl Arguments {
    fn subject(&self) -> Result<Subject> {
        self.id.as_deref().map(cluster::check_id).transpose()?;
        if let (Some(id), [], None) = (&self.id, &self.hosts[..], &self.hostfile) {
            let scheduler = self.scheduler.unwrap_or_else(|| Scheduler::of(id));
            let job = scheduler.find(id)?;
            let (id, nodes) = (Some(job.id.clone()), job.nodes.clone());
            return Ok(Subject { id, nodes, job: Some((scheduler, job)) });
        }
        let listed = self.hostfile.as_deref().map(hosts::read).transpose()?.unwrap_or_default();
        let nodes = hosts::expand(&self.hosts.join(","))?.into_iter().chain(listed).unique();
        let nodes = nodes.collect_vec();
        ensure!(!nodes.is_empty(), "the list of hosts is empty; name the job's nodes");
        Ok(Subject { id: self.id.clone(), nodes, job: None })
    }

    /// Each launcher after the first gets the nodes for which the one before it failed outright.
    fn gather(&self, subject: &Subject) -> Result<Gathered> {
        super::raise_descriptor_limit();
        let timeout = self.timeout.unwrap_or(self.analysis.stall() + ALLOWANCE);
        let (mut gathered, mut nodes) = (Gathered::default(), subject.nodes.clone());
        let (launchers, stop) = (self.launchers(subject)?, super::stop_flag()?);
        for launcher in &launchers {
            if nodes.is_empty() || stop.load(Ordering::Relaxed) {
                break;
            }
            let owner = match launcher {
                Launcher::OwnersStep { uid, .. } => Some(*uid),
                _ => None,
            };
            say(format!(
                "asking {} through {}{}, for up to {}",
                words::count(nodes.len(), "node"),
                launcher.program(),
                if owner.is_some() { " as the job's owner" } else { "" },
                words::duration(timeout)
            ));
            let remote = self.node_command(subject, launcher)?;
            let outcomes = fan_out::ask(launcher, &nodes, &remote, timeout, &stop)?;
            for (node, outcome) in std::mem::take(&mut nodes).into_iter().zip(outcomes) {
                match outcome {
                    Ok(view) => gathered.add(&node, view, owner),
                    Err(failure) => {
                        gathered.add_failure(&node, failure.message);
                        nodes.extend((!failure.timed_out).then_some(node));
                    }
                }
            }
        }
        Ok(gathered)
    }

    fn launchers(&self, subject: &Subject) -> Result<Vec<Launcher>> {
        let job = match (self.launcher, &subject.job) {
            (Some(Program::Pdsh), _) => return Ok(vec![Launcher::Pdsh]),
            (None | Some(Program::Srun), Some((Scheduler::Slurm, job))) => job,
            (Some(Program::Srun), _) => {
                bail!("srun needs a Slurm job and no --hosts; use ssh or pdsh")
            }
            _ => return Ok(vec![Launcher::Ssh]),
        };
        // Slurm lets nobody but its owner start a step in a job, not even root.
        let (Some(uid @ 1..), Some(gid), true) = (job.uid, job.gid, is_root()) else {
            return Ok(vec![Launcher::OwnStep { job: job.id.clone() }]);
        };
        let step = match slurm::prepares_nodes_for_jobs()? {
            true => Launcher::OwnersStep { job: job.id.clone(), uid, gid },
            false => Launcher::UnallocatedStep,
        };
        let may_log_in = self.launcher.is_none() && which::which("ssh").is_ok();
        Ok([step].into_iter().chain(may_log_in.then_some(Launcher::Ssh)).collect())
    }

    fn node_command(&self, subject: &Subject, launcher: &Launcher) -> Result<Vec<String>> {
        let monitor = std::env::current_exe().context("cannot find the monitor's own file")?;
        let mut words = match is_root() && !matches!(launcher, Launcher::OwnersStep { .. }) {
            true => launcher::if_trusted(&monitor)?.into_iter().map(Into::into).collect(),
            false => vec![monitor.into_os_string()],
        };
        let is_login = matches!(launcher, Launcher::Ssh | Launcher::Pdsh);
        let part = if is_login { "--on-node=login" } else { "--on-node" };
        words.extend(["job", part].map(Into::into));
        words.extend(subject.id.iter().map(Into::into));
        let owner = subject.job.as_ref().and_then(|(_, job)| job.uid).filter(|_| is_login);
        words.extend(owner.map(|uid| format!("--owner={uid}").into()));
        words.extend(self.analysis.arguments()?);
        // With no daemon, root does better to log in than to look with the owner's rights.
        let default =
            matches!(launcher, Launcher::OwnersStep { .. }).then_some(DEFAULT_PATH.into());
        if let Some(socket) = self.socket.clone().or(default) {
            words.extend(["--socket".into(), std::path::absolute(socket)?.into()]);
        }
        let text = words.into_iter().map(|word| word.into_string());
        text.try_collect().map_err(|path| anyhow!("{} is not UTF-8; rename it", path.display()))
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn print_suspended(id: &str, printing: &Printing) -> Outcome {
    let notes = vec![format!("Job {id} is suspended, which is no hang. It was not looked at.")];
    match printing.json {
        true => printing.print(&Report { version: VERSION, notes, ..Report::default() })?,
        false => flags::print(&format!("NO MPI HANG  job {id}: it is suspended\n"))?,
    }
    Ok(false)
}
