//! What the daemon says of a whole job: in its output, in its comment, and when it is gone.

use super::escape::printable;
use super::types::{Finding, Report};
use super::{text, words};
use itertools::Itertools;
use monitor_core::job_record::{Ending, JobRecord, Loss, Occasion, SurvivingThread, Topic};

/// A message stays within a screen, and within what one argument of a command may hold.
const MAX_MESSAGE_LINES: usize = 50;
const MAX_LINE_BYTES: usize = 500;
const MAX_THREAD_GROUPS: usize = 8;

/// Where and when a record was saved.
pub struct Saved<'a> {
    pub node: &'a str,
    pub at: &'a str,
    pub cleared: Option<&'a str>,
}

/// As JSON spells it.
fn occasion(occasion: Occasion) -> &'static str {
    match occasion {
        Occasion::Hang => "hang",
        Occasion::Confinement => "confinement",
        Occasion::Incomplete => "incomplete",
        Occasion::TimeLimit => "time_limit",
        Occasion::UnkillableStep => "unkillable_step",
    }
}

/// A verdict has the kind of its worst finding.
pub fn kind(record: &JobRecord, report: &Report) -> &'static str {
    lead(record, report).map_or(occasion(record.occasion), |finding| finding.kind.word())
}

pub fn summary(record: &JobRecord, report: &Report) -> String {
    match lead(record, report) {
        Some(finding) if finding.batch.mpi.is_some() => finding.verdict.summary.clone(),
        Some(finding) => format!("job {}: {}", record.id, finding.verdict.summary),
        None => format!("job {}: {}", record.id, reason(record)),
    }
}

/// For the job's stderr.
pub fn message(record: &JobRecord, saved: &Saved, report: &Report) -> String {
    let id = record.id;
    let loss = record.loss.map(|it| format!(" Lost so far: {}.", loss(it))).unwrap_or_default();
    let body = text::render(&Report { notes: Vec::new(), ..report.clone() }, false);
    let mut lines =
        body.lines().map(|it| &it[..it.floor_char_boundary(MAX_LINE_BYTES)]).collect_vec();
    if lines.len() > MAX_MESSAGE_LINES {
        lines.truncate(MAX_MESSAGE_LINES);
        lines.push("  ...");
    }
    format!(
        "job {id} needs attention, and has not been cancelled.{loss}\n{}\n\
         Saved on {} at {}; `monitor job {id} --saved` shows it.\n",
        lines.join("\n"),
        printable(saved.node),
        saved.at
    )
}

/// For `AdminComment`. Other users can read that, so it holds no text of the job's.
pub fn comment(record: &JobRecord, saved: &Saved, report: &Report) -> String {
    let node = saved.node.replace(|it: char| !it.is_ascii_alphanumeric() && it != '-', "_");
    let mut parts = vec![format!("{} at {}", kind(record, report), saved.at)];
    if let (Some(Ending::Resumed), Some(at)) = (record.ending, saved.cleared) {
        parts.push(format!("resumed at {at}"));
    }
    parts.extend(record.loss.map(|it| format!("at least {} lost", core_hours(it))));
    parts.push(format!("saved on {node}"));
    parts.join(", ")
}

/// For a terminal.
pub fn saved(record: &JobRecord, saved: &Saved) -> Vec<String> {
    let Saved { node, at, cleared } = saved;
    let mut lines =
        vec![format!("SAVED  job {}, on {node} at {at}: {}", record.id, reason(record))];
    lines.extend(record.ending.zip(*cleared).map(|(ending, at)| match ending {
        Ending::Resumed => format!("  It was over by {at}, and the job went on."),
        Ending::Exited => format!("  Its processes had exited by {at}."),
    }));
    lines.extend(record.loss.map(|it| format!("  Lost: {}.", loss(it))));
    if let Some(step) = &record.unkillable {
        lines.extend(survivors(&step.threads));
        lines.extend((step.omitted > 0).then(|| format!("  And {} more threads.", step.omitted)));
    }
    lines
}

fn lead<'a>(record: &JobRecord, report: &'a Report) -> Option<&'a Finding> {
    record.occasion.topic().and_then(|topic| Topic::findings(topic, report).next())
}

fn reason(record: &JobRecord) -> String {
    match (record.occasion, &record.unkillable) {
        (Occasion::Hang, _) => "it was stuck".into(),
        (Occasion::Confinement, _) => "it was starved of CPUs".into(),
        (Occasion::Incomplete, _) => "a look at the nodes that could be asked".into(),
        (Occasion::TimeLimit, _) => "a last look before its time limit".into(),
        (Occasion::UnkillableStep, step) => {
            format!("step {} outlived SIGKILL", step.as_ref().map_or("?", |it| &it.step))
        }
    }
}

fn survivors(threads: &[SurvivingThread]) -> Vec<String> {
    if threads.is_empty() {
        return vec!["  No process of the step was left.".into()];
    }
    let groups = threads.iter().into_group_map_by(|it| (it.state, it.exiting, &it.kernel_stack));
    let groups = groups.into_iter().sorted_by_key(|(_, threads)| threads[0].tid);
    let rows = groups.take(MAX_THREAD_GROUPS).flat_map(|((state, exiting, stack), threads)| {
        let who = words::list(threads.iter().map(|it| format!("{} ({})", it.name, it.tid)), 3);
        let state = match state {
            'D' => "in uninterruptible sleep".into(),
            'R' => "running".into(),
            other => format!("in state {other}"),
        };
        let exiting = if exiting { ", partway through exiting" } else { "" };
        let place = (!stack.is_empty()).then(|| format!("      kernel: {}", stack.join(" < ")));
        [format!("  {who}: {state}{exiting}")].into_iter().chain(place)
    });
    rows.collect()
}

fn loss(loss: Loss) -> String {
    let cores = (loss.cores * 10.0).round() / 10.0;
    let noun = if cores == 1.0 { "core" } else { "cores" };
    format!("at least {} ({cores} {noun} for {})", core_hours(loss), words::seconds(loss.seconds))
}

/// Rounded down, as it is a lower bound.
fn core_hours(loss: Loss) -> String {
    let scale = if loss.core_hours < 1.0 { 1000.0 } else { 10.0 };
    format!("{} core-hours", (loss.core_hours * scale).floor() / scale)
}

#[test]
fn a_jobs_text_is_escaped_and_bounded_in_a_message_and_absent_from_a_comment() {
    use monitor_core::observation::process::Process;
    use monitor_core::report::finding::Kind;
    let name = format!("evil]\n\u{1b}[2J\0{}", "é".repeat(9000));
    let mut finding = Finding::new(Kind::Deadlock, &Process { name, ..Process::default() });
    finding.verdict.summary = finding.process.clone();
    let report = Report { findings: vec![finding; 40], ..Report::default() };
    let record =
        JobRecord { loss: Some(Loss::new(4.0, 720.0)), ..JobRecord::new(7, Occasion::Hang) };
    let saved = Saved { node: "n1", at: "T", cleared: None };
    let text = message(&record, &saved, &report);
    assert!(text.contains("evil]\\n\\u{1b}") && text.contains("0.8 core-hours (4 cores"), "{text}");
    assert!(text.len() < 32 << 10 && !text.replace('\n', "").contains(char::is_control));
    let line = comment(&record, &saved, &report);
    assert_eq!(line, "deadlock at T, at least 0.8 core-hours lost, saved on n1");
}
