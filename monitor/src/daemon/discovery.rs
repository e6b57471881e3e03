//! Finds the processes that the configuration selects.

use super::config::{Config, Settings};
use super::role::PROCESS;
use crate::process::handover::Lineage;
use crate::process::identity::{Identity, JOB_STARTERS, Unverified};
use crate::process::table;
use crate::render::escape::printable;
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::DirEntryExt;
use std::path::PathBuf;
use tracing::warn;

/// A new process is examined at this many scans, since it may be about to exec.
const NEW_PROCESS_SCANS: u32 = 5;
/// Older processes are examined in rotation, this many per scan, to limit a scan's cost.
const OLD_PER_SCAN: usize = 100;
/// Scans between checks of a watched process. A change of program or user is checked at once.
const SCANS_PER_REVIEW: u32 = 10;
/// Daemons that replace themselves with a new process when reconfigured.
const REPLACED: [&str; 2] = ["slurmctld", "slurmd"];
const MAX_WARNINGS: usize = 50;

pub type Claims = BTreeMap<u32, Claim>;

/// The decision to watch one process.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    /// By the time that a claim is acted on, its PID may be another process's.
    pub start_ticks: u64,
    pub target: String,
    pub is_scheduler: bool,
    /// It was found rather than named, so it may already have children worth watching.
    pub discovered: bool,
    pub group: GroupKey,
}

/// Processes with the same key share a thread and a set of probes.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupKey {
    pub settings: Settings,
    pub kind: GroupKind,
}

/// Separates users' programs from scheduler daemons, so that a program that is deliberately slow to
/// read cannot delay the monitoring of a daemon.
#[derive(Clone, Debug, PartialEq)]
pub enum GroupKind {
    Schedulers,
    JobStarters,
    /// One rule's processes, whose forks take its name.
    Target(String),
    /// Watched for a while because someone asked through the socket, and for nobody else.
    Guests,
}

pub struct Discovery {
    /// Each `--pid`, with its start time.
    named: BTreeMap<u32, u64>,
    /// For those of them that a reconfigure may replace.
    lineages: BTreeMap<u32, Lineage>,
    /// Whether to search for processes other than those given with `--pid`.
    searches: bool,
    known: BTreeMap<u32, Known>,
    turn: usize,
    warned: BTreeSet<String>,
}

#[derive(Default)]
struct Known {
    /// The inode of `/proc/PID`, which distinguishes processes that reuse a PID.
    inode: u64,
    scans: u32,
    program_and_user: (Option<PathBuf>, Option<u32>),
    claim: Option<Claim>,
}

impl Claim {
    pub fn still_fits(&self, pid: u32) -> bool {
        table::stat(pid).is_some_and(|stat| stat.starttime == self.start_ticks)
    }
}

impl Discovery {
    pub fn new(named: &[u32], searches: bool) -> Self {
        let pids = named.iter().filter_map(|id| table::process_of(*id));
        let named = pids.filter_map(|pid| Some((pid, table::stat(pid)?.starttime))).collect();
        let (lineages, known, warned) = Default::default();
        Self { named, lineages, searches, known, turn: 0, warned }
    }

    /// Has every process examined again, as a new configuration needs.
    pub fn reconsider(&mut self) {
        self.known.values_mut().for_each(|known| known.scans = NEW_PROCESS_SCANS - 1);
    }

    pub fn scan(&mut self, config: &Config) -> Claims {
        self.update_named();
        let present = if self.searches {
            processes()
        } else {
            self.named.iter().map(|(pid, start)| (*pid, *start)).collect()
        };
        let turns = present.len().div_ceil(OLD_PER_SCAN).max(1);
        self.turn = (self.turn + 1) % turns;
        let mut earlier = std::mem::take(&mut self.known);
        for (pid, inode) in present {
            let same = earlier.remove(&pid).filter(|known| known.inode == inode);
            let mut known = same.unwrap_or(Known { inode, ..Known::default() });
            let is_due = match known.claim {
                Some(_) => {
                    let now = (table::executable(pid), table::effective_user(pid));
                    let before = std::mem::replace(&mut known.program_and_user, now);
                    before != known.program_and_user || known.scans.is_multiple_of(SCANS_PER_REVIEW)
                }
                None => pid as usize % turns == self.turn,
            };
            if known.scans < NEW_PROCESS_SCANS || is_due {
                known.claim = self.examine(pid, config, known.claim.as_ref());
            }
            known.scans = known.scans.saturating_add(1);
            self.known.insert(pid, known);
        }
        self.known.iter().filter_map(|(pid, known)| Some((*pid, known.claim.clone()?))).collect()
    }

    /// A named daemon's successor takes its place.
    fn update_named(&mut self) {
        let has_exited = |pid: &u32, start: &mut u64| {
            table::stat(*pid).is_none_or(|it| it.starttime != *start)
                || Identity::read(*pid).is_none()
        };
        let exited = Vec::from_iter(self.named.extract_if(.., has_exited));
        for lineage in exited.iter().filter_map(|(pid, _)| self.lineages.remove(pid)) {
            let successors = lineage.successors();
            self.named
                .extend(successors.filter_map(|pid| Some((pid, table::stat(pid)?.starttime))));
        }
        for pid in self.named.keys() {
            let is_replaceable =
                || Some(REPLACED.contains(&Identity::read(*pid)?.scheduler_name()?));
            if !self.lineages.contains_key(pid) && is_replaceable() == Some(true) {
                self.lineages.extend(Lineage::of(*pid).map(|lineage| (*pid, lineage)));
            }
        }
    }

    fn examine(&mut self, pid: u32, config: &Config, before: Option<&Claim>) -> Option<Claim> {
        let process = Identity::read(pid)?;
        let scheduler = process.scheduler_name().filter(|name| {
            // A daemon that was verified before stays watched even if its file server has died.
            let proven = before.is_some_and(|it| it.is_scheduler && it.target == *name);
            self.is_genuine(&process, config, proven)
        });
        let rule = config.rules.iter().find(|rule| rule.matches(&process, scheduler));
        let named = self.named.contains_key(&pid);
        if !(named || rule.is_some() || scheduler.is_some() && config.schedulers) || is_ours(pid) {
            return None;
        }
        let target = scheduler.or(rule.map(|rule| &*rule.name)).unwrap_or(PROCESS);
        let kind = match scheduler {
            Some(name) if JOB_STARTERS.contains(&name) => GroupKind::JobStarters,
            Some(_) => GroupKind::Schedulers,
            None => GroupKind::Target(target.into()),
        };
        let settings = rule.map_or(&config.defaults, |rule| &rule.settings).clone();
        Some(Claim {
            start_ticks: table::stat(pid)?.starttime,
            target: target.into(),
            is_scheduler: scheduler.is_some(),
            discovered: !named,
            group: GroupKey { settings, kind },
        })
    }

    /// Warns once about a program that has a daemon's name and is not proved to be one.
    fn is_genuine(&mut self, process: &Identity, config: &Config, proven: bool) -> bool {
        let Some(uid) = process.uid() else { return false };
        let doubt = match process.verify_daemon(|uid| config.is_system_user(uid), proven) {
Ok(()) => return true,
Err(Unverified::RunByUser(uid)) => format!("user {uid} runs it; if that is the scheduler's account, add it to system_users"),
Err(Unverified::NotInstalledByRoot) => "root alone must own it and its folders, outside any container; fix that, or add a [[target]]".into(),
};
        let warning =
            format!("{} is not taken for a scheduler daemon: {doubt}", process.executable);
        // A daemon's fork takes on a user's identity just before it becomes that user's job.
        let is_starting_job = process.scheduler_name().is_some_and(|it| JOB_STARTERS.contains(&it))
            && !config.is_system_user(uid);
        if !is_starting_job
            && process.is_current()
            && self.warned.len() < MAX_WARNINGS
            && self.warned.insert(warning.clone())
        {
            warn!("{}", printable(&warning));
        }
        false
    }
}

fn processes() -> Vec<(u32, u64)> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|it| Some((it.file_name().to_str()?.parse().ok()?, it.ino()))).collect()
}

/// The monitor itself, or one of its helpers.
pub fn is_ours(pid: u32) -> bool {
    let us = std::process::id();
    pid == us || table::stat(pid).is_some_and(|stat| stat.ppid as u32 == us)
}
