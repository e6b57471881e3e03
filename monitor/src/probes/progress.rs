//! One rank's progress probes, which a thread of their own removes at the first sign of progress.

use super::keeper::Lapsed;
use super::sites::{Site, Uprobes};
use super::{Kernel, Shared, lock};
use crate::process::clock;
use anyhow::Result;
use monitor_core::Time;
use monitor_ebpf::progress::{Meaning, Progress};
use std::fs::File;

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// The pause between two checks starts at the first and doubles up to the second.
const PAUSES: (Duration, Duration) = (Duration::from_micros(250), Duration::from_millis(16));
const PROGRAM: &str = "mpi_call";

pub struct Point {
    pub file: Arc<File>,
    pub offset: u64,
    pub meaning: Meaning,
}

#[derive(Clone, Debug, Default)]
pub struct Status {
    /// Since when every point that was asked for has been in place.
    pub armed_at: Option<Time>,
    pub seen: Progress,
    pub failure: Option<String>,
    /// The probes have been removed for good.
    pub ended: bool,
    pending_batches: usize,
}

/// Dropping it removes the probes, without waiting.
pub struct ProgressProbes {
    batches: Sender<Vec<Point>>,
    status: Arc<Mutex<Status>>,
    shared: Arc<Shared>,
    pid: u32,
}

impl ProgressProbes {
    /// `anchor` is a live thread to attach through.
    pub fn start(kernel: &Kernel, pid: u32, anchor: u32) -> Result<Self> {
        let (batches, inbox) = mpsc::channel();
        let status = Arc::default();
        let shared = kernel.shared.clone();
        let worker = Worker {
            shared: shared.clone(),
            pid,
            anchor,
            inbox,
            status: Arc::clone(&status),
            sites: Vec::new(),
            uprobes: None,
        };
        std::thread::Builder::new().name("attached".into()).spawn(move || worker.run())?;
        Ok(Self { batches, status, shared, pid })
    }

    pub fn add(&self, points: Vec<Point>) {
        let mut status = lock(&self.status);
        status.armed_at = None;
        status.pending_batches += 1;
        // A worker that has ended says why in its status.
        let _ = self.batches.send(points);
    }

    pub fn status(&self) -> Status {
        // Just after a stop of the monitor, the worker may not know yet what happened during it.
        let (counts, status) = (self.shared.progress.get(&self.pid), lock(&self.status).clone());
        match counts.filter(|_| !status.ended) {
            Some(seen) => Status { seen, ..status },
            None => Status { armed_at: None, ..status },
        }
    }
}

struct Worker {
    shared: Arc<Shared>,
    pid: u32,
    anchor: u32,
    inbox: Receiver<Vec<Point>>,
    status: Arc<Mutex<Status>>,
    /// All that have been asked for.
    sites: Vec<Site>,
    /// With how many of them are in place.
    uprobes: Option<(Uprobes, usize)>,
}

impl Worker {
    fn run(mut self) {
        let failure = self.guard().err().map(|error| format!("{error:#}"));
        self.shared.progress.remove(&self.pid);
        let mut status = lock(&self.status);
        (status.failure, status.ended) = (failure, true);
    }

    fn guard(&mut self) -> Result<()> {
        let mut pause = PAUSES.0;
        while !self.has_advanced() {
            match self.inbox.recv_timeout(pause) {
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => pause = PAUSES.1.min(pause * 2),
                Ok(points) => {
                    self.sites.extend(points.into_iter().map(site));
                    lock(&self.status).pending_batches -= 1;
                    pause = PAUSES.0;
                }
            }
            match self.arm() {
                // They are placed again, and the time without progress counts from then.
                Err(error) if error.is::<Lapsed>() => {
                    lock(&self.status).armed_at = None;
                    self.uprobes = None;
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    fn arm(&mut self) -> Result<()> {
        // An earlier worker for this process removes the entry as it ends.
        let is_lost = self.uprobes.is_some() && self.shared.progress.get(&self.pid).is_none();
        anyhow::ensure!(!self.shared.is_paused() && !is_lost, Lapsed);
        if self.uprobes.is_none() {
            self.shared.progress.insert(&self.pid, &Progress::default())?;
            let uprobes =
                Uprobes::open(&self.shared, self.pid, self.anchor, &self.shared.progress)?;
            self.uprobes = Some((uprobes, 0));
        }
        while !self.has_advanced()
            && let Some((uprobes, placed)) = &mut self.uprobes
        {
            let rest = &self.sites[*placed..];
            if rest.is_empty() {
                uprobes.renew()?;
                let mut status = lock(&self.status);
                status.armed_at = (status.pending_batches == 0)
                    .then(|| status.armed_at.unwrap_or_else(clock::now));
                break;
            }
            let count = if uprobes.attaches_many_at_once() { rest.len() } else { 1 };
            uprobes.attach(&self.shared, &rest[..count])?;
            *placed += count;
        }
        Ok(())
    }

    fn has_advanced(&self) -> bool {
        let counts = self.shared.progress.get(&self.pid).filter(|_| self.uprobes.is_some());
        counts.inspect(|seen| lock(&self.status).seen = *seen).is_some_and(|seen| seen.advances > 0)
    }
}

fn site(Point { file, offset, meaning }: Point) -> Site {
    Site { program: PROGRAM, file, offset, cookie: zerocopy::transmute!(meaning) }
}
