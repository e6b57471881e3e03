//! DWARF register numbers, and the frame layouts to assume where there is no unwind table.

use crate::symbols::helper::unwind_rule::{Cfa, Rule, Saved};

pub const FRAME_POINTER: u16 = 6;
pub const STACK_POINTER: u16 = 7;
pub const RETURN_ADDRESS: u16 = 16;
pub const PROGRAM_COUNTER: u16 = RETURN_ADDRESS;
pub const CALLEE_SAVED: [u16; 6] = [3, 6, 12, 13, 14, 15];

pub fn code_address(return_address: u64) -> u64 {
    return_address
}

/// After `push %rbp; mov %rsp, %rbp`. Other registers may have been saved anywhere.
pub fn frame_pointer_rule() -> Rule {
    let mut registers = Vec::from(CALLEE_SAVED.map(|register| (register, Saved::Undefined)));
    registers
        .extend([(FRAME_POINTER, Saved::AtOffset(-16)), (RETURN_ADDRESS, Saved::AtOffset(-8))]);
    Rule { cfa: Cfa::Register(FRAME_POINTER, 16), registers, signal: false }
}

/// In a function that has moved the stack pointer down by `depth` and kept the frame pointer.
pub fn frameless_rule(depth: u32) -> Rule {
    let registers = vec![(RETURN_ADDRESS, Saved::AtOffset(-8))];
    Rule { cfa: Cfa::Register(STACK_POINTER, i64::from(depth) + 8), registers, signal: false }
}

/// `mov $SYS_rt_sigreturn, %rax; syscall`, which musl and Go leave out of their tables.
pub fn is_signal_return(code: &[u8]) -> bool {
    code.starts_with(&[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05])
}

/// At that code the stack pointer is on a `ucontext_t`.
pub fn signal_rule() -> Rule {
    const GREGS_OFFSET: i64 = 40;
    const GREGS_ORDER: [u16; 17] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16];
    let offsets = (GREGS_OFFSET..).step_by(8).map(Saved::AtOffset);
    let registers = GREGS_ORDER.into_iter().zip(offsets).collect();
    Rule { cfa: Cfa::Register(STACK_POINTER, 0), registers, signal: true }
}
