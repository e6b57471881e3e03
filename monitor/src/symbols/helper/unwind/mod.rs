//! From a thread's registers and stack bytes to its named frames.

mod naming;
mod recovery;
mod stack_memory;
mod step;

use self::stack_memory::StackMemory;
pub use self::step::Cursor;
use self::step::Stop;
use super::arch;
use super::module::Callee;
use super::target::Target;
use super::unwind_rule::Rule;
use crate::symbols::protocol::{Stacks, Thread, ThreadStack};
use monitor_core::observation::stack::Stack;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// Counts inlined frames too.
const MAX_FRAMES: usize = 768;

/// An answer ends after this many distinct frames, to fit in a message.
const FRAMES_PER_ANSWER: usize = 8 * MAX_FRAMES;
/// Or after this long, to stay well within its deadline.
const TIME_PER_ANSWER: Duration = Duration::from_millis(500);
/// But not before this many, so that a file that is slow for each thread misses it, and is banned.
const LEAST_THREADS: usize = 16;

/// Threads that stand in the same calls, as a pool's do, are named once.
pub fn all(target: &mut Target, threads: &[Thread], live: bool) -> Stacks {
    let (start, mut frame_count) = (Instant::now(), 0);
    let (mut stacks, mut named) = (Stacks::default(), HashMap::new());
    for thread in threads {
        let Walk { frames, complete, inferred, scanned } = walk(target, thread, live);
        let calls = Vec::from_iter(
            frames.iter().map(|it| (it.cursor.pc, it.cursor.returned_to, it.signal)),
        );
        let (stack, machine_frames) =
            named.entry((calls, complete, inferred)).or_insert_with(|| {
                let all = naming::name(target, &frames);
                let truncated = !complete || all.len() > MAX_FRAMES;
                let (machine_frames, frames): (Vec<_>, Vec<_>) =
                    all.into_iter().take(MAX_FRAMES).unzip();
                frame_count += frames.len();
                stacks.distinct.push(Stack { frames, truncated, inferred });
                (stacks.distinct.len() - 1, machine_frames)
            });
        let stack_pointers = machine_frames.iter().map(|at| frames[*at].cursor.sp).collect();
        stacks.threads.push(ThreadStack { stack: *stack, stack_pointers, scanned });
        if frame_count > FRAMES_PER_ANSWER
            || stacks.threads.len() >= LEAST_THREADS && start.elapsed() > TIME_PER_ANSWER
        {
            break;
        }
    }
    stacks
}

struct Walk {
    frames: Vec<MachineFrame>,
    complete: bool,
    inferred: bool,
    scanned: bool,
}

fn walk(target: &mut Target, thread: &Thread, live: bool) -> Walk {
    let memory = StackMemory::new(thread, live.then(|| Rc::clone(target.link)));
    let mut walker = Walker { target, memory, inferred: false, scan_effort: 0 };
    let mut cursor = Cursor::new(&thread.registers);
    let mut frames = Vec::new();
    let complete = loop {
        let rule = walker.rule(&cursor);
        frames.push(MachineFrame { cursor, signal: rule.as_ref().is_some_and(|rule| rule.signal) });
        match walker.caller(&cursor, rule.as_deref()) {
            Ok(caller) if frames.len() < MAX_FRAMES => cursor = caller,
            outcome => break matches!(outcome, Err(Stop::Outermost)),
        }
    };
    Walk { frames, complete, inferred: walker.inferred, scanned: walker.scan_effort > 0 }
}

/// The registers in each frame, innermost first, up to the first whose stack pointer is `sp`.
#[cfg(target_arch = "x86_64")]
pub fn cursors_up_to(target: &mut Target, thread: &Thread, sp: u64) -> Option<Vec<Cursor>> {
    let memory = StackMemory::new(thread, Some(Rc::clone(target.link)));
    let mut walker = Walker { target, memory, inferred: false, scan_effort: 0 };
    let mut cursor = Cursor::new(&thread.registers);
    let mut cursors = vec![cursor];
    while cursor.sp != sp && cursors.len() < MAX_FRAMES {
        let rule = walker.rule(&cursor);
        cursor = walker.caller(&cursor, rule.as_deref()).ok()?;
        cursors.push(cursor);
    }
    // A search of the stack may have skipped frames, and the registers that they saved.
    (cursor.sp == sp && walker.scan_effort == 0).then_some(cursors)
}

struct MachineFrame {
    cursor: Cursor,
    signal: bool,
}

struct Walker<'a, 'b> {
    target: &'a mut Target<'b>,
    memory: StackMemory<'a>,
    inferred: bool,
    scan_effort: usize,
}

impl Walker<'_, '_> {
    fn rule(&mut self, cursor: &Cursor) -> Option<Rc<Rule>> {
        let loaded = self.target.module_at(cursor.address())?;
        let rule = loaded.module.rule(loaded.to_file(cursor.address()));
        if rule.is_none() && loaded.module.is_signal_return(loaded.to_file(cursor.pc)) {
            return Some(Rc::new(arch::signal_rule()));
        }
        rule
    }

    fn caller(&mut self, cursor: &Cursor, rule: Option<&Rule>) -> Result<Cursor, Stop> {
        let Some(rule) = rule else { return self.caller_without_table(cursor) };
        match self.step(cursor, rule) {
            Err(Stop::NoFramePointer) => self.recover(cursor, rule, true),
            outcome => outcome,
        }
    }

    fn caller_without_table(&mut self, cursor: &Cursor) -> Result<Cursor, Stop> {
        // A system call stub sets up no frame, and nor has a call through a bad pointer.
        if !cursor.returned_to
            && let Ok(caller) = self.step(cursor, &arch::frameless_rule(0))
            && self.callee_before(caller.pc).is_some()
        {
            return Ok(caller);
        }
        let rule = arch::frame_pointer_rule();
        match self.step(cursor, &rule) {
            Ok(caller) => Ok(caller),
            // This code may not keep a frame pointer, so a null one need not end the stack.
            Err(_) => self.recover(cursor, &rule, false),
        }
    }

    fn step(&mut self, cursor: &Cursor, rule: &Rule) -> Result<Cursor, Stop> {
        let caller = cursor.caller(rule, &mut self.memory)?;
        // A signal can change stacks, and can be the result of a jump to nowhere.
        if rule.signal {
            return Ok(caller);
        }
        if caller.pc == 0 {
            return Err(Stop::Outermost);
        }
        // An innermost function may hold its return address in a register, as `vfork` does.
        let moved_up = caller.sp > cursor.sp || (caller.sp == cursor.sp && !cursor.returned_to);
        let in_code = self.target.region(caller.address()).is_some();
        if moved_up && in_code { Ok(caller) } else { Err(Stop::Lost) }
    }

    /// None if the instruction before `return_address` is no call.
    fn callee_before(&mut self, return_address: u64) -> Option<Callee> {
        let region = self.target.region(return_address.wrapping_sub(1))?;
        // Unreadable code, such as a JIT compiler's, is assumed to have made a call.
        let Some(loaded) = self.target.load(region) else { return Some(Callee::Unknown) };
        Some(match loaded.module.callee_before(loaded.to_file(return_address))? {
            Callee::Local(address) => Callee::Local(loaded.to_memory(address)),
            callee => callee,
        })
    }
}
