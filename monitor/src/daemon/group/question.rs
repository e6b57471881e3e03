//! A client's question to one group.

use monitor_core::Time;
use monitor_core::engine::Engine;
use monitor_core::report::answer::Answer;
use monitor_core::report::recent::Recent;
use std::collections::BTreeSet;
use std::sync::mpsc;
use std::time::Instant;

pub struct Question {
    pub pids: BTreeSet<u32>,
    pub all_threads: bool,
    pub deadline: Instant,
    pub reply: mpsc::Sender<Answer>,
}

impl Question {
    pub fn is_awaited(&self) -> bool {
        Instant::now() < self.deadline
    }

    /// `since`: from when a process has been watched under its present owner.
    pub fn answer(self, engine: &Engine, recent: &Recent, since: impl Fn(u32) -> Option<Time>) {
        // The client may have given up.
        let _ = self.reply.send(engine.answer(&self.pids, recent, since));
    }
}
