//! Gets an answer from the groups that watch the processes in question.

use super::privacy::Peer;
use super::protocol::{MAX_PIDS, Processes};
use crate::daemon::discovery::{GroupKind, is_ours};
use crate::daemon::group::Handle;
use crate::daemon::group::question::Question;
use crate::daemon::{Shared, lock};
use crate::process::table;
use crate::render::convert::ToText;
use crate::render::types::Report;
use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use monitor_core::merge;
use monitor_core::observation::process::Process;
use monitor_core::report::answer::Answer;
use monitor_core::report::scope;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

const DEADLINE: Duration = Duration::from_secs(10);
const NO_ANSWER: &str =
    "it could not look at the process in time; check its log, or run as root without the daemon";

pub fn processes(request: &Processes, peer: Peer, shared: &Shared) -> Result<Answer> {
    ensure!((1..=MAX_PIDS).contains(&request.pids.len()), "name 1 to {MAX_PIDS} processes");
    let starts: BTreeMap<u32, u64> = request.pids.iter().map(|id| peer.find(*id)).try_collect()?;
    for (pid, start) in &starts {
        if group_of(*pid, shared).is_none_or(|group| group.key.kind == GroupKind::Guests) {
            ensure!(request.invite && !is_ours(*pid), "it does not watch pid {pid}");
            lock(&shared.guests).invite(*pid, *start, peer.uid)?;
        }
    }
    let answer = ask_groups(starts.keys().copied().collect(), request.all_threads, shared)?;
    for (pid, start) in starts {
        let is_it = |it: &Process| (it.pid, it.start_ticks) == (pid, start);
        ensure!(
            answer.report.processes.iter().any(is_it) && peer.find(pid)? == (pid, start),
            "pid {pid} has exited"
        );
    }
    Ok(peer.redact(answer))
}

/// A job's processes as `reader` may see them. Those that are not watched, or not the reader's own,
/// are left out, and so are those that exit meanwhile.
pub fn of_job(pids: &[u32], reader: Peer, shared: &Shared) -> Result<Report> {
    let is_watched =
        |pid: &u32| group_of(*pid, shared).is_some_and(|it| it.key.kind != GroupKind::Guests);
    let pids = pids.iter().copied().filter(is_watched).filter(|pid| reader.may_see(*pid));
    let pids = BTreeSet::from_iter(pids);
    let report = reader.redact(ask_groups(pids.clone(), true, shared)?).report;
    Ok(Report { contention: None, ..scope::restrict(report, &pids).to_text() })
}

fn ask_groups(mut pids: BTreeSet<u32>, all_threads: bool, shared: &Shared) -> Result<Answer> {
    let deadline = Instant::now() + DEADLINE;
    let mut replies = Vec::new();
    while let Some(first) = pids.first().copied() {
        let Some(group) = group_of(first, shared) else {
            ensure!(Instant::now() < deadline && table::is_alive(first), NO_ANSWER);
            std::thread::sleep(Duration::from_millis(20));
            continue;
        };
        let (view, (reply, receiver)) = (group.view(), mpsc::channel());
        let pids = pids.extract_if(.., |pid| *pid == first || view.pids.contains(pid)).collect();
        group.ask(Question { pids, all_threads, deadline, reply });
        replies.push(receiver);
    }
    let left = || deadline.saturating_duration_since(Instant::now());
    let answers: Option<Vec<_>> = replies.iter().map(|it| it.recv_timeout(left()).ok()).collect();
    Ok(combine(answers.context(NO_ANSWER)?))
}

/// The metrics show the same to anyone on the node.
pub fn targets(shared: &Shared) -> BTreeMap<String, usize> {
    let mut targets = BTreeMap::new();
    for (name, count) in shared
        .groups()
        .iter()
        .filter(|it| it.key.kind != GroupKind::Guests)
        .flat_map(|it| it.view().targets.clone())
    {
        *targets.entry(name).or_default() += count;
    }
    targets
}

/// The group that watches `pid`, preferring a configured group to the guest group.
fn group_of(pid: u32, shared: &Shared) -> Option<Arc<Handle>> {
    let groups = shared.groups().into_iter();
    let watching = groups.filter(|it| !it.is_stopping() && it.view().pids.contains(&pid));
    watching.min_by_key(|group| group.key.kind == GroupKind::Guests)
}

fn combine(answers: Vec<Answer>) -> Answer {
    let undecided = answers.iter().any(|answer| answer.undecided);
    let (reports, queues): (Vec<_>, Vec<_>) =
        answers.into_iter().map(|it| (it.report, it.queues)).unzip();
    Answer { report: merge::combine(reports), queues: queues.concat(), undecided }
}
