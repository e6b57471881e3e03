//! What the user at the other end may see.

use super::protocol::Answer;
use crate::daemon::identity::{Credentials, sole_credentials};
use crate::process::table;
use crate::report::scope;
use crate::rules::introduction;
use anyhow::{Context, Result, ensure};
use serde_json::Value;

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

    pub fn redact(self, mut answer: Answer) -> Result<Answer> {
        if self.uid == 0 {
            return Ok(answer);
        }
        let report = &mut answer.report;
        // Leaving such a finding out would say that all is well. Of a holder that has exited,
        // a finding tells only the ID that the lock itself records.
        let is_gone = |pid: u32| {
            table::stat(pid).is_none() && report.processes.iter().all(|it| it.pid != pid)
        };
        let has_stack = |pid: u32| {
            let threads =
                report.findings.iter().flat_map(|it| it.culprits.iter().chain(&it.victims));
            threads
                .filter(|it| it.id.pid == pid)
                .any(|it| it.stack.is_some() || it.holds.iter().any(|hold| hold.taken_at.is_some()))
        };
        let mut involved = report.findings.iter().flat_map(scope::pids);
        ensure!(
            involved.all(|pid| self.may_see(pid) || is_gone(pid) && !has_stack(pid)),
            "your process is in a finding together with one that is not yours; ask an \
             administrator to inspect it"
        );
        // These are about the whole group.
        report.notes.clear();
        for lock in report.contention.iter_mut().flat_map(|ranking| &mut ranking.locks) {
            lock.last_owner = None;
        }
        for queue in &mut answer.queues {
            queue.holders.retain(|holder| self.may_see(holder.pid));
            queue.holds.retain(|(holder, _)| self.may_see(holder.pid));
        }
        let mut value = serde_json::to_value(answer)?;
        drop_introductions(&mut value);
        Ok(serde_json::from_value(value)?)
    }
}

fn drop_introductions(value: &mut Value) {
    match value {
        Value::String(text) => {
            if let Some(start) = introduction::other_process_in(text) {
                text.replace_range(start.., " (withheld)");
            }
        }
        Value::Array(items) => items.iter_mut().for_each(drop_introductions),
        Value::Object(fields) => fields.values_mut().for_each(drop_introductions),
        _ => {}
    }
}
