//! What every view has above it: the subject, the cost, and the worst finding.

use super::picture::{Cost, EntryKind, Halt, Origin, Picture};
use super::text::{Line, Tone};
use crate::probes::Level;
use crate::render::{finding_text, words};

pub fn subject(picture: &Picture) -> Line {
    let threads = &picture.tables.threads;
    let waiting = threads.iter().filter(|thread| thread.facts.wants.is_some()).count();
    let counts = match picture.origin {
        Origin::Starting => String::new(),
        Origin::Node => {
            let daemons =
                picture.entries.iter().filter(|entry| entry.kind == EntryKind::Daemon).count();
            let jobs = words::count(picture.entries.len() - daemons, "job");
            format!("  {}, {jobs}", words::count(daemons, "daemon"))
        }
        _ => format!("  {}, {waiting} waiting for a lock", words::count(threads.len(), "thread")),
    };
    Line::plain("lockmon  ").and(Tone::Strong, &picture.title).and(Tone::Plain, counts)
}

/// Why the picture does not move, if it does not.
pub fn halt_badge(picture: &Picture, paused: bool) -> Line {
    match (&picture.halt, &picture.origin) {
        (_, Origin::Saved(_)) => Line::of(Tone::Heading, " SAVED "),
        _ if paused => Line::of(Tone::Heading, " PAUSED "),
        (Some(Halt::Exited), _) => Line::of(Tone::Alarm, " EXITED "),
        (Some(Halt::Trouble(_)), _) => Line::of(Tone::Alarm, " OUT OF DATE "),
        _ => Line::default(),
    }
}

pub fn origin(picture: &Picture) -> Line {
    match (&picture.halt, &picture.origin) {
        (Some(Halt::Exited), _) => Line::plain("It has exited; this is the last picture."),
        (Some(Halt::Trouble(trouble)), _) => Line::of(Tone::Bad, trouble),
        (_, Origin::Starting) => Line::plain("attaching..."),
        (_, Origin::Probes(cost)) => probes(cost),
        (_, Origin::Daemon) => Line::plain("from the daemon, with figures for the last minute"),
        (_, Origin::Saved(about)) => Line::plain(about),
        (_, Origin::Node) => Line::plain("no lock is probed until you open a row"),
    }
}

/// The worst finding, or the lack of one.
pub fn banner(picture: &Picture, width: usize, rows: usize) -> Vec<Line> {
    let findings = &picture.report.findings;
    let Some(worst) = findings.first() else {
        return match (&picture.halt, &picture.origin) {
            (Some(Halt::Trouble(trouble)), Origin::Starting) => Line::plain(trouble).wrap(width, 0),
            _ => vec![all_clear(picture)],
        };
    };
    let hint = match findings.len() {
        1 => " f: why ".into(),
        count => format!(" 1 of {count}  f: why "),
    };
    let mut lines = Line::of(Tone::Alarm, finding_text::headline(worst)).wrap(width, 0);
    if lines.len() < rows {
        lines.push(Line::of(Tone::Alarm, format!("Next: {}", worst.verdict.advice)));
    }
    let rest = lines.split_off((rows - 1).min(lines.len())).into_iter();
    let last = rest.fold(Line::default(), |all, line| all.then(line).and(Tone::Alarm, " "));
    let mut lines = Vec::from_iter(lines.iter().map(|line| line.fit(width, Tone::Alarm)));
    lines.push(last.fit(width.saturating_sub(hint.len()), Tone::Alarm).and(Tone::Alarm, hint));
    lines
}

pub fn all_clear(picture: &Picture) -> Line {
    let cleared = match picture.tables.cleared.len() {
        0 => String::new(),
        count => format!("  {} cleared; see Findings.", words::count(count, "finding")),
    };
    match picture.origin {
        Origin::Starting => Line::default(),
        _ if picture.report.processes.iter().any(|process| process.unreadable) => Line::of(
            Tone::Bad,
            "Unknown: reading a process's memory blocks, so no lock of it can be seen.",
        ),
        _ if picture.undecided => Line::plain("No finding yet; still judging what is under way."),
        _ => Line::of(Tone::Good, "No finding.").and(Tone::Plain, cleared),
    }
}

fn probes(cost: &Cost) -> Line {
    let level = format!("{:?}", cost.level).to_lowercase();
    let (uprobes, own) = (cost.uprobe_share * 100.0, cost.own_share * 100.0);
    let shares = match cost.level {
        Level::Look | Level::Waits if uprobes == 0.0 => format!("monitor {own:.0}%"),
        _ => format!("uprobes {uprobes:.1}%, monitor {own:.0}%"),
    };
    let losses = [
        (cost.lost > 0).then(|| format!("{} lost", cost.lost)),
        (cost.gaps > 0).then(|| words::count(cost.gaps as usize, "gap")),
    ];
    let line = Line::plain("probes: ")
        .and(if cost.level == Level::Deep { Tone::Bad } else { Tone::Plain }, level)
        .and(Tone::Plain, format!("  CPU: {shares}  "));
    match Vec::from_iter(losses.into_iter().flatten()).join(", ") {
        losses if losses.is_empty() => line.and(Tone::Plain, "nothing lost"),
        losses => line.and(Tone::Bad, losses),
    }
}
