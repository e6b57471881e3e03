//! Where a function keeps its arguments during each call that it makes.

use super::{Callee, Module};
use crate::symbols::helper::arch::value_flow::{self, CallSites, Code};
use crate::symbols::helper::arch::{self, Destination};
use iced_x86::Instruction;
use std::ops::Range;
use std::rc::Rc;

/// What follows a call to one of these is unrelated code.
const NEVER_RETURN: [&str; 9] = [
    "__assert_fail",
    "__stack_chk_fail",
    "__cxa_throw",
    "_Unwind_Resume",
    "_exit",
    "abort",
    "exit",
    "_gfortran_stop_string",
    "_gfortran_runtime_error_at",
];

impl Module {
    /// Empty if the code from `entry` cannot be followed.
    pub fn call_sites(&self, entry: u64) -> Rc<CallSites> {
        self.call_sites.get(&entry, || {
            self.parsing();
            Rc::new(value_flow::call_sites(self, entry).unwrap_or_default())
        })
    }
}

impl Code for Module {
    fn instruction(&self, address: u64) -> Option<Instruction> {
        let code = self.elf.bytes_from(address).filter(|_| self.elf.is_code(address))?;
        Some(arch::decoder(address, code).decode()).filter(|it| !it.is_invalid())
    }

    fn int(&self, address: u64) -> Option<i32> {
        self.elf.bytes_from(address)?.first_chunk().copied().map(i32::from_le_bytes)
    }

    fn function_at(&self, address: u64) -> Option<Range<u64>> {
        Module::function_at(self, address)
    }

    fn slot_target(&self, jump: &Instruction) -> Option<u64> {
        let Callee::Imported(name) = self.callee(Destination::of(jump))? else { return None };
        self.exports(&name).then(|| Some(self.definition(&name)?.address))?
    }

    fn may_return(&self, call: &Instruction) -> bool {
        let callee = self.callee(Destination::of(call));
        !matches!(callee, Some(Callee::Imported(name)) if NEVER_RETURN.contains(&&*name))
    }
}
