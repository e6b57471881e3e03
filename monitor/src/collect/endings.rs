//! Finds the threads that are in an exit handler, or in the handler of a fatal signal.
//!
//! Only a stack shows that. So a few of each process's sleeping threads are sampled now and then,
//! and those that were found are sampled at every look.

use super::detail::Detail;
use super::look::Look;
use super::stacks;
use super::target::Target;
use super::thread_state::StackSample;
use super::tools::Tools;
use crate::process::memory::Memory;
use crate::process::{clock, environment, table};
use anyhow::Result;
use itertools::Itertools;
use monitor_core::observation::ids::ThreadId;
use monitor_core::observation::thread::{Ending, State};
use monitor_core::primitives::ending::{self, SIGNAL_FRAME_BYTES};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const THREADS_PER_CHECK: usize = 32;
const PROCESSES_PER_ROUTINE_LOOK: usize = 16;

pub fn find(look: &mut Look) -> Result<()> {
    let mut wanted = Vec::new();
    for target in look.targets.values_mut().filter(|it| !look.screened.contains(&it.process.pid)) {
        let threads = || look.seen.threads_of(target.process.pid);
        let known = threads()
            .filter(|it| target.threads.get(&it.id.tid).is_some_and(|it| it.ending.is_some()));
        wanted.extend(known.map(|thread| thread.id));
        if look.ending_checks.contains(&target.process.pid) {
            let asleep = threads().filter(|it| it.state != State::Running).map(|it| it.id);
            let turn =
                asleep.sorted_by_key(|id| (id.tid != id.pid, id.tid <= target.last_ending_check.1));
            let turn = turn.take(THREADS_PER_CHECK).collect_vec();
            target.last_ending_check = (look.seen.at, turn.last().map_or(0, |id| id.tid));
            wanted.extend(turn);
        }
    }
    stacks::capture(look, wanted.into_iter().sorted().dedup())?;
    for (id, thread) in &mut look.seen.threads {
        let Some(state) = look.targets.get_mut(&id.pid).and_then(|it| it.threads.get_mut(&id.tid))
        else {
            continue;
        };
        if let Some(sample) = state.sample.as_deref().filter(|_| look.tried.contains(id)) {
            state.ending = of_sample(*id, sample);
        }
        thread.ending.clone_from(&state.ending);
        if let Some(Ending::Exit { thread_io, process_io }) = &mut thread.ending {
            (*thread_io, *process_io) =
                (environment::thread_io_bytes(*id), environment::io_bytes(id.pid));
        }
    }
    Ok(())
}

/// The processes whose turn it is in this look. Stacks are costly, so routine looks check a batch now
/// and then.
pub fn choose(
    tools: &mut Tools,
    targets: &BTreeMap<u32, Target>,
    detail: Detail,
    threshold: Duration,
) -> BTreeSet<u32> {
    let now = clock::now();
    let (period, most) = match detail {
        Detail::Routine if now < tools.last_ending_check + threshold * 4 => return BTreeSet::new(),
        Detail::Routine => (threshold * 10, PROCESSES_PER_ROUTINE_LOOK),
        _ => (threshold / 2, usize::MAX),
    };
    let due =
        targets.values().filter(|it| it.gone.is_none() && it.last_ending_check.0 + period <= now);
    let due = BTreeSet::from_iter(
        due.sorted_by_key(|it| it.last_ending_check.0).take(most).map(|it| it.process.pid),
    );
    if !due.is_empty() {
        tools.last_ending_check = now;
    }
    due
}

fn of_sample(id: ThreadId, sample: &StackSample) -> Option<Ending> {
    let frames = sample.stack.frames.iter().zip(&sample.unwound.stack_pointers);
    let places = frames
        .filter(|(frame, _)| frame.signal)
        .map(|(_, sp)| (*sp, SIGNAL_FRAME_BYTES))
        .collect_vec();
    let signal = || {
        let frames = Memory { pid: id.pid, tid: id.tid }.read_many(&places);
        ending::fatal_signal(table::signals(id.tid, "SigBlk")?, &frames)
    };
    match (!places.is_empty()).then(signal).flatten() {
        Some(name) => Some(Ending::FatalSignal(name.into())),
        None => ending::is_in_exit(&sample.stack)
            .then_some(Ending::Exit { thread_io: 0, process_io: 0 }),
    }
}
