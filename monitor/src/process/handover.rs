//! From Slurm 23.11, a reconfigure starts a new daemon, and the old one exits once that is ready.
//!
//! The new one is started by a double fork, so it is no child of the old. It has the old one's
//! listening sockets, and a variable that names the pipe on which it will report.

use super::sockets::{self, listeners};
use super::{descriptors, environment, table};
use procfs::process::StatFlags;
use std::collections::HashSet;

const PIPE_VARIABLES: [&str; 2] = ["SLURMCTLD_RECONF_PARENT_FD", "SLURMD_RECONF_PARENT_FD"];

/// What identifies a daemon's successors after it has gone.
#[derive(Clone, Debug)]
pub struct Lineage {
    program: String,
    user: u32,
    listeners: HashSet<u64>,
}

impl Lineage {
    /// None unless it is a program of root's that listens.
    pub fn of(pid: u32) -> Option<Self> {
        let (program, user) = (table::system_program(pid)?, table::user(pid)?);
        let listeners = listeners::listeners(pid);
        (!listeners.is_empty()).then_some(Self { program, user, listeners })
    }

    pub fn successors(&self) -> impl Iterator<Item = u32> {
        instances(&self.program, self.user).filter(|pid| {
            was_started_by_one(*pid) && !sockets::inodes(*pid).is_disjoint(&self.listeners)
        })
    }
}

pub fn was_started_by_one(pid: u32) -> bool {
    report_pipe(pid).is_some()
}

/// The new daemon whose report an old one is reading from `fd`.
pub fn awaited_successor(pid: u32, fd: i32) -> Option<u32> {
    let pipe = descriptors::target(pid, fd).filter(|label| label.starts_with("pipe:"))?;
    let writes_it = |other: &u32| {
        report_pipe(*other).and_then(|fd| descriptors::target(*other, fd)).as_ref() == Some(&pipe)
    };
    instances(&table::system_program(pid)?, table::user(pid)?)
        .filter(|it| *it != pid)
        .find(writes_it)
}

/// The descriptor on which it was to report. Its forks and helpers only inherit the variable.
fn report_pipe(pid: u32) -> Option<i32> {
    let stat = table::stat(pid).filter(|it| it.flags & StatFlags::PF_FORKNOEXEC.bits() == 0)?;
    table::program(pid).filter(|program| program.starts_with(&stat.comm))?;
    let variables = environment::variables(pid);
    PIPE_VARIABLES.iter().find_map(|name| variables.get(*name)?.parse().ok())
}

fn instances(program: &str, user: u32) -> impl Iterator<Item = u32> {
    table::pids().into_iter().filter(move |pid| {
        table::program(*pid).as_deref() == Some(program) && table::user(*pid) == Some(user)
    })
}
