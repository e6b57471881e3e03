//! Captures threads' stacks without stopping them, and remembers each until its thread moves.

use super::look::Look;
use super::thread_state::StackSample;
use crate::process::sampler;
use crate::process::threads::Reading;
use anyhow::Result;
use itertools::Itertools;
use monitor_core::observation::ids::ThreadId;
use monitor_core::observation::note::Note;
use monitor_core::observation::stack::StackCopy;
use monitor_core::observation::thread::State;
use std::sync::Arc;

/// The unwinder asks for more if a stack is deeper.
const FIRST_READ: usize = 16 << 10;
/// A thread that moves while its stack is being copied is tried this often in all.
const TRIES: usize = 3;

/// Makes sure that these threads have a sample, if they hold still for long enough.
pub fn capture(look: &mut Look, threads: impl IntoIterator<Item = ThreadId>) -> Result<()> {
    let unseen =
        threads.into_iter().filter(|id| look.sample(*id).is_none() && look.tried.insert(*id));
    let unseen = unseen.collect_vec();
    let mut pending = unseen.iter().filter_map(|id| look.reading(*id).cloned()).collect_vec();
    for pid in pending.iter().map(|reading| reading.id.pid).dedup() {
        if let Some(target) = look.targets.get_mut(&pid) {
            target.refresh(look.tools);
        }
    }
    let (mut copied, mut sampled) = (Vec::new(), Vec::new());
    for attempt in 0..TRIES {
        let (running, mut resting): (Vec<_>, Vec<_>) =
            pending.into_iter().partition(|reading| reading.state == State::Running);
        let tids = running.iter().map(|reading| reading.id.tid).collect_vec();
        let samples = if attempt == 0 { sampler::sample(&tids) } else { vec![None; tids.len()] };
        if let Some(refusal) = samples.iter().any(Option::is_none).then(sampler::refusal).flatten()
        {
            look.tools.note(Note::CannotSample { cause: refusal.to_string() });
        }
        for (reading, sample) in running.into_iter().zip(samples) {
            match sample {
                Some(capture) => sampled.push((reading, capture)),
                // One that waits for a CPU is as still as one that sleeps.
                None => resting.push(reading),
            }
        }
        pending = copy_stacks(look, resting, &mut copied)?;
    }
    // An MPI library's frames can outgrow a sample, which also ends at the first untouched page.
    // The rest is read later, which is exact for a rank that stays in its call. One that has
    // left it is shown to have by the next sample.
    let is_rank = |pid| look.targets.get(&pid).is_some_and(|target| target.sampled);
    let (of_ranks, others): (Vec<_>, Vec<_>) =
        sampled.into_iter().partition(|(reading, _)| is_rank(reading.id.pid));
    copied.extend(of_ranks);
    unwind(look, copied, true);
    unwind(look, others, false);
    Ok(())
}

/// Returns new readings of the threads that moved during the copy.
fn copy_stacks(
    look: &mut Look,
    threads: Vec<Reading>,
    copied: &mut Vec<(Reading, StackCopy)>,
) -> Result<Vec<Reading>> {
    if threads.is_empty() {
        return Ok(Vec::new());
    }
    let mut copies = Vec::new();
    for (pid, threads) in threads.into_iter().into_group_map_by(|reading| reading.id.pid) {
        let Some(target) = look.targets.get(&pid) else { continue };
        let range = |it: &Reading| it.registers.map_or((0, 0), |it| (it.sp, FIRST_READ));
        let stacks = target.memory().read_many(&threads.iter().map(range).collect_vec());
        copies.extend(threads.into_iter().zip(stacks));
    }
    let mut after = look.read_threads()?;
    let mut moved = Vec::new();
    for (reading, bytes) in copies {
        let Some(now) = after.remove(&reading.id) else { continue };
        match reading.registers {
            Some(registers) if reading.switches.is_some() && now.switches == reading.switches => {
                copied.push((reading, StackCopy { registers, bytes }));
            }
            _ => moved.push(now),
        }
    }
    Ok(moved)
}

fn unwind(look: &mut Look, captured: Vec<(Reading, StackCopy)>, live: bool) {
    for (pid, threads) in captured.into_iter().into_group_map_by(|(reading, _)| reading.id.pid) {
        let Some(target) = look.targets.get_mut(&pid) else { continue };
        let (readings, captures): (Vec<_>, Vec<_>) = threads.into_iter().unzip();
        let stacks = target.unwind(look.tools, &captures, live);
        for (reading, mut capture, unwound) in itertools::izip!(readings, captures, stacks) {
            // Above the outermost frame lie the thread's descriptor and its neighbours.
            if let Some(top) = unwound.stack_pointers.last().filter(|_| !unwound.stack.truncated) {
                capture.bytes.truncate(top.wrapping_sub(capture.registers.sp) as usize);
                capture.bytes.shrink_to_fit();
            }
            if let Some(state) = target.threads.get_mut(&reading.id.tid) {
                let stack = Arc::new(unwound.stack.clone());
                state.sample = Some(Arc::new(StackSample { reading, capture, unwound, stack }));
            }
        }
    }
}
