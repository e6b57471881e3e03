//! Picks out the processes in which nothing can be waiting for a lock, so that a routine look
//! spends next to nothing on their threads.

use super::file_locks;
use super::look::Look;
use super::target::Target;
use crate::model::lock::{LockId, Presence};
use crate::model::thread::{State, Wait};
use crate::process::threads::Reading;
use itertools::Itertools;
use monitor_ebpf::futex;
use monitor_ebpf::tasks::TaskRecord;
use std::collections::HashSet;

/// What is remembered of a process from one screening to the next.
#[derive(Default)]
pub struct Calm {
    /// The latest look that took in its threads found no wait that could be part of a cycle.
    was_idle: bool,
    /// The unexamined sleeps, by thread and count of context switches.
    sleeps: HashSet<(u32, Option<u64>)>,
}

impl Look<'_> {
    pub fn screen(&mut self, records: &[TaskRecord]) {
        for (pid, threads) in records.iter().into_group_map_by(|record| record.pid) {
            if let Some(target) = self.targets.get_mut(&pid)
                && is_calm(target, &threads)
            {
                self.calm.insert(pid);
            }
        }
    }

    pub fn remember_idleness(&mut self) {
        for (pid, target) in self.targets.iter_mut().filter(|(pid, _)| !self.calm.contains(pid)) {
            let waits = || self.seen.threads_of(*pid).filter_map(|thread| thread.wait.as_ref());
            target.calm.was_idle = !waits().any(|wait| matches!(wait, Wait::Lock(_)))
                && waits().filter(|wait| matches!(wait, Wait::End { .. })).nth(1).is_none();
        }
    }

    /// Whether the threads that were passed over could change what this look found.
    pub fn needs_the_calm(&self) -> bool {
        let is_contained = self.seen.locks.iter().all(|(id, lock)| {
            matches!(id, LockId::Private { .. })
                && lock.holders.iter().all(|holder| holder.presence == Presence::Alive)
        });
        let is_complete = is_contained && self.needed.is_disjoint(&self.calm);
        !self.calm.is_empty() && !is_complete
    }
}

fn is_calm(target: &mut Target, threads: &[&TaskRecord]) -> bool {
    let process = &target.process;
    // These are judged on more than their lock waits.
    if process.daemon || process.followed || process.job.is_some() || target.gone.is_some() {
        return false;
    }
    let earlier = std::mem::take(&mut target.calm.sleeps);
    let (mut is_same, mut may_wait) = (false, false);
    for reading in threads.iter().copied().map(Reading::from) {
        is_same |= reading.id.tid == target.memory().tid
            && reading.state != State::Exited
            && target.is_named(&reading.name)
            && Some(reading.started) == target.started;
        let sight = target.memos.get(&reading.id.tid).and_then(|memo| memo.sight.as_ref());
        let is_examined = reading.switches.is_some()
            && sight.is_some_and(|sight| sight.reading.switches == reading.switches);
        may_wait |= match reading.syscall {
            Some(call) if file_locks::request(&call).is_some() => true,
            Some(_) if is_examined => false,
            Some(call) => {
                let sleep = (reading.id.tid, reading.switches);
                let may_hide = target.program.may_hide_lock_wait(&call);
                target.calm.sleeps.extend(may_hide.then_some(sleep));
                call.futex_wait().is_some_and(|it| futex::may_be_lock(it.op, it.value))
                    || may_hide && earlier.contains(&sleep)
            }
            None => reading.registers.is_some_and(|it| target.program.is_spinning_at(it.pc)),
        };
    }
    target.calm.was_idle && is_same && !may_wait
}
