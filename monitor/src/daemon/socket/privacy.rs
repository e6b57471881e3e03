//! What the user at the other end may see.

use crate::process::identity::{Credentials, sole_credentials};
use crate::process::table;
use anyhow::{Context, Result};
use monitor_core::redact::Reader;
use monitor_core::report::answer::Answer;
use std::cell::RefCell;
use std::collections::HashMap;

/// As the kernel states it.
#[derive(Clone, Copy)]
pub struct Peer {
    pub uid: u32,
    pub gid: u32,
}

impl Peer {
    pub fn may_see(self, pid: u32) -> bool {
        self.uid == 0 || sole_credentials(pid) == Some(Credentials { uid: self.uid, gid: self.gid })
    }

    /// The process that a thread belongs to, with its start time. The refusal does not say
    /// whether the process exists.
    pub fn find(self, id: u32) -> Result<(u32, u64)> {
        let pid = table::process_of(id).filter(|pid| self.may_see(*pid));
        let found = pid.and_then(|pid| Some((pid, table::stat(pid)?.starttime)));
        found.with_context(|| {
            format!(
                "pid {id} is not a running process that is wholly yours; check the pid, or ask an \
                 administrator"
            )
        })
    }

    pub fn redact(self, answer: Answer) -> Answer {
        if self.uid == 0 {
            return answer;
        }
        // Each check reads every thread's status, and a process must not change sides midway.
        let checked = RefCell::new(HashMap::new());
        let may_see = |pid| *checked.borrow_mut().entry(pid).or_insert_with(|| self.may_see(pid));
        Reader { may_see: &may_see }.answer(&answer)
    }
}
