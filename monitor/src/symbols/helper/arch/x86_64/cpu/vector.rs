//! The 128-bit instructions with which compilers copy and fill structures and arrays.

use super::{Cpu, Memory};
use iced_x86::{EncodingKind, Instruction, Mnemonic, OpKind};

const LOW: u128 = u64::MAX as u128;

impl Cpu {
    pub(super) fn vector(&mut self, it: &Instruction, memory: &mut impl Memory) -> Option<()> {
        use Mnemonic::*;
        if !matches!(it.encoding(), EncodingKind::Legacy | EncodingKind::VEX) {
            return None;
        }
        let immediate = it.try_immediate(it.op_count() - 1).ok().map(|it| it as usize);
        // The VEX forms have a first operand that they only write.
        let last = it.op_count().checked_sub(1 + u32::from(immediate.is_some()))?;
        let b = self.read_vector(it, last, memory)?;
        let mut first = || self.read_vector(it, last.checked_sub(1)?, memory);
        let is_load_or_store = it.op0_kind() == OpKind::Memory || it.op1_kind() == OpKind::Memory;
        let result = match it.mnemonic() {
            Movups | Movaps | Movupd | Movapd | Movdqu | Movdqa | Movntdq | Vmovups | Vmovaps
            | Vmovdqu | Vmovdqa | Vmovntdq => b,
            Movq | Vmovq => b & LOW,
            Movd | Vmovd => u128::from(b as u32),
            Movsd | Movss | Vmovsd | Vmovss if is_load_or_store => b,
            Movhps | Movhpd if it.op0_kind() == OpKind::Memory => b >> 64,
            Movhps | Movhpd | Movlhps | Punpcklqdq | Vpunpcklqdq => first()? & LOW | b << 64,
            Movlps | Movlpd => first()? & !LOW | b & LOW,
            Movhlps => first()? & !LOW | b >> 64,
            Punpckhqdq | Vpunpckhqdq => first()? >> 64 | b & !LOW,
            Movddup | Vmovddup | Vpbroadcastq => b & LOW | b << 64,
            Pxor | Xorps | Xorpd | Vpxor | Vxorps | Vxorpd => first()? ^ b,
            Pand | Vpand => first()? & b,
            Por | Vpor => first()? | b,
            Paddd | Vpaddd => each_lane(first()?, b, u32::wrapping_add),
            Psubd | Vpsubd => each_lane(first()?, b, u32::wrapping_sub),
            Pcmpeqd | Vpcmpeqd => each_lane(first()?, b, |a, b| if a == b { u32::MAX } else { 0 }),
            Paddq | Vpaddq => {
                let a = first()?;
                (a & !LOW).wrapping_add(b & !LOW) | a.wrapping_add(b) & LOW
            }
            Punpckldq | Vpunpckldq => {
                let (a, b) = (lanes(first()?), lanes(b));
                joined([a[0], b[0], a[1], b[1]])
            }
            Pshufd | Vpshufd => {
                let order = immediate?;
                joined(std::array::from_fn(|lane| lanes(b)[order >> (2 * lane) & 3]))
            }
            Pinsrd | Vpinsrd => {
                let mut all = lanes(first()?);
                all[immediate? & 3] = b as u32;
                joined(all)
            }
            Pinsrq | Vpinsrq if immediate? & 1 == 1 => first()? & LOW | b << 64,
            _ => return None,
        };
        match it.op0_kind() {
            OpKind::Memory => memory.store(self.address(it, 0)?, it.memory_size().size(), result),
            _ if it.op0_register().is_xmm() => {
                *self.vectors.get_mut(it.op0_register().number())? = result;
                Some(())
            }
            _ => self.write(it, 0, result as u64, memory),
        }
    }

    fn read_vector(
        &self,
        it: &Instruction,
        operand: u32,
        memory: &mut impl Memory,
    ) -> Option<u128> {
        let register = it.op_register(operand);
        match it.op_kind(operand) {
            OpKind::Memory => memory.load(self.address(it, operand)?, it.memory_size().size()),
            _ if register.is_xmm() => self.vectors.get(register.number()).copied(),
            _ => self.register(register).map(u128::from),
        }
    }
}

fn lanes(vector: u128) -> [u32; 4] {
    std::array::from_fn(|lane| (vector >> (32 * lane)) as u32)
}

fn joined(lanes: [u32; 4]) -> u128 {
    lanes.into_iter().rev().fold(0, |vector, lane| vector << 32 | u128::from(lane))
}

fn each_lane(a: u128, b: u128, operation: impl Fn(u32, u32) -> u32) -> u128 {
    joined(std::array::from_fn(|lane| operation(lanes(a)[lane], lanes(b)[lane])))
}
