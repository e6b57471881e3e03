//! A group that looks at nothing, and answers with what it is given.

use super::Handle;
use crate::daemon::config::Settings;
use crate::daemon::discovery::{GroupKey, GroupKind};
use crate::daemon::lock;
use crate::daemon::view::View;
use monitor_core::report::answer::Answer;
use std::sync::{Arc, Mutex};

impl Handle {
    pub(in crate::daemon) fn watching(pid: u32) -> Self {
        let key = GroupKey { settings: Settings::default(), kind: GroupKind::Schedulers };
        let view =
            View { pids: [pid].into(), targets: [("one".into(), 1)].into(), ..View::default() };
        let (stopping, questions) = Default::default();
        Self { key, stopping, view: Mutex::new(Arc::new(view)), questions }
    }

    pub(in crate::daemon) fn answer_all(&self, answer: &Answer) {
        lock(&self.questions).drain(..).for_each(|it| _ = it.reply.send(answer.clone()));
    }
}
