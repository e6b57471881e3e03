//! Which scheduler daemons and jobs are on this node.

use crate::daemon::config::Config;
use crate::daemon::discovery::is_ours;
use crate::process::identity::{Identity, may_be_daemon};
use crate::process::{environment, table};
use crate::top::subject::Subject;
use itertools::Itertools;
use monitor_core::mpi::identity;
use monitor_core::observation::job::JobKey;
use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

/// What each process was found to be part of, by its PID, start time and name.
#[derive(Default)]
pub struct ProcessScan(HashMap<(u32, u64, String), Option<Subject>>);

impl ProcessScan {
    pub fn take(&mut self) -> BTreeMap<Subject, Vec<u32>> {
        let mut earlier = std::mem::take(&mut self.0);
        let mut subjects = BTreeMap::<_, Vec<_>>::new();
        for pid in table::pids().into_iter().sorted() {
            let Some(stat) = table::stat(pid) else { continue };
            if stat.state == 'Z' && stat.num_threads == 1 {
                continue;
            }
            let key = (pid, stat.starttime, stat.comm);
            let subject = earlier.remove(&key).unwrap_or_else(|| classify(pid));
            if let Some(subject) = &subject {
                subjects.entry(subject.clone()).or_default().push(pid);
            }
            self.0.insert(key, subject);
        }
        subjects
    }

    pub fn members(&mut self, subject: &Subject) -> Vec<u32> {
        match subject {
            Subject::Processes { pids, tree: false } => pids.clone(),
            Subject::Processes { pids, tree: true } => {
                let descendants = table::descendants(pids).into_iter();
                let others = descendants.filter(|pid| table::is_alive(*pid) && !is_ours(*pid));
                pids.iter().copied().chain(others).collect()
            }
            _ => self.take().remove(subject).unwrap_or_default(),
        }
    }
}

/// The jobs here with this ID, or with this number before a PBS server's name. Any user can
/// claim an ID, so each user's is a job of its own.
pub fn jobs_called(text: &str) -> Vec<JobKey> {
    let fits = |id: &str| id == text || id.split('.').next() == Some(text);
    let jobs = ProcessScan::default().take().into_keys().filter_map(|subject| match subject {
        Subject::Job(key) => Some(key),
        _ => None,
    });
    jobs.filter(|key| key.id.as_deref().is_some_and(fits)).collect()
}

/// By their name, or else by their executable's.
pub fn processes_called(name: &str) -> Vec<u32> {
    let all = table::pids().into_iter().filter(|pid| table::is_alive(*pid) && !is_ours(*pid));
    let is_named = |pid: &u32| table::stat(*pid).is_some_and(|stat| stat.comm == name);
    let (named, others): (Vec<_>, Vec<_>) = all.sorted().partition(is_named);
    let runs = |pid: &u32| table::executable(*pid).is_some_and(|path| path.ends_with(name));
    if named.is_empty() { others.into_iter().filter(runs).collect() } else { named }
}

fn classify(pid: u32) -> Option<Subject> {
    let process = Identity::read(pid).filter(|_| !is_ours(pid))?;
    let tid = table::tids(pid).into_iter().find(|it| table::is_alive(*it))?;
    if process.scheduler_name().is_some() && may_be_daemon(tid, is_system_user) {
        return Some(Subject::Processes { pids: vec![pid], tree: false });
    }
    let member = identity::identify(&environment::job_clues(pid, tid)?.0)?;
    match member.id {
        Some(_) => Some(Subject::Job(JobKey { run: None, ..member.key() })),
        None => member.rank.map(|_| Subject::Job(member.key())),
    }
}

/// By the daemon's defaults, since its configuration is not at hand.
fn is_system_user(uid: u32) -> bool {
    static DEFAULTS: LazyLock<Option<Config>> =
        LazyLock::new(|| Config::parse("", &Default::default()).ok());
    DEFAULTS.as_ref().is_some_and(|config| config.is_system_user(uid))
}
