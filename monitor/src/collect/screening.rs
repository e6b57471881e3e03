//! Picks out the processes in which nothing can be waiting for a lock, so that a routine look
//! spends next to nothing on their threads.

use super::look::Look;
use super::sleeps::Sleep;
use super::target::Target;
use super::{file_locks, resources};
use crate::process::threads::Reading;
use itertools::Itertools;
use monitor_core::Time;
use monitor_core::observation::ids::LockId;
use monitor_core::observation::lock::Presence;
use monitor_core::observation::thread::{State, Wait};
use monitor_ebpf::futex;
use monitor_ebpf::tasks::TaskRecord;

pub fn screen(look: &mut Look, records: &[TaskRecord]) {
    for (pid, threads) in records.iter().into_group_map_by(|record| record.pid) {
        let is_wanted =
            look.ending_checks.contains(&pid) || look.retries.keys().any(|id| id.pid == pid);
        if let Some(target) = look.targets.get_mut(&pid)
            && can_skip(target, &threads, look.seen.at.saturating_sub(look.resolve_after))
            && !is_wanted
        {
            look.screened.insert(pid);
        }
    }
}

pub fn remember_idleness(look: &mut Look) {
    for (pid, target) in look.targets.iter_mut().filter(|(pid, _)| !look.screened.contains(pid)) {
        let waits = || look.seen.threads_of(*pid).filter_map(|thread| thread.wait.as_ref());
        let mut resources = look.seen.threads_of(*pid).flat_map(|thread| &thread.resources);
        target.screening.was_idle = !resources.any(resources::is_notable)
            && look.seen.threads_of(*pid).all(|it| it.ending.is_none())
            && !waits().any(|wait| matches!(wait, Wait::Lock(_)))
            && waits().filter(|wait| matches!(wait, Wait::End { .. })).nth(1).is_none();
    }
}

/// Whether the threads that were passed over could change what this look found.
pub fn needs_screened(look: &Look) -> bool {
    let is_contained = look.seen.locks.iter().all(|(id, lock)| {
        matches!(id, LockId::Private { .. })
            && lock.holders.iter().all(|holder| holder.presence == Presence::Alive)
    });
    let is_complete = is_contained && look.needed.is_disjoint(&look.screened);
    !look.screened.is_empty() && !is_complete
}

/// A wait on anything but a lock needs a look only if the last one was before `overdue_at`.
fn can_skip(target: &mut Target, threads: &[&TaskRecord], overdue_at: Time) -> bool {
    let process = &target.process;
    // These are judged on more than their lock waits.
    if process.daemon || process.followed || process.job.is_some() || target.gone.is_some() {
        return false;
    }
    let earlier = std::mem::take(&mut target.screening.sleeps);
    let (mut is_same, mut may_wait, mut can_act, mut is_in_call) = (false, false, false, false);
    for reading in threads.iter().copied().map(Reading::from) {
        is_same |= reading.id.tid == target.memory().tid
            && reading.state != State::Exited
            && target.is_named(&reading.name)
            && Some(reading.started) == target.started;
        let sample = target.threads.get(&reading.id.tid).and_then(|state| state.sample.as_ref());
        let is_examined = reading.switches.is_some()
            && sample.is_some_and(|sample| sample.reading.switches == reading.switches);
        let sleep = (reading.state != State::Running).then(|| Sleep::of(reading.syscall));
        can_act |= matches!(sleep, None | Some(Sleep::Outside));
        is_in_call |= matches!(sleep, Some(Sleep::Descriptor(..) | Sleep::Other));
        may_wait |= match reading.syscall {
            Some(call) if file_locks::request(&call).is_some() => true,
            Some(_) if target.is_waiting_for_gil(&reading) => true,
            Some(_) if is_examined => false,
            Some(call) => {
                let sleep = (reading.id.tid, reading.switches);
                let may_hide = target.program.may_hide_lock_wait(&call);
                target.screening.sleeps.extend(may_hide.then_some(sleep));
                call.futex_wait().is_some_and(|it| futex::may_be_lock(it.op, it.value))
                    || may_hide && earlier.contains(&sleep)
            }
            None => reading.registers.is_some_and(|it| target.program.is_spinning_at(it.pc)),
        };
    }
    let may_hang = (is_in_call || !can_act) && target.last_look.is_none_or(|at| at <= overdue_at);
    target.screening.was_idle && is_same && !may_wait && !may_hang
}
