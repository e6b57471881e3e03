//! Where calls and jumps go.

use crate::symbols::helper::arch::Destination;
use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use object::RelocationFlags;
use object::elf::{R_X86_64_GLOB_DAT, R_X86_64_JUMP_SLOT};

impl Destination {
    pub fn of(branch: &Instruction) -> Self {
        if branch.op0_kind() == OpKind::NearBranch64 {
            Self::Address(branch.near_branch_target())
        } else if branch.is_ip_rel_memory_operand() {
            Self::Slot(branch.ip_rel_memory_address())
        } else {
            Self::Computed
        }
    }
}

/// Each way to read the bytes before `end` as a call, likeliest first.
pub fn calls_ending_at<'a>(
    end: u64,
    code_from: impl Fn(u64) -> Option<&'a [u8]>,
) -> impl Iterator<Item = Destination> {
    [5, 6, 2, 3, 4, 7, 8].into_iter().filter_map(move |length| {
        let start = end.checked_sub(length)?;
        let call = decoder(start, code_from(start)?).decode();
        (call.mnemonic() == Mnemonic::Call && call.next_ip() == end).then(|| Destination::of(&call))
    })
}

/// The GOT slot through which this code jumps, if it is an entry of a PLT.
pub fn stub_slot(address: u64, code: &[u8]) -> Option<u64> {
    // mold's entries load their index first.
    let is_preamble = |it: &Instruction| {
        it.code() == Code::Endbr64
            || (it.code() == Code::Mov_r32_imm32 && it.op0_register() == Register::R11D)
    };
    let jump = decoder(address, code).into_iter().take(3).find(|it| !is_preamble(it))?;
    (jump.code() == Code::Jmp_rm64 && jump.is_ip_rel_memory_operand())
        .then(|| jump.ip_rel_memory_address())
}

pub fn fills_got_slot(relocation: RelocationFlags) -> bool {
    matches!(relocation, RelocationFlags::Elf { r_type: R_X86_64_JUMP_SLOT | R_X86_64_GLOB_DAT })
}

pub fn decoder(address: u64, code: &[u8]) -> Decoder<'_> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE)
}
