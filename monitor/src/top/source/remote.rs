//! Pictures from a running daemon.

use super::process_scan::ProcessScan;
use super::trend::MAX_PERIODS;
use super::{Source, reported, tables};
use crate::daemon::socket::client;
use crate::daemon::socket::protocol::Processes;
use crate::process::table;
use crate::render::types::Answer;
use crate::top::picture::{Halt, Origin, Picture};
use crate::top::subject::Subject;
use anyhow::Result;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// Within the daemon's rate limit, whatever `--delay` says.
const MIN_GAP: Duration = Duration::from_millis(450);

pub struct Remote {
    socket: PathBuf,
    request: Processes,
    /// Not yet shown.
    answer: Option<Answer>,
    asked: Instant,
    subject: Subject,
    process_scan: ProcessScan,
    last: Picture,
}

impl Remote {
    pub fn new(socket: PathBuf, request: Processes, answer: Answer) -> Self {
        let subject = Subject::Processes { pids: request.pids.clone(), tree: false };
        let (asked, process_scan, last) =
            (Instant::now(), ProcessScan::default(), Picture::default());
        Self { socket, request, answer: Some(answer), asked, subject, process_scan, last }
    }

    pub(super) fn of(self, subject: &Subject) -> Self {
        Self { subject: subject.clone(), ..self }
    }

    fn ask(&mut self) -> Result<Answer, Halt> {
        std::thread::sleep(MIN_GAP.saturating_sub(self.asked.elapsed()));
        self.asked = Instant::now();
        let pids = &mut self.request.pids;
        if matches!(self.subject, Subject::Job(_)) {
            *pids = self.process_scan.members(&self.subject);
        }
        // One that has exited would fail the whole request.
        pids.retain(|pid| table::tids(*pid).into_iter().any(table::is_alive));
        if pids.is_empty() {
            return Err(Halt::Exited);
        }
        let answer = client::processes(&self.socket, &self.request);
        answer.map_err(|error| Halt::Trouble(error.to_string()))
    }

    fn picture_of(&self, Answer { report, queues, undecided }: Answer) -> Picture {
        let mut tables = reported::tables(&report, &queues);
        for lock in &mut tables.locks {
            let before = self.last.lock(&lock.key).map_or(&[][..], |lock| &lock.trend);
            let kept = &before[before.len().saturating_sub(MAX_PERIODS - 1)..];
            lock.trend = [kept, &[lock.waiters.len() as f64]].concat();
        }
        let title = tables::title(&self.subject, &report);
        Picture { title, origin: Origin::Daemon, undecided, report, tables, ..Picture::default() }
    }
}

impl Source for Remote {
    fn poll(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// When the daemon does not answer, the last picture stays, with the reason.
    fn picture(&mut self) -> Result<Picture> {
        match self.answer.take().map_or_else(|| self.ask(), Ok) {
            Ok(answer) => self.last = self.picture_of(answer),
            Err(halt) => self.last.halt = Some(halt),
        }
        Ok(self.last.clone())
    }
}
