//! One finding in words: the verdict, the evidence, and what to do.

use super::types::{Finding, HoldFacts, LockFacts, LockRef, ThreadFacts, Work};
use super::{job_text, locks, stack_text, subjects, words};
use itertools::Itertools;
use monitor_core::observation::ids::{Access, LockKind};
use monitor_core::observation::lock::{Evidence, Place, Presence};
use monitor_core::observation::names;
use monitor_core::report::finding::Kind;

const FRAMES: usize = 7;
/// Culprits, candidates and groups of victims shown in full; JSON has them all.
const MAX_SHOWN: usize = 4;

/// The lines are not yet safe to print.
pub fn lines(finding: &Finding) -> Vec<String> {
    lines_with_indents(finding).into_iter().map(|(line, _)| line).collect()
}

/// A line that has a label comes with the column at which its text starts, for wrapping.
pub fn lines_with_indents(finding: &Finding) -> Vec<(String, Option<usize>)> {
    if matches!(finding.kind, Kind::MpiHang | Kind::CpuConfinement) {
        let next = vec![format!("  Next: {}", finding.verdict.advice)];
        let parts =
            [vec![headline(finding)], job_text::evidence(finding), victim_lines(finding), next];
        return plain(parts.concat()).collect();
    }
    let start = [
        vec![headline(finding)],
        Vec::from_iter(message(finding).map(|it| format!("  {it}"))),
        vec![String::new()],
    ];
    let end = finding.verdict.explanation.iter().map(|sentence| format!("  {sentence}"));
    let end = end.chain([format!("  Next: {}", finding.verdict.advice)]).collect();
    plain(start.concat()).chain(evidence_with_indents(finding)).chain(plain(end)).collect()
}

/// The threads and locks, without the verdict.
pub fn evidence(finding: &Finding) -> Vec<String> {
    evidence_with_indents(finding).into_iter().map(|(line, _)| line).collect()
}

/// What the process printed as it aborted.
pub fn message(finding: &Finding) -> Option<String> {
    Some(format!("Its last message: {}", finding.signal.as_ref()?.message.as_ref()?))
}

fn plain(lines: Vec<String>) -> impl Iterator<Item = (String, Option<usize>)> {
    lines.into_iter().map(|line| (line, None))
}

fn evidence_with_indents(finding: &Finding) -> Vec<(String, Option<usize>)> {
    let mut lines = Vec::new();
    let culprits = if finding.kind == Kind::LockOrder { &[][..] } else { &finding.culprits };
    for culprit in culprits.iter().take(MAX_SHOWN) {
        lines.extend(labelled(culprit.id.tid, thread_rows(finding, culprit)));
    }
    if culprits.len() > MAX_SHOWN {
        let rest = words::list(culprits[MAX_SHOWN..].iter().map(|it| it.id.tid), 8);
        lines.extend(plain(vec![format!("  And likewise threads {rest}."), String::new()]));
    }
    for order in &finding.orders {
        let rows = vec![
            ("took", order.first.clone()),
            ("at", stack_text::line(&order.first_taken_at, FRAMES)),
            ("then", order.second.clone()),
            ("at", stack_text::line(&order.second_taken_at, FRAMES)),
        ];
        lines.extend(labelled(order.thread.tid, rows));
    }
    lines.extend(plain(closing_lines(finding)));
    lines
}

fn closing_lines(finding: &Finding) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(section) = &finding.slow_section {
        let share =
            format!("at {} of {} looks{}", section.seen, section.looks, work(&section.work));
        lines.push(format!(
            "  Slow section ({share}): {}",
            stack_text::line(&section.stack, FRAMES)
        ));
    }
    lines.extend(other_thread_lines(finding));
    lines.extend(candidate_lines(finding));
    lines.extend(victim_lines(finding));

    lines
}

pub fn headline(finding: &Finding) -> String {
    let kind = finding.kind.word().replace('_', " ").to_uppercase();
    let inferred = if finding.inferred { " (inferred)" } else { "" };
    if finding.kind == Kind::MpiHang {
        return format!("{kind}{inferred}  {}", finding.verdict.summary);
    }
    let job = subjects::membership(finding.batch.job.as_ref());
    let node = finding.batch.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
    format!(
        "{kind}{inferred}  {} ({}{job}){node}  {}",
        finding.process, finding.pid, finding.verdict.summary
    )
}

fn labelled(tid: u32, rows: Vec<(&str, String)>) -> Vec<(String, Option<usize>)> {
    let mut margin = if tid == 0 { "?".into() } else { tid.to_string() };
    let blank = " ".repeat(margin.len());
    let rows = rows.into_iter().map(|(label, text)| {
        let start = format!("  {} {label:6} ", std::mem::replace(&mut margin, blank.clone()));
        (format!("{start}{text}"), Some(start.len()))
    });
    rows.chain([(String::new(), None)]).collect()
}

pub fn thread_rows(finding: &Finding, thread: &ThreadFacts) -> Vec<(&'static str, String)> {
    let mut rows = Vec::new();
    for hold in &thread.holds {
        rows.push(("holds", hold_words(finding, hold)));
        rows.extend(hold.taken_at.as_ref().map(|stack| ("taken", stack_text::line(stack, FRAMES))));
    }
    if thread.id.pid != finding.pid && !thread.process.is_empty() {
        rows.push(("of", format!("{} ({})", thread.process, thread.id.pid)));
    }
    if let Some(want) = &thread.wants {
        let (lock, name) = resolve(finding, &want.lock);
        let holders =
            lock.iter().flat_map(|lock| &lock.holders).map(|holder| holder.tid).collect_vec();
        let held_by = match holders[..] {
            [] => String::new(),
            [only] if only == thread.id.tid => ", held by itself".into(),
            _ => format!(", held by {}", words::list(holders, 3)),
        };
        let timed = match (want.polled, want.timed) {
            (true, _) => " by retrying",
            (_, true) => " with a timeout",
            _ => "",
        };
        rows.push(("wants", format!("{name}{}{timed}{held_by}", access(want.access))));
    } else if let Some(doing) = &thread.doing {
        rows.push(("is", doing.clone()));
    }
    rows.extend(
        thread
            .awaits
            .iter()
            .take(MAX_SHOWN)
            .enumerate()
            .map(|(at, it)| (if at == 0 { "needs" } else { "or" }, it.clone())),
    );
    if let Some(activity) = &thread.work.activity {
        let user = thread.work.user.map(|user| format!(" from uid {user}")).unwrap_or_default();
        rows.push(("for", format!("{activity}{user}")));
    }
    rows.extend(
        thread.stack.as_ref().map(|stack| ("in", stack_text::line_with_call(stack, FRAMES))),
    );
    let is_python = thread.stack.iter().flat_map(|it| &it.frames).any(|it| it.python);
    if is_python
        || rows.iter().all(|(label, _)| *label != "holds") && !is_named_after(thread, finding)
    {
        rows.insert(0, ("named", thread.name.clone()));
    }
    rows
}

fn is_named_after(thread: &ThreadFacts, finding: &Finding) -> bool {
    thread.name == finding.process || names::is_cut_from(&thread.name, &finding.process)
}

/// With the name to show. An old report's name may fit several locks, and then gives none.
fn resolve<'a>(finding: &'a Finding, wanted: &LockRef) -> (Option<&'a LockFacts>, String) {
    let fitting = finding.locks.iter().positions(|lock| wanted.is(&lock.label)).collect_vec();
    match fitting[..] {
        [index, ..] if wanted.id.is_some() || fitting.len() == 1 => {
            (Some(&finding.locks[index]), locks::names_in(finding).swap_remove(index))
        }
        _ => (None, wanted.name.clone()),
    }
}

fn hold_words(finding: &Finding, hold: &HoldFacts) -> String {
    let (lock, name) = resolve(finding, &hold.lock);
    let class = lock.and_then(|lock| locks::python_class(lock.label.kind));
    let what = match lock.map(|lock| (lock.label.place, lock.label.kind.word())) {
        _ if let Some(class) = class => class.into(),
        Some((Place::Global, kind)) => format!("global {kind}"),
        Some((Place::Heap, _)) => "heap".into(),
        Some((Place::Shared, _)) => "shared".into(),
        Some((Place::File, _)) => "file lock".into(),
        None => "one of several".into(),
    };
    let age = match (hold.presence, hold.taken_at.is_some() && class.is_none()) {
        (Presence::Exited, _) => ", though it has exited".into(),
        (Presence::InForkParent, _) => ", as of the fork".into(),
        _ if hold.seconds == 0.0 => String::new(),
        (_, true) => format!(", for {}", words::seconds(hold.seconds)),
        (_, false) => format!(", for at least {}", words::seconds(hold.seconds)),
    };
    let remarks = [
        (hold.presence == Presence::SomeThread, "; which of its process's threads is unknown"),
        (hold.known == Evidence::Inferred, "; inferred"),
        (hold.leaked, "; leaked: the function that took it has returned"),
    ];
    let remarks: String =
        remarks.iter().filter(|(applies, _)| *applies).map(|(_, it)| *it).collect();
    format!("{name}{}  ({what}{age}{remarks})", access(hold.access))
}

fn other_thread_lines(finding: &Finding) -> Vec<String> {
    let describe = |thread: &&ThreadFacts| {
        let holds = thread
            .holds
            .iter()
            .map(|hold| format!(", holding {}{}", hold.lock.name, access(hold.access)));
        let stack = thread.stack.as_ref().map(|stack| stack_text::line_with_call(stack, 3));
        stack.unwrap_or_default() + &holds.collect::<String>()
    };
    let groups = finding.other_threads.iter().into_group_map_by(describe).into_iter();
    let groups = groups.sorted_by_key(|(_, group)| (group[0].holds.is_empty(), group[0].id));
    let line = |(what, group): (String, Vec<_>)| {
        format!("  Also {} in {what}", words::count(group.len(), "thread"))
    };
    groups.take(2 * MAX_SHOWN).map(line).collect()
}

fn candidate_lines(finding: &Finding) -> Vec<String> {
    let alike = finding.candidates.iter().into_group_map_by(|it| (&it.reason, &it.thread.stack));
    let groups = alike.into_values().sorted_by_key(|group| group[0].thread.id).take(MAX_SHOWN);
    let lines = groups.flat_map(|group| {
        let (first, tids) = (group[0], words::list(group.iter().map(|it| it.thread.id.tid), 4));
        let stack =
            first.thread.stack.as_ref().map(|stack| stack_text::line_with_call(stack, FRAMES));
        let doing = first.thread.doing.as_deref().unwrap_or("busy");
        [
            format!("  Candidate (inferred): {tids}, since {}", first.reason),
            format!("    {doing} in {}", stack.unwrap_or_default()),
        ]
    });
    lines.collect()
}

/// The victims that wait for something other than a lock.
fn awaiting_lines(finding: &Finding) -> Vec<String> {
    let victims = finding.victims.iter().filter(|it| !it.awaits.is_empty());
    let groups = victims.into_group_map_by(|it| (&it.process, &it.doing, &it.stack)).into_values();
    let groups =
        groups.sorted_by_key(|group| (std::cmp::Reverse(group.len()), group[0].id)).collect_vec();
    let mut lines = Vec::new();
    for group in groups.iter().take(2 * MAX_SHOWN) {
        let first = group[0];
        let who = words::list(group.iter().map(|it| it.id.tid), 3);
        lines.push(format!(
            "  Waiting: {who} of {}, {}",
            first.process,
            first.doing.as_deref().unwrap_or("asleep")
        ));
        lines.extend(first.awaits.iter().take(MAX_SHOWN).map(|it| format!("    needs {it}")));
        lines.extend(
            first
                .stack
                .iter()
                .map(|stack| format!("    in {}", stack_text::line_with_call(stack, 4))),
        );
    }
    let rest: usize = groups.iter().skip(2 * MAX_SHOWN).map(Vec::len).sum();
    lines.extend((rest > 0).then(|| format!("  Waiting: {rest} more elsewhere")));
    lines
}

fn victim_lines(finding: &Finding) -> Vec<String> {
    let mut lines = awaiting_lines(finding);
    if let Some(first) =
        finding.victims.first().filter(|_| finding.locks.is_empty() && lines.is_empty())
    {
        let threads = words::count(finding.victims.len(), "thread");
        lines.push(format!("  Behind it: {threads} of {} ({}).", first.process, first.id.pid));
    }
    let named =
        finding.locks.iter().zip(locks::names_in(finding)).unique_by(|(_, name)| name.clone());
    for (lock, name) in named.take(2 * MAX_SHOWN) {
        let waiting = finding
            .victims
            .iter()
            .filter(|it| it.wants.as_ref().is_some_and(|it| it.lock.is(&lock.label)));
        let place = |thread: &&ThreadFacts| {
            // Only the call says which of libc's locks it is.
            let line = if lock.label.kind == LockKind::Libc {
                stack_text::line_with_call
            } else {
                stack_text::line
            };
            let stack = thread.stack.as_ref().map(|stack| line(stack, 3));
            format!(
                "{}{}",
                stack.unwrap_or_default(),
                thread.work.activity.as_ref().map(|it| format!(" [{it}]")).unwrap_or_default()
            )
        };
        let groups = waiting.into_group_map_by(place).into_iter();
        let groups = groups
            .sorted_by_key(|(_, group)| (std::cmp::Reverse(group.len()), group[0].id))
            .collect_vec();
        if groups.is_empty() {
            continue;
        }
        let is_culprit = |holder: &_| finding.culprits.iter().any(|culprit| culprit.id == *holder);
        let held_by = match lock.holders.len() + lock.unknown_holders as usize {
            _ if lock.holders.iter().any(is_culprit) => String::new(),
            1 if lock.unknown_holders == 0 => format!(" (held by {})", lock.holders[0].tid),
            0 | 1 => String::new(),
            many => format!(" (held by {many} readers)"),
        };
        lines.push(format!("  Behind {name}{held_by}:"));
        for (place, group) in groups.iter().take(MAX_SHOWN) {
            let who = if let [only] = group[..] {
                format!("thread {}", only.id.tid)
            } else {
                format!("{} threads", group.len())
            };
            lines.push(format!("    {who} in {place}"));
        }
        let rest: usize = groups.iter().skip(MAX_SHOWN).map(|(_, group)| group.len()).sum();
        lines.extend((rest > 0).then(|| format!("    {rest} more elsewhere")));
    }
    lines
}

fn access(access: Access) -> &'static str {
    match access {
        Access::Exclusive => "",
        Access::Read => " for reading",
        Access::Write => " for writing",
    }
}

pub fn work(work: &Work) -> String {
    let activity = work.activity.iter().map(|activity| format!(", {activity}"));
    activity.chain(work.user.iter().map(|user| format!(", uid {user}"))).collect()
}
