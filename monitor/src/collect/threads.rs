//! The first step of a look: each thread's state, and how long it has slept.

use super::detail::Detail;
use super::look::Look;
use super::sleeps::Sleep;
use super::thread_state::ThreadState;
use super::tools::Tools;
use super::{screening, waits};
use crate::probes::Kernel;
use crate::process::{clock, freezer};
use anyhow::Result;
use itertools::Itertools;
use monitor_core::Time;
use monitor_core::observation::thread::{State, Thread};
use std::ops::Range;
use std::time::Duration;

/// `/proc` gives a start time in clock ticks, converted with two clocks that are read apart.
const START_TOLERANCE: Duration = Duration::from_millis(5);

pub fn read_first(look: &mut Look) -> Result<()> {
    look.seen.at = clock::now();
    let records = look.task_records()?;
    if let (Detail::Routine, Some(records)) = (look.detail, &records) {
        screening::screen(look, records);
    }
    let mut by_process = look.readings(records).into_iter().into_group_map_by(|it| it.id.pid);
    // The monitor may have been stopped meanwhile, and what it read is no older for that.
    let read_by = clock::now();
    for (pid, target) in look.targets.iter_mut().filter(|(_, target)| target.gone.is_none()) {
        if look.screened.contains(pid) {
            look.seen.processes.insert(*pid, target.process.clone());
            continue;
        }
        let mut readings = by_process.remove(pid).unwrap_or_default();
        let leader = readings.iter().find(|reading| reading.id.tid == *pid);
        let is_same = leader.is_some_and(|leader| {
            if !target.is_named(&leader.name) {
                target.rename(&leader.name);
            }
            target.started.get_or_insert(leader.started).abs_diff(leader.started) < START_TOLERANCE
        });
        let is_reused = leader.is_some() && !is_same;
        readings.retain(|reading| is_same && reading.state != State::Exited);
        let Some(eldest) = readings.iter().min_by_key(|it| (it.id.tid != *pid, it.started)) else {
            target.gone = Some(look.seen.at);
            target.threads.clear();
            // The kernel side drops an ID at exit, so a new process under it is a followed fork.
            let follows = |kernel: &&Kernel| is_reused && kernel.options.follow_forks;
            look.tools.kernel.iter().filter(|it| !follows(it)).for_each(|it| it.unwatch(*pid));
            continue;
        };
        if readings.iter().all(|reading| reading.id.tid != target.memory().tid) {
            target.read_through(eldest.id.tid);
        }
        let mut earlier = std::mem::take(&mut target.threads);
        for reading in readings {
            let id = reading.id;
            let mut state = ThreadState::new(reading, earlier.remove(&id.tid), read_by);
            let unseen = target.last_look.unwrap_or_default()..read_by;
            date_sleep(look.tools, &mut state, unseen, look.resolve_after);
            let thread = Thread {
                id,
                name: state.reading.name.clone(),
                state: state.reading.state,
                progress: state.reading.switches,
                asleep_since: state.asleep_since,
                is_undated: state.is_undated,
                ..Thread::default()
            };
            look.seen.threads.insert(id, thread);
            target.threads.insert(id.tid, state);
        }
        target.last_look = Some(look.seen.at);
        look.seen.processes.insert(*pid, target.process.clone());
    }
    find_frozen(look);
    Ok(())
}

/// The freezer wakes each thread and parks it with its old registers, in an ordinary sleep.
fn find_frozen(look: &mut Look) {
    for (pid, target) in look.targets.iter().filter(|(_, target)| target.gone.is_none()) {
        let matters = look.detail == Detail::AllThreads
            || target.process.followed
            || target.process.daemon && target.threads.values().all(|state| state.slept_through)
            || look.seen.threads_of(*pid).any(|thread| waits::may_wait(look, thread.id));
        let all_asleep = target.threads.values().all(|state| state.reading.state != State::Running);
        if matters && all_asleep && freezer::is_frozen(target.memory().tid) {
            let threads = look.seen.threads.values_mut().filter(|thread| thread.id.pid == *pid);
            threads.for_each(|thread| thread.state = State::Frozen);
        }
    }
}

/// A sleep that this look is the first to see began during `unseen`. If no record says when, it is
/// timed from now, and the next look tries again.
fn date_sleep(
    tools: &mut Tools,
    state: &mut ThreadState,
    unseen: Range<Time>,
    threshold: Duration,
) {
    let reading = &state.reading;
    let (earliest, latest) = match state.asleep_since {
        None if reading.state != State::Running => (unseen.start.max(reading.started), unseen.end),
        Some(first_seen) if state.is_undated => (reading.started, first_seen),
        _ => return,
    };
    let stamped = || tools.clocks.date(reading.cpu, reading.last_ran?);
    let since = reading.waiting_since.filter(|_| reading.state == State::Sleeping).or_else(stamped);
    state.asleep_since = Some(since.unwrap_or(latest).max(earliest).min(latest));
    state.is_undated = since.is_none()
        && latest.saturating_sub(earliest) >= threshold
        && Sleep::of(reading.syscall) != Sleep::Outside;
}
