//! Writes incidents on a thread of its own, so that a full or dead disk holds up nothing else.

use super::store::{self, Store};
use super::{Head, Incident, SavedVerdict, shared_folder};
use crate::daemon::role::Audience;
use crate::daemon::{lock, spawn};
use crate::render::escape::printable;
use crate::render::types::Report;
use anyhow::{Result, bail};
use monitor_core::report::finding::Kind;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::{Thread, park_timeout, sleep};
use std::time::{Duration, Instant};
use tracing::{error, info};

/// Incidents that wait in memory for the disk.
const MAX_PENDING: usize = 64;
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// Does nothing without a folder.
pub struct Recorder {
    state: Arc<Mutex<State>>,
    writer: Option<Thread>,
    folder: Option<PathBuf>,
    copier: shared_folder::Copier,
}

#[derive(Default)]
struct State {
    pending: VecDeque<Task>,
    writing: bool,
    limit: u64,
    counts: Counts,
    /// Of the saved incidents about jobs and MPI hangs, the oldest first.
    job_heads: Vec<Head>,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub saved: u64,
    pub failures: u64,
    pub bytes: u64,
}

enum Task {
    Open(Box<Incident>),
    Clear {
        finding: String,
        at: String,
    },
    /// Takes the place of any incident with its ID.
    Put(Box<Incident>),
}

impl Recorder {
    pub fn start(folder: Option<PathBuf>, limit: u64) -> Result<Self> {
        let state = Arc::new(Mutex::new(State { limit, ..State::default() }));
        let copier = shared_folder::Copier::default();
        let Some(folder) = folder else { return Ok(Self { state, writer: None, folder, copier }) };
        let store = match Store::open(&folder) {
            Ok(store) => Some(store),
            Err(it) if matches!(it.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                None
            }
            Err(error) => bail!(
                "cannot keep incidents in {}: {error}; give another --state-dir",
                folder.display()
            ),
        };
        lock(&state).job_heads = job_heads(store.as_ref());
        let (theirs, kept) = (state.clone(), Some(folder.clone()));
        let writer = spawn("incidents", move || work(&theirs, &folder, store))?;
        Ok(Self { state, writer: Some(writer.thread().clone()), folder: kept, copier })
    }

    pub fn open(&self, incident: impl FnOnce() -> Incident) {
        self.queue(|| Task::Open(incident().into()));
    }

    pub fn clear(&self, finding: &str) {
        self.queue(|| Task::Clear { finding: finding.into(), at: super::now() });
    }

    /// Saves it, or updates it, here and in the folder that the site shares between its machines.
    pub fn put(&self, verdict: &SavedVerdict, shared_folder: Option<&Path>) {
        self.queue(|| Task::Put(verdict.to_incident().into()));
        shared_folder.into_iter().for_each(|folder| self.copier.copy(verdict, folder));
    }

    pub fn job_heads(&self, fits: impl Fn(&Head) -> bool) -> Vec<Head> {
        lock(&self.state).job_heads.iter().filter(|head| fits(head)).cloned().collect()
    }

    /// None if it has been deleted or damaged.
    pub fn load(&self, head: &Head) -> Option<SavedVerdict> {
        SavedVerdict::load(&store::path(self.folder.as_ref()?, &head.id)).ok()
    }

    pub fn set_limit(&self, bytes: u64) {
        lock(&self.state).limit = bytes;
    }

    pub fn counts(&self) -> Counts {
        lock(&self.state).counts
    }

    pub fn flush(&self, timeout: Duration) {
        let is_busy = |state: &State| state.writing || !state.pending.is_empty();
        let deadline = Instant::now() + timeout;
        while is_busy(&lock(&self.state)) && Instant::now() < deadline {
            sleep(Duration::from_millis(10));
        }
    }

    fn queue(&self, task: impl FnOnce() -> Task) {
        let Some(writer) = &self.writer else { return };
        let task = task();
        let mut state = lock(&self.state);
        state.pending.push_back(task);
        if state.pending.len() > MAX_PENDING {
            // Keep the administrator's earliest incident: it is the likeliest to show the cause.
            let least = state.pending.iter().enumerate().rev().min_by_key(|(_, it)| it.worth());
            let least = least.map_or(0, |(index, _)| index);
            state.pending.remove(least);
            state.counts.failures += 1;
        }
        writer.unpark();
    }
}

fn work(state: &Mutex<State>, folder: &Path, mut store: Option<Store>) {
    let mut failing = false;
    loop {
        store.take_if(|store| !store.is_in_place());
        let (task, limit) = {
            let mut state = lock(state);
            state.counts.bytes = store.as_ref().map_or(0, Store::bytes);
            state.writing = !state.pending.is_empty();
            (state.pending.pop_front(), state.limit)
        };
        let Some(mut task) = task else {
            if let Some(Err(error)) = store.as_mut().map(|store| store.trim(limit)) {
                tracing::debug!("cannot delete an incident: {error}");
            }
            park_timeout(RETRY_AFTER);
            continue;
        };
        let mut attempt = || {
            let store = match &mut store {
                Some(store) => store,
                none => none.insert(Store::open(folder)?),
            };
            let saved = task.perform(store)?;
            store.trim(limit).map(|()| saved)
        };
        match attempt() {
            Ok(saved) => {
                failing = false;
                let heads = job_heads(store.as_ref());
                let mut state = lock(state);
                state.counts.saved += u64::from(saved);
                state.job_heads = heads;
            }
            Err(error) => {
                if !std::mem::replace(&mut failing, true) {
                    let folder = printable(&folder.to_string_lossy());
                    error!("cannot save an incident in {folder}: {error}; will keep trying");
                }
                let mut state = lock(state);
                state.counts.failures += 1;
                state.pending.push_front(task);
                drop(state);
                sleep(RETRY_AFTER);
            }
        }
    }
}

fn job_heads(store: Option<&Store>) -> Vec<Head> {
    let heads = store.into_iter().flat_map(Store::heads);
    heads.filter(|it| it.job.is_some() || it.kind == Kind::MpiHang.word()).cloned().collect()
}

impl Task {
    fn worth(&self) -> u8 {
        match self {
            Task::Open(incident) if incident.head.audience == Audience::User => 0,
            Task::Clear { .. } | Task::Put(_) => 1,
            Task::Open(_) => 2,
        }
    }

    /// Says whether there is a new incident.
    fn perform(&mut self, store: &mut Store) -> io::Result<bool> {
        match self {
            Task::Open(new) => {
                let same = store.newest(|it| it.head.goes_on_as(&new.head, it.is_from_this_run));
                let Some(mut old) = same.and_then(|entry| store.load(&entry.head.id).ok()) else {
                    store.write(new)?;
                    info!(incident = new.head.id, "saved");
                    return Ok(true);
                };
                old.head.finding = new.head.finding.clone();
                // The history and the ranking stay those from before it first opened.
                // A job's owner may read its incident, so that never gets a node's whole report.
                if old.head.kind != new.head.kind && old.head.job.is_none() {
                    (old.head.kind, old.head.summary) =
                        (new.head.kind.clone(), new.head.summary.clone());
                    let contention = old.report.contention.take();
                    old.report = Report { contention, ..new.report.clone() };
                }
                store.write(&old)?;
                info!(incident = old.head.id, "continued");
            }
            Task::Put(incident) => {
                let is_new = store.newest(|it| it.head.id == incident.head.id).is_none();
                store.write(incident)?;
                if is_new {
                    info!(incident = incident.head.id, "saved");
                }
                return Ok(is_new);
            }
            Task::Clear { finding, at } => {
                let open = store.newest(|it| it.is_from_this_run && it.head.finding == *finding);
                let open = open.filter(|entry| entry.head.cleared.is_none());
                if let Some(mut old) = open.and_then(|entry| store.load(&entry.head.id).ok()) {
                    old.head.cleared = Some(at.clone());
                    store.write(&old)?;
                }
            }
        }
        Ok(false)
    }
}
