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
use crate::symbols::protocol::Thread;
use monitor_core::observation::stack::Unwound;
use std::rc::Rc;

/// Counts inlined frames too.
const MAX_FRAMES: usize = 768;

pub fn unwind(target: &mut Target, thread: &Thread, live: bool) -> Unwound {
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
    let (inferred, scanned) = (walker.inferred, walker.scan_effort > 0);
    let mut unwound = naming::name(target, &frames);
    unwound.stack.truncated = !complete || unwound.stack.frames.len() > MAX_FRAMES;
    (unwound.stack.inferred, unwound.scanned) = (inferred, scanned);
    unwound.stack.frames.truncate(MAX_FRAMES);
    unwound.stack_pointers.truncate(MAX_FRAMES);
    unwound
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
