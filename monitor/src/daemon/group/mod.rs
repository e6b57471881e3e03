//! One thread that watches the processes with the same settings.

mod findings;
#[cfg(any(test, feature = "fuzzing"))]
mod fuzz;
mod members;
mod pace;
pub(super) mod question;
mod worker;

use super::discovery::GroupKey;
use super::view::{ProbeState, View};
use super::{Shared, lock};
use anyhow::Result;
use question::Question;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

/// What other threads see of a group.
pub struct Handle {
    pub key: GroupKey,
    stopping: AtomicBool,
    view: Mutex<Arc<View>>,
    /// Answered after the next look, so that asking adds no look.
    questions: Mutex<Vec<Question>>,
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
