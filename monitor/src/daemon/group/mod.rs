//! One thread that watches the processes with the same settings.

mod findings;
mod pace;
mod roster;
mod worker;

use super::alerts::Notice;
use super::discovery::GroupKey;
use super::metrics::ranks::RankCounts;
use super::socket::answer::Question;
use super::{Shared, lock};
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

/// What other threads see of a group.
pub struct Handle {
    pub key: GroupKey,
    stopping: AtomicBool,
    view: Mutex<Arc<View>>,
    /// Answered after the next look, so that asking adds no look.
    questions: Mutex<Vec<Question>>,
}

/// The state of a group after its latest look.
#[derive(Clone, Default)]
pub struct View {
    pub state: ProbeState,
    pub looked_at: Option<SystemTime>,
    pub pids: BTreeSet<u32>,
    /// How many processes each target has.
    pub targets: BTreeMap<String, usize>,
    /// The targets of which a process of the administrator's cannot be read.
    pub unreadable: BTreeSet<String>,
    /// By target and lock label.
    pub queues: BTreeMap<(String, String), Queue>,
    /// The worst first.
    pub open: Vec<Notice>,
    pub runs: Vec<RankCounts>,
}

#[derive(Clone, Copy, Default)]
pub struct Queue {
    pub waiters: usize,
    pub oldest_wait: Duration,
    pub oldest_hold: Duration,
}

/// From good to bad.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProbeState {
    Attached,
    #[default]
    Starting,
    /// The kernel refused the probes, so there are only looks.
    Degraded,
    Failed,
}

pub(super) fn start(key: GroupKey, shared: Arc<Shared>) -> Result<(Arc<Handle>, JoinHandle<()>)> {
    let (stopping, view, questions) = Default::default();
    let handle = Arc::new(Handle { key, stopping, view, questions });
    let ours = handle.clone();
    Ok((handle, super::spawn("group", move || worker::run(&ours, &shared))?))
}

impl Handle {
    pub fn view(&self) -> Arc<View> {
        lock(&self.view).clone()
    }

    pub fn has_begun(&self) -> bool {
        self.view().state != ProbeState::Starting
    }

    pub fn ask(&self, question: Question) {
        let mut questions = lock(&self.questions);
        questions.retain(Question::is_awaited);
        questions.push(question);
    }

    pub fn stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }
}

impl ProbeState {
    pub const WORDS: [(Self, &str); 4] = [
        (Self::Attached, "attached"),
        (Self::Starting, "starting"),
        (Self::Degraded, "degraded"),
        (Self::Failed, "failed"),
    ];
}
