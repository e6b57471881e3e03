//! Captures threads' stacks without stopping them, and remembers each until its thread moves.

use super::look::Look;
use super::python::stacks::PythonStack;
use super::python::{self};
use super::thread_state::StackSample;
use crate::process::sampler;
use crate::process::threads::Reading;
use anyhow::Result;
use itertools::Itertools;
use monitor_core::observation::ids::ThreadId;
use monitor_core::observation::note::Note;
use monitor_core::observation::stack::{StackCopy, Unwound};
use monitor_core::observation::thread::State;
use std::sync::Arc;

/// The unwinder asks for more if a stack is deeper.
const FIRST_READ: usize = 16 << 10;
/// A thread that moves while its stack is being copied is tried this often in all.
const TRIES: usize = 3;

struct Copied {
    reading: Reading,
    capture: StackCopy,
    python: Option<PythonStack>,
    /// For a thread that was running: its Python frames just before the native sample.
    python_before: Option<Option<PythonStack>>,
}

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
        let read_python =
            |look: &mut Look| python::stacks::read(look, running.iter().filter(|_| attempt == 0));
        let mut before = read_python(look);
        let samples = if attempt == 0 { sampler::sample(&tids) } else { vec![None; tids.len()] };
        let mut after = read_python(look);
        let has_failed = attempt == 0 && samples.iter().any(Option::is_none);
        if let Some(refusal) = has_failed.then(sampler::refusal).flatten() {
            look.tools.note(Note::CannotSample { cause: refusal.to_string() });
        }
        for (reading, sample) in running.into_iter().zip(samples) {
            match sample {
                Some(capture) => sampled.push(Copied {
                    python: after.remove(&reading.id),
                    python_before: Some(before.remove(&reading.id)),
                    reading,
                    capture,
                }),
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
    let (of_ranks, mut others): (Vec<_>, Vec<_>) =
        sampled.into_iter().partition(|it| is_rank(it.reading.id.pid));
    copied.extend(of_ranks);
    // A thread that never held still has no native stack, but its Python frames can be read.
    let mut pythons = python::stacks::read(look, &pending);
    others.extend(pending.into_iter().filter_map(|reading| {
        let python = Some(pythons.remove(&reading.id)?);
        let reading = Reading { switches: None, ..reading };
        Some(Copied { reading, capture: StackCopy::default(), python, python_before: None })
    }));
    unwind(look, copied, true);
    unwind(look, others, false);
    Ok(())
}

/// For threads that cannot move, as those of a core.
pub fn capture_at_rest(look: &mut Look, threads: Vec<Reading>) {
    let copied = copy_bytes(look, threads);
    unwind(look, copied, true);
}

fn copy_bytes(look: &mut Look, threads: Vec<Reading>) -> Vec<Copied> {
    let (mut pythons, mut copies) = (python::stacks::read(look, &threads), Vec::new());
    for (pid, threads) in threads.into_iter().into_group_map_by(|reading| reading.id.pid) {
        let Some(target) = look.targets.get(&pid) else { continue };
        let range = |it: &Reading| {
            let sp = it.registers.map(|it| it.sp);
            // glibc keeps a thread's descriptor just above its stack.
            let room = it.thread_pointer.zip(sp).and_then(|(top, sp)| top.checked_sub(sp));
            sp.map_or((0, 0), |sp| (sp, room.map_or(FIRST_READ, |it| FIRST_READ.min(it as usize))))
        };
        let stacks = target.memory().read_many(&threads.iter().map(range).collect_vec());
        copies.extend(threads.into_iter().zip(stacks).map(|(reading, bytes)| Copied {
            capture: StackCopy { registers: reading.registers.unwrap_or_default(), bytes },
            python: pythons.remove(&reading.id),
            python_before: None,
            reading,
        }));
    }
    copies
}

/// Returns new readings of the threads that moved during the copy.
fn copy_stacks(
    look: &mut Look,
    threads: Vec<Reading>,
    copied: &mut Vec<Copied>,
) -> Result<Vec<Reading>> {
    if threads.is_empty() {
        return Ok(Vec::new());
    }
    let copies = copy_bytes(look, threads);
    let mut after = look.read_again(copies.iter().map(|it| it.reading.id))?;
    // It wakes every few milliseconds, and returns to the same place until it gets the GIL.
    let on_gil = python::gil::confirmations(look);
    let is_on_same_gil = |reading: &Reading, now: &Reading| {
        on_gil.get(&reading.id) == Some(&true)
            && reading.switches.is_some()
            && now.registers.map(|it| it.sp) == reading.registers.map(|it| it.sp)
    };
    let mut moved = Vec::new();
    for copy in copies {
        let reading = &copy.reading;
        let Some(now) = after.remove(&reading.id) else { continue };
        let is_still = reading.switches.is_some() && now.switches == reading.switches;
        match reading.registers.is_some() && (is_still || is_on_same_gil(reading, &now)) {
            true => copied.push(copy),
            false => moved.push(now),
        }
    }
    Ok(moved)
}

fn unwind(look: &mut Look, captured: Vec<Copied>, live: bool) {
    for (pid, mut threads) in captured.into_iter().into_group_map_by(|it| it.reading.id.pid) {
        let Some(target) = look.targets.get_mut(&pid) else { continue };
        let captures = threads.iter_mut().map(|it| std::mem::take(&mut it.capture)).collect_vec();
        let stacks = target.unwind(look.tools, &captures, live);
        for (thread, mut capture, mut unwound) in itertools::izip!(threads, captures, stacks) {
            // Above the outermost frame lie the thread's descriptor and its neighbours.
            if let Some(top) = unwound.stack_pointers.last().filter(|_| !unwound.stack.truncated) {
                capture.bytes.truncate(top.wrapping_sub(capture.registers.sp) as usize);
                capture.bytes.shrink_to_fit();
            }
            let (reading, name) =
                (thread.reading, thread.python.as_ref().and_then(|it| it.thread_name.clone()));
            if let Some((mut frames, python)) = thread.python.zip(target.program.python.as_ref()) {
                if let Some(before) = thread.python_before {
                    frames = frames.around(before.as_ref(), python, &unwound.stack);
                }
                // There is nothing to unwind where no registers were captured.
                unwound = frames.weave(
                    python,
                    if capture.registers.pc == 0 { Unwound::default() } else { unwound },
                );
            }
            if let Some(state) = target.threads.get_mut(&reading.id.tid) {
                let stack = unwound.stack.clone();
                state.sample =
                    Some(Arc::new(StackSample { reading, capture, unwound, stack, name }));
            }
        }
    }
}
