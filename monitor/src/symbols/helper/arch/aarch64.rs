//! aarch64: enough to unwind. Calls are recognised, but whole functions are not decoded.

use super::{Destination, ProbePoints};
use crate::symbols::helper::unwind_rule::{Cfa, Rule, Saved};
use object::RelocationFlags;
use object::elf::{R_AARCH64_GLOB_DAT, R_AARCH64_JUMP_SLOT};

pub const ARCHITECTURE: object::Architecture = object::Architecture::Aarch64;
pub const DECODES_FUNCTIONS: bool = false;
pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

pub const FRAME_POINTER: u16 = 29;
pub const RETURN_ADDRESS: u16 = 30;
pub const STACK_POINTER: u16 = 31;
pub const PROGRAM_COUNTER: u16 = 32;
pub const CALLEE_SAVED: [u16; 11] = [19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29];

/// Drops the signature that pointer authentication puts above the 48 bits of an address.
pub fn code_address(return_address: u64) -> u64 {
    return_address & ((1 << 48) - 1)
}

/// The frame pointer leads to the caller's, and the return address. The frame may reach higher.
pub fn frame_pointer_rule() -> Rule {
    let mut registers = Vec::from(CALLEE_SAVED.map(|register| (register, Saved::Undefined)));
    registers
        .extend([(FRAME_POINTER, Saved::AtOffset(-16)), (RETURN_ADDRESS, Saved::AtOffset(-8))]);
    Rule { cfa: Cfa::Register(FRAME_POINTER, 16), registers, signal: false }
}

/// In a function that has moved the stack pointer down by `depth` and called nothing.
pub fn frameless_rule(depth: u32) -> Rule {
    let registers = vec![(RETURN_ADDRESS, Saved::InRegister(RETURN_ADDRESS))];
    Rule { cfa: Cfa::Register(STACK_POINTER, depth.into()), registers, signal: false }
}

/// `mov x8, #SYS_rt_sigreturn; svc #0`, which the vDSO leaves out of its table.
pub fn is_signal_return(code: &[u8]) -> bool {
    (instruction(code, 0), instruction(code, 1)) == (Some(0xd280_1168), Some(0xd400_0001))
}

/// At that code the stack pointer is on a `siginfo_t` and a `ucontext_t`.
pub fn signal_rule() -> Rule {
    const REGISTERS_OFFSET: i64 = 128 + 176 + 8;
    let offsets = (REGISTERS_OFFSET..).step_by(8).map(Saved::AtOffset);
    let registers = (0..=PROGRAM_COUNTER).zip(offsets).collect();
    Rule { cfa: Cfa::Register(STACK_POINTER, 0), registers, signal: true }
}

/// The instruction before `end`, if it is `bl` or `blr`.
pub fn calls_ending_at<'a>(
    end: u64,
    code_from: impl Fn(u64) -> Option<&'a [u8]>,
) -> impl Iterator<Item = Destination> {
    let start = end.checked_sub(4).filter(|start| start % 4 == 0);
    let call = start.and_then(|start| match instruction(code_from(start)?, 0)? {
        word if word >> 26 == 0b10_0101 => {
            Some(Destination::Address(start.wrapping_add_signed(signed(word, 26) * 4)))
        }
        word if word & 0xffff_fc1f == 0xd63f_0000 => Some(Destination::Computed),
        _ => None,
    });
    call.into_iter()
}

/// The GOT slot of a PLT entry: perhaps `bti c`, then `adrp x16, page; ldr x17, [x16, offset]`.
pub fn stub_slot(address: u64, code: &[u8]) -> Option<u64> {
    let first = usize::from(instruction(code, 0)? == 0xd503_245f);
    let (adrp, ldr) = (instruction(code, first)?, instruction(code, first + 1)?);
    if adrp & 0x9f00_001f != 0x9000_0010 || ldr & 0xffc0_03ff != 0xf940_0211 {
        return None;
    }
    let pages = signed(adrp >> 5, 19) << 2 | i64::from(adrp >> 29 & 3);
    let page = (address.wrapping_add(first as u64 * 4) & !0xfff).wrapping_add_signed(pages << 12);
    Some(page.wrapping_add(u64::from(ldr >> 10 & 0xfff) * 8))
}

pub fn fills_got_slot(relocation: RelocationFlags) -> bool {
    matches!(relocation, RelocationFlags::Elf { r_type: R_AARCH64_JUMP_SLOT | R_AARCH64_GLOB_DAT })
}

fn instruction(code: &[u8], index: usize) -> Option<u32> {
    code.as_chunks().0.get(index).copied().map(u32::from_le_bytes)
}

/// The low `bits` of a word, as a signed number.
fn signed(word: u32, bits: u32) -> i64 {
    ((word << (32 - bits)) as i32 >> (32 - bits)).into()
}

/// There is none, so callers act as they do on code that cannot be decoded.
pub enum Function {}

impl Function {
    pub fn decode(_start: u64, _code: &[u8]) -> Option<Self> {
        None
    }

    pub fn start(&self) -> u64 {
        match *self {}
    }

    pub fn jumps_out(&self) -> Vec<Destination> {
        match *self {}
    }

    pub fn stack_depth(&self, _address: u64) -> Option<u64> {
        match *self {}
    }

    pub fn follows_a_call(&self, _address: u64) -> bool {
        match *self {}
    }
}

pub fn probe_points(function: &Function, _: impl Fn(u64) -> Option<Function>) -> ProbePoints {
    match *function {}
}

pub fn constant_first_arguments(function: &Function) -> Vec<(Destination, u64)> {
    match *function {}
}

/// The offsets and sizes that a function loads from its first argument, or a copy of it.
pub fn first_argument_reads(_start: u64, code: &[u8]) -> Vec<(u64, u64)> {
    let (mut copies, mut reads) = (1u32, Vec::new());
    for word in code.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes)) {
        let is_copy = |shift: u32| copies >> (word >> shift & 31) & 1 == 1;
        // `mov Xd, Xm`, and `ldr` of any size with an unsigned offset.
        if word & 0xffe0_ffe0 == 0xaa00_03e0 && is_copy(16) {
            copies |= 1 << (word & 31);
        } else if word & 0x3fc0_0000 == 0x3940_0000 && is_copy(5) {
            let size = 1 << (word >> 30);
            reads.push((u64::from(word >> 10 & 0xfff) * size, size));
        }
    }
    reads
}
