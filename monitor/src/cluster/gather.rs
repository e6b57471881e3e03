//! Chooses how to reach a job's nodes, and asks each for its view.

use super::gathered::Gathered;
use super::launcher::{self, Launcher};
use super::{Allocation, Scheduler, fan_out, slurm};
use anyhow::{Context, Result, anyhow, bail};
use itertools::Itertools;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Program {
    Srun,
    Ssh,
    Pdsh,
}

/// What is to be looked at.
pub struct Subject {
    pub id: Option<String>,
    pub nodes: Vec<String>,
    /// None for a list of hosts.
    pub job: Option<(Scheduler, Allocation)>,
}

pub struct Method<'a> {
    pub launcher: Option<Program>,
    pub timeout: Duration,
    /// The daemons to ask. Without it, root looks for itself where it can.
    pub socket: Option<PathBuf>,
    pub usual_socket: &'a Path,
    /// What one node's answer may take in memory, if the job's owner could have made it up.
    pub max_untrusted_memory: usize,
    /// More flags for each node's part.
    pub flags: Vec<OsString>,
}

impl Subject {
    pub fn of(scheduler: Scheduler, job: Allocation) -> Self {
        Self { id: Some(job.id.clone()), nodes: job.nodes.clone(), job: Some((scheduler, job)) }
    }
}

impl Method<'_> {
    /// Each launcher after the first gets the nodes for which the one before it failed outright.
    /// `announce` hears of each launcher, with its number of nodes.
    pub fn gather(
        &self,
        subject: &Subject,
        stop: &AtomicBool,
        announce: impl Fn(&Launcher, usize),
    ) -> Result<Gathered> {
        let (mut gathered, mut nodes) = (Gathered::default(), subject.nodes.clone());
        for launcher in &self.launchers(subject)? {
            if nodes.is_empty() || stop.load(Ordering::Relaxed) {
                break;
            }
            announce(launcher, nodes.len());
            let remote = self.node_command(subject, launcher)?;
            let memory = launcher.owner().map_or(usize::MAX, |_| self.max_untrusted_memory);
            let outcomes = fan_out::ask(launcher, &nodes, &remote, self.timeout, memory, stop)?;
            for (node, outcome) in std::mem::take(&mut nodes).into_iter().zip(outcomes) {
                match outcome {
                    Ok(view) => gathered.add(&node, view, launcher.owner()),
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
        words.extend(self.flags.clone());
        // With no daemon, root does better to log in than to look with the owner's rights.
        let default =
            matches!(launcher, Launcher::OwnersStep { .. }).then_some(self.usual_socket.into());
        if let Some(socket) = self.socket.clone().or(default) {
            words.extend(["--socket".into(), std::path::absolute(socket)?.into()]);
        }
        let text = words.into_iter().map(|word| word.into_string());
        text.try_collect().map_err(|path| anyhow!("{} is not UTF-8; rename it", path.display()))
    }
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
