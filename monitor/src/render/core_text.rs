//! What a core file shows that is no finding, in words.

use super::types::{CoreFacts, Finding, Held, Report, ThreadFacts};
use super::{finding_text, job_text, locks, subjects, words};
use itertools::Itertools;
use monitor_core::observation::process::Process;
use monitor_core::report::finding::Kind;
use std::cmp::Reverse;

const MAX_SHOWN: usize = 8;

/// For a core in which threads wait for locks, and nothing proves a hang.
pub fn headline(report: &Report, core: &CoreFacts) -> Option<String> {
    let held = as_finding(report, core.held.first()?);
    let (kind, doubt) = match knows_every_holder(core) {
        true => ("LOCK HELD", ""),
        false => ("NO FINDING", "; a deadlock is not ruled out"),
    };
    Some(format!("{kind}  {} ({})  {}{doubt}", held.process, held.pid, summary(&held)))
}

fn knows_every_holder(core: &CoreFacts) -> bool {
    core.held.iter().all(|held| {
        let is_seen = |thread: &ThreadFacts| thread.stack.is_some();
        !held.holders.is_empty()
            && held.holders.iter().all(is_seen)
            && held.locks.iter().all(|it| it.unknown_holders == 0)
    })
}

pub fn advice(core: &CoreFacts) -> Option<&'static str> {
    core.held.first().map(|_| match knows_every_holder(core) {
        true => "a core cannot show for how long. If the process was hung, start with what the holder was doing.",
        false => "a core does not record readers, spin locks' holders or other processes. Start from the stacks, with --threads.",
    })
}

/// A section for each group of waiters, and one for the ranks.
pub fn sections(report: &Report, core: &CoreFacts) -> Vec<Vec<String>> {
    let held = core.held.iter().take(MAX_SHOWN).enumerate().map(|(index, held)| {
        let held = as_finding(report, held);
        let is_headline = index == 0 && report.findings.is_empty();
        let title = (!is_headline).then(|| [format!("Also, {}", summary(&held)), String::new()]);
        let next = advice(core).filter(|_| is_headline).map(|it| format!("  Next: {it}"));
        title.into_iter().flatten().chain(finding_text::evidence(&held)).chain(next).collect()
    });
    held.chain([rank_lines(core)]).collect()
}

/// Held locks have the same parts as a long hold, and are shown as one is, without its verdict.
pub fn as_finding(report: &Report, held: &Held) -> Finding {
    let pid = held.waiters.first().map(|thread| thread.id.pid);
    let process = report.processes.iter().find(|it| Some(it.pid) == pid);
    Finding {
        culprits: held.holders.clone(),
        victims: held.waiters.clone(),
        candidates: held.candidates.clone(),
        locks: held.locks.clone(),
        ..Finding::new(Kind::LongHold, process.unwrap_or(&Process::default()))
    }
}

fn summary(held: &Finding) -> String {
    let waiters = words::count(held.victims.len(), "thread");
    let Some(holder) = held.culprits.first() else {
        return format!(
            "{waiters} waited for {}, whose holder is unknown",
            words::list(locks::names_in(held).first(), 1)
        );
    };
    let doing = holder.doing.as_ref().map(|doing| format!(" and was {doing}")).unwrap_or_default();
    let locks = words::list(holder.holds.iter().map(|hold| &hold.lock.name), 3);
    format!("thread {} held {locks}{doing}; {waiters} waited", holder.id.tid)
}

pub fn rank_lines(core: &CoreFacts) -> Vec<String> {
    let groups = core.ranks.iter().into_group_map_by(|rank| &rank.path).into_iter();
    let groups = groups
        .map(|(path, all)| (all.iter().map(|it| it.rank).sorted().dedup().collect_vec(), path));
    let mut groups =
        groups.sorted_by_key(|(ranks, _)| (Reverse(ranks.len()), ranks[0])).collect_vec();
    let hidden: usize =
        groups.split_off(groups.len().min(MAX_SHOWN)).iter().map(|it| it.0.len()).sum();
    let rows = groups
        .iter()
        .sorted_by_key(|it| it.0[0])
        .map(|(ranks, path)| (subjects::ranks(ranks), job_text::steps(path, 0)))
        .collect_vec();
    let width = rows.iter().map(|row| row.0.len()).max().unwrap_or(0);
    let rows = rows.into_iter().map(|(ranks, path)| format!("  {ranks:width$}  {path}"));
    let title = (!core.ranks.is_empty())
        .then(|| "Where the ranks were. Cores cannot show whether their calls complete.".into());
    title
        .into_iter()
        .chain(rows)
        .chain((hidden > 0).then(|| {
            format!("  {} elsewhere; --json has them all.", words::count(hidden, "more rank"))
        }))
        .collect()
}
