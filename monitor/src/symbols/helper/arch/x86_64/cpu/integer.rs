//! The instructions on general registers.

use super::{Cpu, Memory, RAX, RDX, mask};
use iced_x86::{ConditionCode, Instruction, Mnemonic, OpKind};

impl Cpu {
    pub(super) fn integer(&mut self, it: &Instruction, memory: &mut impl Memory) -> Option<()> {
        use Mnemonic::*;
        match it.mnemonic() {
            Cwde => return self.set(RAX, 4, 0, signed(self.general[RAX], 2) as u64),
            Cdqe => return self.set(RAX, 8, 0, signed(self.general[RAX], 4) as u64),
            Cdq => return self.set(RDX, 4, 0, (signed(self.general[RAX], 4) >> 63) as u64),
            Cqo => return self.set(RDX, 8, 0, (signed(self.general[RAX], 8) >> 63) as u64),
            _ => {}
        }
        let size = size_of(it, 0)?;
        let result = match it.mnemonic() {
            Mov | Movzx | Movnti => self.read(it, 1, memory)?,
            Movsx | Movsxd => signed(self.read(it, 1, memory)?, size_of(it, 1)?) as u64,
            Lea => self.address(it, 1)?,
            Loop | Loope | Loopne => return None,
            _ if it.condition_code() != ConditionCode::None => {
                let holds = self.holds(it.condition_code())?;
                match it.op_count() {
                    1 => holds.into(),
                    _ => self.read(it, holds.into(), memory)?,
                }
            }
            Mul | Imul | Div | Idiv if it.op_count() == 1 => {
                return self.double_width(it.mnemonic(), self.read(it, 0, memory)?, size);
            }
            _ => {
                // The forms with three operands do not read the first.
                let first = it.op_count().saturating_sub(2);
                let a = self.read(it, first, memory)? & mask(size);
                let b = if it.op_count() > 1 { self.read(it, first + 1, memory)? } else { 0 };
                let b = b & mask(size);
                match it.mnemonic() {
                    Xchg | Xadd | Cmpxchg => return self.exchange(it, a, b, size, memory),
                    Bt | Bts | Btr | Btc
                        if it.op0_kind() == OpKind::Memory && b >= 8 * size as u64 =>
                    {
                        return None;
                    }
                    Cmp | Test | Bt => return self.compute(it.mnemonic(), a, b, size).map(drop),
                    operation => self.compute(operation, a, b, size)?,
                }
            }
        };
        self.write(it, 0, result, memory)
    }

    fn compute(&mut self, operation: Mnemonic, a: u64, b: u64, size: usize) -> Option<u64> {
        use Mnemonic::*;
        let (bits, carry) = (8 * size as u32, self.carry);
        let count = b as u32 & if size == 8 { 63 } else { 31 };
        Some(match operation {
            Add => self.add(a, b, false, size),
            Adc => self.add(a, b, carry, size),
            Sub | Cmp => self.subtract(a, b, false, size),
            Sbb => self.subtract(a, b, carry, size),
            Neg => self.subtract(0, a, false, size),
            Inc | Dec => {
                let result =
                    self.add(a, if operation == Inc { 1 } else { mask(size) }, false, size);
                self.carry = carry;
                result
            }
            And | Test => self.flagged(a & b, size, false, false),
            Andn => self.flagged(!a & b, size, false, false),
            Or => self.flagged(a | b, size, false, false),
            Xor => self.flagged(a ^ b, size, false, false),
            Not => !a,
            Shl | Sal | Shr | Sar if count == 0 => a,
            Shl | Sal => {
                let wide = u128::from(a) << count;
                let carry = wide >> bits & 1 == 1;
                self.flagged(wide as u64, size, carry, carry != (signed(wide as u64, size) < 0))
            }
            Shr => self.flagged(a >> count, size, a >> (count - 1) & 1 == 1, signed(a, size) < 0),
            Sar => {
                let a = signed(a, size);
                self.flagged((a >> count) as u64, size, a >> (count - 1) & 1 == 1, false)
            }
            Shlx => a << count,
            Shrx => a >> count,
            Sarx => (signed(a, size) >> count) as u64,
            Imul => {
                let product = i128::from(signed(a, size)) * i128::from(signed(b, size));
                let overflows = product != signed(product as u64, size).into();
                self.flagged(product as u64, size, overflows, overflows)
            }
            Bt | Bts | Btr | Btc => {
                let bit = 1 << (b % u64::from(bits));
                self.carry = a & bit != 0;
                match operation {
                    Btr => a & !bit,
                    Btc => a ^ bit,
                    _ => a | bit,
                }
            }
            Bsf | Bsr => {
                self.zero = b == 0;
                let found = b.checked_ilog2();
                found
                    .map_or(a, |top| if operation == Bsr { top } else { b.trailing_zeros() }.into())
            }
            Tzcnt => self.flagged(b.trailing_zeros().min(bits).into(), size, b == 0, false),
            Lzcnt => self.flagged((b.leading_zeros() + bits - 64).into(), size, b == 0, false),
            Popcnt => self.flagged(b.count_ones().into(), size, false, false),
            _ => return None,
        })
    }

    fn exchange(
        &mut self,
        it: &Instruction,
        a: u64,
        b: u64,
        size: usize,
        memory: &mut impl Memory,
    ) -> Option<()> {
        if it.mnemonic() == Mnemonic::Cmpxchg {
            self.subtract(self.general[RAX] & mask(size), a, false, size);
            return if self.zero {
                self.write(it, 0, b, memory)
            } else {
                self.set(RAX, size, 0, a)
            };
        }
        let stored = if it.mnemonic() == Mnemonic::Xadd { self.add(a, b, false, size) } else { b };
        // The memory operand comes first, since its address may depend on the register.
        self.write(it, 0, stored, memory)?;
        self.write(it, 1, a, memory)
    }

    /// Multiplies into, or divides, `rdx:rax`.
    fn double_width(&mut self, operation: Mnemonic, operand: u64, size: usize) -> Option<()> {
        let (bits, low) = (8 * size, self.general[RAX] & mask(size));
        let pair = u128::from(self.general[RDX] & mask(size)) << bits | u128::from(low);
        let wide = |value| i128::from(signed(value, size));
        let (low, high) = match operation {
            _ if size == 1 => return None,
            Mnemonic::Mul => {
                let product = u128::from(low) * u128::from(operand);
                (self.carry, self.overflow) = (product >> bits != 0, product >> bits != 0);
                (product as u64, (product >> bits) as u64)
            }
            Mnemonic::Imul => {
                let product = wide(low) * wide(operand);
                self.carry = product != wide(product as u64);
                self.overflow = self.carry;
                (product as u64, (product >> bits) as u64)
            }
            Mnemonic::Div => {
                (pair.checked_div(operand.into())? as u64, (pair % u128::from(operand)) as u64)
            }
            _ => {
                let pair = (pair << (128 - 2 * bits)) as i128 >> (128 - 2 * bits);
                (pair.checked_div(wide(operand))? as u64, pair.checked_rem(wide(operand))? as u64)
            }
        };
        self.set(RAX, size, 0, low)?;
        self.set(RDX, size, 0, high)
    }

    fn add(&mut self, a: u64, b: u64, carry: bool, size: usize) -> u64 {
        let sum = u128::from(a) + u128::from(b) + u128::from(carry);
        let overflow = signed((a ^ sum as u64) & (b ^ sum as u64), size) < 0;
        self.flagged(sum as u64, size, sum > mask(size).into(), overflow)
    }

    fn subtract(&mut self, a: u64, b: u64, borrow: bool, size: usize) -> u64 {
        let result = self.add(a, !b & mask(size), !borrow, size);
        self.carry = !self.carry;
        result
    }

    fn flagged(&mut self, result: u64, size: usize, carry: bool, overflow: bool) -> u64 {
        (self.zero, self.sign) = (result & mask(size) == 0, signed(result, size) < 0);
        (self.carry, self.overflow) = (carry, overflow);
        result
    }
}

fn size_of(it: &Instruction, operand: u32) -> Option<usize> {
    let size = match it.op_kind(operand) {
        OpKind::Register => it.op_register(operand).size(),
        OpKind::Memory => it.memory_size().size(),
        _ => 0,
    };
    matches!(size, 1 | 2 | 4 | 8).then_some(size)
}

fn signed(value: u64, size: usize) -> i64 {
    let unused = 64 - 8 * size;
    (value << unused) as i64 >> unused
}
