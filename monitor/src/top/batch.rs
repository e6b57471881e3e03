//! Plain frames, one after another, for a pipe or a log.

use super::picture::{Halt, Picture};
use super::source::{Access, Update, Worker};
use super::text::Line;
use super::views::View;
use super::{Options, Start, header};
use crate::render::finding_text;
use crate::top::link::RankBy;
use crate::top::subject::Subject;
use anyhow::{Context, Result, bail};
use std::io::{ErrorKind, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};

/// Nothing is cut short unless a line would be longer than this.
const WIDTH: usize = 240;
const TICK: Duration = Duration::from_millis(100);

pub fn run(
    start: Start,
    access: Arc<dyn Access>,
    options: Options,
    stop: &AtomicBool,
) -> Result<()> {
    let subject = match start {
        Start::Saved(picture) => return print(&frame(&picture, options.view), options).map(drop),
        Start::Live(subject) => subject,
    };
    let view = if subject == Subject::Node { Some(View::Node) } else { options.view };
    let (sender, updates) = mpsc::sync_channel(1);
    let _worker = Worker::start(access, subject, options.delay, move |it| drop(sender.send(it)))?;
    let (mut frames, mut last) = (0, None::<Instant>);
    while !stop.load(Ordering::Relaxed) && options.iterations.is_none_or(|most| frames < most) {
        let picture = match updates.recv_timeout(TICK) {
            Ok(Update::Picture(picture)) => picture,
            Ok(Update::Failed(error)) => return Err(error),
            Ok(Update::Panicked) => bail!("top has a bug, described above; please report it"),
            Ok(Update::Message(_)) | Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => break,
        };
        // Print only once per delay. This also skips the first picture, which has no rates or
        // verdict.
        let is_due = last.get_or_insert_with(Instant::now).elapsed() >= options.delay.mul_f64(0.9);
        if is_due || matches!(picture.halt, Some(Halt::Exited)) {
            let time =
                Line::plain(humantime::format_rfc3339_seconds(SystemTime::now()).to_string());
            if !print(&[vec![time], frame(&picture, view)].concat(), options)? {
                break;
            }
            (frames, last) = (frames + 1, Some(Instant::now()));
        }
    }
    Ok(())
}

pub fn frame(picture: &Picture, view: Option<View>) -> Vec<Line> {
    let mut lines = vec![header::subject(picture), header::origin(picture)];
    let findings = &picture.report.findings;
    lines.extend(findings.iter().map(|finding| Line::plain(finding_text::headline(finding))));
    lines.extend(findings.is_empty().then(|| header::all_clear(picture)));
    lines.extend(picture.report.notes.iter().map(|note| Line::plain(format!("Note: {note}"))));
    lines.push(Line::default());
    let sheet = view.unwrap_or(View::fitting(picture)).sheet(picture, RankBy::default());
    let layout = sheet.layout(WIDTH);
    lines.extend((!sheet.caption.is_empty()).then(|| Line::plain(&sheet.caption)));
    lines.push(match sheet.rows.is_empty() {
        true => Line::plain(&sheet.empty),
        false => sheet.heading(&layout, WIDTH),
    });
    lines.extend(sheet.rows.iter().map(|row| sheet.row(row, &layout, WIDTH)));
    lines.push(Line::default());
    lines
}

/// Returns whether anyone is still reading.
fn print(lines: &[Line], options: Options) -> Result<bool> {
    let text = lines.iter().map(|line| options.theme.spell(line.text().trim_end()) + "\n");
    match std::io::stdout().write_all(text.collect::<String>().as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        outcome => outcome.map(|()| true).context("cannot print the frame"),
    }
}
