//! The checkup in words: the verdict, then each check, with the cost and remedy of what is absent.

use super::{Check, Daemon, DoctorReport, Status};
use crate::render::escape::printable;
use crate::render::words;
use itertools::Itertools;

const WIDTH: usize = 80;
/// Where a check's name starts.
const INDENT: usize = 12;

pub fn render(checkup: &DoctorReport) -> String {
    let mut lines = wrap(&verdict(checkup), 0);
    for (group, checks) in &checkup.checks.iter().chunk_by(|check| check.group) {
        lines.extend([String::new(), format!("{group:?}")]);
        lines.extend(checks.flat_map(describe));
    }
    lines.push(String::new());
    lines.extend(
        [watching(&checkup.daemon), format!("Next: {}", next_step(checkup))]
            .iter()
            .flat_map(|it| wrap(it, 0)),
    );
    lines.iter().map(|line| printable(line) + "\n").collect()
}

fn verdict(checkup: &DoctorReport) -> String {
    let machine = format!("Linux {} on {}", checkup.kernel, checkup.architecture);
    let missing = checkup.with_status(Status::Missing).map(|check| check.name).join(", ");
    match checkup.with_status(Status::Untried).count() {
        _ if missing.is_empty() => format!("{machine}: everything that the monitor needs works."),
        0 => format!("{machine}. Missing: {missing}."),
        untried => format!("{machine}. Missing: {missing}; so {untried} more could not be tried."),
    }
}

fn watching(daemon: &Daemon) -> String {
    match daemon {
        Daemon::Absent => "Watching: nothing, since no daemon runs on this node.".into(),
        Daemon::Unknown { cause } => format!("Watching: unknown ({cause})."),
        Daemon::Running { targets } if targets.is_empty() => {
            "Watching: nothing yet. The daemon runs, and no process matches its targets.".into()
        }
        Daemon::Running { targets } => {
            let each = targets.iter().map(|(name, count)| {
                format!("{name} ({count} process{})", if *count == 1 { "" } else { "es" })
            });
            format!("Watching: {}.", words::list(each, 8))
        }
    }
}

fn next_step(checkup: &DoctorReport) -> &'static str {
    let remedy = checkup.with_status(Status::Missing).find_map(|check| check.remedy);
    remedy.unwrap_or(match &checkup.daemon {
        Daemon::Absent => "start the daemon with `sudo systemctl enable --now lockmon`.",
        Daemon::Unknown { .. } => "see how the daemon is with `systemctl status lockmon`.",
        Daemon::Running { targets } if targets.is_empty() => {
            "to watch other programs, add a [[target]] to /etc/lockmon/lockmon.toml."
        }
        Daemon::Running { .. } => "see its locks with `sudo monitor top`.",
    })
}

fn describe(check: &Check) -> Vec<String> {
    let status = match check.status {
        Status::Ok => "ok",
        Status::Fallback => "fallback",
        Status::Optional => "optional",
        Status::Missing => "MISSING",
        Status::Untried => "untried",
    };
    let detail = check.cause.as_deref().unwrap_or(check.about);
    let mut lines = wrap(&format!("{}: {detail}", check.name), INDENT);
    lines[0].replace_range(2..2 + status.len(), status);
    for (label, text) in [("Cost", check.cost), ("Fix", check.remedy)] {
        lines.extend(
            text.into_iter().flat_map(|text| wrap(&format!("{label}: {text}"), INDENT + 2)),
        );
    }
    lines
}

/// Never empty.
fn wrap(text: &str, indent: usize) -> Vec<String> {
    let (mut lines, mut line) = (Vec::new(), String::new());
    for word in text.split(' ') {
        if !line.is_empty() && indent + line.len() + 1 + word.len() > WIDTH {
            lines.push(std::mem::take(&mut line));
        }
        line += if line.is_empty() { "" } else { " " };
        line += word;
    }
    lines.into_iter().chain([line]).map(|line| format!("{:indent$}{line}", "")).collect()
}
