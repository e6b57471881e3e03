//! Works out a frame pointer that was not captured.
//!
//! `/proc` does not give it, and glibc's waits do not save it. Only one frame needs this as a rule,
//! since that frame holds its caller's.

use super::Walker;
use super::step::{Cursor, Stop};
use crate::symbols::helper::arch;
use crate::symbols::helper::module::Callee;
use crate::symbols::helper::target::Loaded;
use crate::symbols::helper::unwind_rule::{Cfa, Rule};
use std::ops::Range;

const MAX_SCAN_BYTES: u64 = 128 << 10;
/// How many frames must unwind cleanly from a guess, if the stack has that many.
const TRIAL_FRAMES: usize = 256;
/// For one stack, in words scanned. A hostile stack must not run the helper into its deadline.
const MAX_EFFORT: usize = 200_000;
const TRIAL_STEP_COST: usize = 10;

/// The function whose frame is sought, at its run-time addresses.
struct UnknownFrame {
    loaded: Loaded,
    extent: Range<u64>,
}

impl Walker<'_, '_> {
    /// `rule_is_known` is false where `rule` only assumes that the code keeps a frame pointer.
    pub fn recover(
        &mut self,
        cursor: &Cursor,
        rule: &Rule,
        rule_is_known: bool,
    ) -> Result<Cursor, Stop> {
        let loaded = self.target.module_at(cursor.address()).ok_or(Stop::Lost)?;
        let extent =
            loaded.module.function_at(loaded.to_file(cursor.address())).ok_or(Stop::Lost)?;
        let extent = loaded.to_memory(extent.start)..loaded.to_memory(extent.end);
        let sought = UnknownFrame { loaded, extent };
        let caller = (self.by_decoding(cursor, rule, &sought))
            .or_else(|| self.by_scanning(cursor, rule, &sought, rule_is_known))
            .ok_or(Stop::Lost)?;
        self.inferred = true;
        Ok(caller)
    }

    /// Exact unless the function sizes or aligns its frame at run time.
    fn by_decoding(
        &mut self,
        cursor: &Cursor,
        rule: &Rule,
        sought: &UnknownFrame,
    ) -> Option<Cursor> {
        let Cfa::Register(arch::FRAME_POINTER, offset) = rule.cfa else { return None };
        let depth = sought.loaded.module.stack_depth(sought.loaded.to_file(cursor.address()))?;
        let frameless = arch::frameless_rule(u32::try_from(depth).ok()?);
        let cfa = self.step(cursor, &frameless).ok()?.sp;
        let frame_pointer = cfa.checked_sub_signed(offset)?;
        let caller = self.step(&cursor.with_frame_pointer(frame_pointer), rule).ok()?;
        (self.callee_before(caller.pc).is_some() || self.is_signal(&caller)).then_some(caller)
    }

    /// Unused parts of a frame hold the return addresses of calls that have ended. So a guess must
    /// unwind cleanly, and one that returns from a call of this very function beats any other.
    fn by_scanning(
        &mut self,
        cursor: &Cursor,
        rule: &Rule,
        sought: &UnknownFrame,
        allow_doubtful: bool,
    ) -> Option<Cursor> {
        let mut doubtful = None;
        for guess in (cursor.sp..cursor.sp.saturating_add(MAX_SCAN_BYTES)).step_by(8) {
            let word = self.memory.word(guess.wrapping_add(8));
            let Some(word) = word.filter(|_| self.spend(1)) else { break };
            // Whatever the rule, a copy of the return address lies above the saved frame pointer.
            if self.target.region(word).is_none() {
                continue;
            }
            let Ok(caller) = self.step(&cursor.with_frame_pointer(guess), rule) else { continue };
            let callee = self.callee_before(caller.pc);
            if callee.as_ref().is_some_and(|callee| sought.is(callee)) {
                if self.unwinds_cleanly(caller, None) {
                    return Some(caller);
                }
            } else if allow_doubtful
                && doubtful.is_none()
                && self.may_lead_to(callee, &caller, sought)
                && self.unwinds_cleanly(caller, Some(&sought.extent))
            {
                doubtful = Some(caller);
            }
        }
        doubtful
    }

    /// Whether a call that does not name the sought function could still have ended up in it.
    fn may_lead_to(
        &mut self,
        callee: Option<Callee>,
        caller: &Cursor,
        sought: &UnknownFrame,
    ) -> bool {
        match callee {
            Some(Callee::Unknown) => true,
            Some(Callee::Imported(name)) => sought.loaded.module.exports(&name),
            Some(Callee::Local(start)) => (self.target.module_at(start))
                .is_some_and(|loaded| !loaded.module.tail_calls(loaded.to_file(start)).is_empty()),
            None => self.is_signal(caller),
        }
    }

    /// Whether unwinding from `cursor` gives plausible frames outside `avoid`. Stale frames from a
    /// function's earlier calls also unwind cleanly, but lead back into that function.
    fn unwinds_cleanly(&mut self, mut cursor: Cursor, avoid: Option<&Range<u64>>) -> bool {
        for _ in 0..TRIAL_FRAMES {
            if !self.spend(TRIAL_STEP_COST)
                || avoid.is_some_and(|function| function.contains(&cursor.address()))
            {
                return false;
            }
            let Some(rule) = self.rule(&cursor) else { return avoid.is_none() };
            if !rule.signal && cursor.returned_to && self.callee_before(cursor.pc).is_none() {
                return false;
            }
            // Only the loader's lazy binding has such a frame, and stale copies are common.
            let usual = [arch::STACK_POINTER, arch::FRAME_POINTER];
            if matches!(rule.cfa, Cfa::Register(base, _) if !usual.contains(&base)) {
                return false;
            }
            match self.step(&cursor, &rule) {
                Ok(caller) => cursor = caller,
                // A null return address also ends a stack, but stale frames are full of those.
                Err(Stop::Outermost) => return rule.saved(arch::RETURN_ADDRESS).is_none(),
                Err(Stop::Unreadable) => return avoid.is_none(),
                Err(Stop::NoFramePointer | Stop::Lost) => return false,
            }
        }
        true
    }

    fn spend(&mut self, effort: usize) -> bool {
        self.scan_effort += effort;
        self.scan_effort <= MAX_EFFORT
    }

    fn is_signal(&mut self, cursor: &Cursor) -> bool {
        self.rule(cursor).is_some_and(|rule| rule.signal)
    }
}

impl UnknownFrame {
    fn is(&self, callee: &Callee) -> bool {
        match callee {
            Callee::Local(address) => *address == self.extent.start,
            Callee::Imported(name) => {
                let start = self.loaded.to_file(self.extent.start);
                self.loaded.module.symbols().covering(start).any(|symbol| symbol.name == *name)
            }
            Callee::Unknown => false,
        }
    }
}
