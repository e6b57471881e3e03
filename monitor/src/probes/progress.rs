//! One rank's progress probes, which a thread of their own removes at the first sign of progress.

use super::sites::{self, Link, Site, detach};
use super::{Kernel, Shared, lock, suspension};
use crate::process::clock;
use anyhow::{Context, Result, ensure};
use monitor_core::Time;
use monitor_ebpf::progress::{Meaning, Progress};
use std::fs::File;
use std::os::fd::AsRawFd;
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
}

impl ProgressProbes {
    /// `anchor` is a live thread to attach through.
    pub fn start(kernel: &Kernel, pid: u32, anchor: u32) -> Result<Self> {
        let (batches, inbox) = mpsc::channel();
        let status = Arc::default();
        let shared = kernel.shared.clone();
        let worker = Worker { shared, pid, anchor, inbox, status: Arc::clone(&status) };
        std::thread::Builder::new().name("attached".into()).spawn(move || worker.run())?;
        Ok(Self { batches, status })
    }

    pub fn add(&self, points: Vec<Point>) {
        let mut status = lock(&self.status);
        status.armed_at = None;
        status.pending_batches += 1;
        // A worker that has ended says why in its status.
        let _ = self.batches.send(points);
    }

    pub fn status(&self) -> Status {
        lock(&self.status).clone()
    }
}

struct Worker {
    shared: Arc<Shared>,
    pid: u32,
    anchor: u32,
    inbox: Receiver<Vec<Point>>,
    status: Arc<Mutex<Status>>,
}

impl Worker {
    fn run(self) {
        let mut links = Vec::new();
        let failure = self.guard(&mut links).err().map(|error| format!("{error:#}"));
        self.shared.progress.remove(&self.pid);
        {
            let mut status = lock(&self.status);
            (status.failure, status.ended) = (failure, true);
        }
        detach(links);
    }

    fn guard(&self, links: &mut Vec<Link>) -> Result<()> {
        self.shared.progress.insert(&self.pid, &Progress::default())?;
        let mut pause = PAUSES.0;
        while !self.has_advanced()? {
            ensure!(!suspension::is_pending(), "the monitor was suspended");
            match self.inbox.recv_timeout(pause) {
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => pause = PAUSES.1.min(pause * 2),
                Ok(points) => {
                    for point in points {
                        links.push(self.attach(&point)?);
                        if self.has_advanced()? {
                            return Ok(());
                        }
                    }
                    let mut status = lock(&self.status);
                    status.pending_batches -= 1;
                    status.armed_at = (status.pending_batches == 0).then(clock::now);
                    pause = PAUSES.0;
                }
            }
        }
        Ok(())
    }

    fn has_advanced(&self) -> Result<bool> {
        let seen = self.shared.progress.get(&self.pid).context("the probes' counts were lost")?;
        lock(&self.status).seen = seen;
        Ok(seen.advances > 0)
    }

    fn attach(&self, point: &Point) -> Result<Link> {
        let path = format!("/proc/self/fd/{}", point.file.as_raw_fd());
        let cookie = zerocopy::transmute!(point.meaning);
        let site = Site { program: PROGRAM, file: path.as_ref(), offset: point.offset, cookie };
        sites::attach(&self.shared, site, self.anchor)
    }
}
