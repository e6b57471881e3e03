//! The ways to start a command on other nodes.

use super::slurm;
use anyhow::{Context, Result};
use itertools::Itertools;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Signal, set_parent_process_death_signal, setsid};
use std::io::{Seek, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

/// The most Slurm steps to start. A node that is down can block its whole step, so nodes are spread
/// over many steps, but one step per node would not scale.
const MAX_STEPS: usize = 32;
const SSH_OPTIONS: [&str; 3] = ["-oBatchMode=yes", "-oConnectTimeout=15", "-oRequestTTY=no"];
/// All else in root's environment may be a secret, which the job's owner could read from `srun`.
const HARMLESS_VARIABLES: [&str; 2] = ["PATH", "LD_LIBRARY_PATH"];

#[derive(Clone, Debug, PartialEq)]
pub enum Launcher {
    /// Steps in the caller's own job.
    OwnStep {
        job: String,
    },
    /// Steps in a user's job, which root can start only by becoming that user.
    OwnersStep {
        job: String,
        uid: u32,
        gid: u32,
    },
    /// Root's steps outside any job.
    UnallocatedStep,
    Ssh,
    Pdsh,
}

impl Launcher {
    pub fn program(&self) -> &'static str {
        match self {
            Self::Ssh => "ssh",
            Self::Pdsh => "pdsh",
            _ => "srun",
        }
    }

    /// The user through whose hands the answers pass.
    pub fn owner(&self) -> Option<u32> {
        match self {
            Self::OwnersStep { uid, .. } => Some(*uid),
            _ => None,
        }
    }

    /// How many of a job's nodes one command reaches. All commands run at once, since a verdict
    /// needs every rank to be quiet during the same time.
    pub fn nodes_per_command(&self, nodes: usize) -> usize {
        match self {
            Self::Ssh => 1,
            Self::Pdsh => nodes.max(1),
            _ => nodes.div_ceil(MAX_STEPS).max(1),
        }
    }

    /// Runs the program and arguments in `remote` on each of `nodes`.
    pub fn command(&self, nodes: &[String], remote: &[String]) -> Result<Command> {
        let shell_line = || shlex::try_join(remote.iter().map(String::as_str));
        let mut command = slurm::command(self.program());
        command.stdin(Stdio::null());
        match self {
            Self::Ssh => drop(command.args(SSH_OPTIONS).arg("--").args(nodes).arg(shell_line()?)),
            Self::Pdsh => {
                let mut list = tempfile::tempfile()?;
                writeln!(list, "{}", nodes.join("\n"))?;
                list.rewind()?;
                let (kind, more) = ("PDSH_RCMD_TYPE", "PDSH_SSH_ARGS_APPEND");
                let own = std::env::var(more).unwrap_or_default();
                command.env(kind, std::env::var_os(kind).unwrap_or("ssh".into()));
                command.env(more, format!("{own} {}", SSH_OPTIONS.join(" ")));
                command.args(["-K", "-b", "-f", &nodes.len().to_string(), "-w", "-"]).stdin(list);
                // pdsh would put a host's name in place of `%h`.
                command.arg(shell_line()?.replace('%', "%%"));
            }
            Self::UnallocatedStep => step(command.arg("--no-allocate"), nodes, remote),
            Self::OwnStep { job } => {
                step(command.args(["--overlap", "--jobid", job]), nodes, remote)
            }
            Self::OwnersStep { job, uid, gid } => {
                command = as_user("srun", *uid, *gid)?;
                step(command.args(["--overlap", "--jobid", job]), nodes, remote);
            }
        }
        // Without our terminal, it can neither ask for a password nor type into root's shell.
        let detach = || {
            setsid()?;
            Ok(set_parent_process_death_signal(Some(Signal::TERM))?)
        };
        // SAFETY: the closure makes two system calls; it neither allocates nor takes a lock.
        unsafe { command.pre_exec(detach) };
        Ok(command)
    }
}

fn step(srun: &mut Command, nodes: &[String], remote: &[String]) {
    srun.args(["--nodelist", &nodes.join(",")])
        .args([format!("--nodes={}", nodes.len()), format!("--ntasks={}", nodes.len())])
        .args(["--ntasks-per-node=1", "--mpi=none", "--cpu-bind=none", "--job-name=lockmon"])
        .args(["--kill-on-bad-exit=0", "--wait=0", "--input=none", "--chdir=/", "--quiet"])
        .args(remote);
}

/// The user can take control of this process, so it gets nothing of root's: no group, variable,
/// descriptor or keyring.
fn as_user(program: &str, uid: u32, gid: u32) -> Result<Command> {
    let path = which::which(program).ok();
    let mut command =
        Command::new(path.with_context(|| format!("cannot run {program}; put it on the PATH"))?);
    let names = HARMLESS_VARIABLES.into_iter().chain(slurm::CONNECTION_VARIABLES);
    let variables = names.filter_map(|name| Some((name, std::env::var_os(name)?)));
    command.env_clear().envs(variables).uid(uid).gid(gid).current_dir("/").stdin(Stdio::null());
    for fd in crate::process::descriptors::all(std::process::id()).into_iter().filter(|it| *it > 2)
    {
        // SAFETY: the descriptor is only flagged, and a closed one, as that of the listing, fails.
        let _ = fcntl_setfd(unsafe { BorrowedFd::borrow_raw(fd) }, FdFlags::CLOEXEC);
    }
    let leave_keyring = || {
        // SAFETY: with a null name, the call reads no memory. It fails only without keyrings.
        unsafe { libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, 0usize) };
        Ok(())
    };
    // SAFETY: the closure makes one system call; it neither allocates nor takes a lock.
    unsafe { command.pre_exec(leave_keyring) };
    Ok(command)
}

/// A command prefix that runs `program` on a node only if nobody untrusted could have replaced it
/// there. Each node has its own `/tmp`, for example, which the job's owner can write to.
pub fn if_trusted(program: &Path) -> Result<Vec<String>> {
    let paths = program.ancestors().collect_vec().into_iter().rev();
    let here: Vec<_> = paths.clone().map(std::fs::metadata).try_collect()?;
    let owners = here.iter().map(MetadataExt::uid).chain([0]).unique();
    let groups = here.iter().filter(|it| it.mode() & 0o020 != 0).map(MetadataExt::gid).chain([0]);
    let owners = owners.map(|uid| format!("-uid {uid}")).join(" -o ");
    let groups = groups.unique().map(|gid| format!("-gid {gid}")).join(" -o ");
    let paths: Option<Vec<_>> = paths.map(Path::to_str).collect();
    let paths = paths.context("the monitor's own path is not UTF-8; install it elsewhere")?;
    // A symbolic link has every permission, so it is refused too.
    let is_safe = format!(
        "\\( {owners} \\) \\( -type d -perm -1000 -o -not -perm /002 \\( -not -perm /020 -o {groups} \\) \\)"
    );
    let script = format!(
        "doubt=$(find {} -maxdepth 0 -not \\( {is_safe} \\) -print -quit) && test -z \"$doubt\" && \
         exec \"$@\"; echo \"${{doubt:+another user could have changed $doubt; }}install the \
         monitor at $1 on every node, where only root can write\" >&2; exit 126",
        shlex::try_join(paths.iter().copied())?
    );
    let program = paths.last().copied().unwrap_or_default();
    Ok(["/bin/sh", "-c", &script, "sh", program].map(String::from).into())
}
