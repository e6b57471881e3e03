//! Interprets x86_64 instructions. It knows what compilers emit for plain C, and stops at anything
//! else, system calls included. Nothing that it is given is ever executed.

mod integer;
mod vector;

use iced_x86::{ConditionCode, Instruction, Mnemonic, OpKind, Register};

const ARGUMENT_REGISTERS: [usize; 6] = [7, 6, 2, 1, 8, 9];
const RAX: usize = 0;
const RCX: usize = 1;
const RDX: usize = 2;
const RSP: usize = 4;
const RBP: usize = 5;
const RSI: usize = 6;
const RDI: usize = 7;

pub trait Memory {
    /// At most 16 bytes.
    fn load(&mut self, address: u64, size: usize) -> Option<u128>;
    fn store(&mut self, address: u64, size: usize, value: u128) -> Option<()>;
}

#[derive(Default)]
pub struct Cpu {
    pub ip: u64,
    general: [u64; 16],
    vectors: [u128; 16],
    thread_pointer: u64,
    carry: bool,
    zero: bool,
    sign: bool,
    overflow: bool,
}

impl Cpu {
    /// At the entry of `function`, as if called from `return_address`.
    pub fn calling(
        function: u64,
        arguments: &[u64],
        [stack, thread_pointer, return_address]: [u64; 3],
        memory: &mut impl Memory,
    ) -> Option<Self> {
        let mut cpu = Self { ip: function, thread_pointer, ..Self::default() };
        let on_stack = arguments.get(ARGUMENT_REGISTERS.len()..).unwrap_or_default();
        cpu.general[RSP] = stack.wrapping_sub(8 * (on_stack.len() as u64 % 2));
        for (register, argument) in ARGUMENT_REGISTERS.into_iter().zip(arguments) {
            cpu.general[register] = *argument;
        }
        for word in on_stack.iter().rev().chain([&return_address]) {
            cpu.push(*word, memory)?;
        }
        Some(cpu)
    }

    /// At a function's entry, those that are passed in registers.
    pub fn arguments(&self) -> [u64; 6] {
        ARGUMENT_REGISTERS.map(|register| self.general[register])
    }

    pub fn result(&self) -> u64 {
        self.general[RAX]
    }

    /// Leaves a function that has just been entered.
    pub fn return_with(&mut self, result: u64, memory: &mut impl Memory) -> Option<()> {
        (self.general[RAX], self.ip) = (result, self.pop(memory)?);
        Some(())
    }

    /// None if the instruction is unknown, or would fault.
    pub fn step(&mut self, it: &Instruction, memory: &mut impl Memory) -> Option<()> {
        use Mnemonic::*;
        self.ip = it.next_ip();
        match it.mnemonic() {
            Nop | Endbr64 | Pause | Mfence | Lfence | Sfence | Vzeroupper | Prefetcht0
            | Prefetcht1 | Prefetcht2 | Prefetchnta | Prefetchw => {}
            Jmp => self.ip = self.read(it, 0, memory)?,
            Call => {
                let target = self.read(it, 0, memory)?;
                self.push(it.next_ip(), memory)?;
                self.ip = target;
            }
            Ret if it.op_count() == 0 => self.ip = self.pop(memory)?,
            Push if it.stack_pointer_increment() == -8 => {
                let value = self.read(it, 0, memory)?;
                self.push(value, memory)?;
            }
            Pop if it.stack_pointer_increment() == 8 => {
                let value = self.pop(memory)?;
                self.write(it, 0, value, memory)?;
            }
            Leave => {
                self.general[RSP] = self.general[RBP];
                self.general[RBP] = self.pop(memory)?;
            }
            _ if it.is_jcc_short_or_near() => {
                if self.holds(it.condition_code())? {
                    self.ip = it.near_branch_target();
                }
            }
            _ if it.is_string_instruction() => self.string(it, memory)?,
            _ if (0..it.op_count()).any(|n| it.op_register(n).is_vector_register()) => {
                self.vector(it, memory)?;
            }
            _ => self.integer(it, memory)?,
        }
        Some(())
    }

    /// One round of `stos` or `movs`, so that a long one counts as many steps.
    fn string(&mut self, it: &Instruction, memory: &mut impl Memory) -> Option<()> {
        let size = it.memory_size().size();
        if it.has_rep_prefix() {
            let Some(left) = self.general[RCX].checked_sub(1) else { return Some(()) };
            (self.general[RCX], self.ip) = (left, it.ip());
        }
        let value = match (it.op0_kind(), it.op1_kind()) {
            (OpKind::MemoryESRDI, OpKind::MemorySegRSI) => {
                let source = self.general[RSI];
                self.general[RSI] = source.wrapping_add(size as u64);
                memory.load(source, size)?
            }
            (OpKind::MemoryESRDI, OpKind::Register) if it.op1_register() != Register::DX => {
                self.general[RAX].into()
            }
            _ => return None,
        };
        let target = self.general[RDI];
        self.general[RDI] = target.wrapping_add(size as u64);
        memory.store(target, size, value)
    }

    fn holds(&self, condition: ConditionCode) -> Option<bool> {
        let less = self.sign != self.overflow;
        Some(match condition {
            ConditionCode::o => self.overflow,
            ConditionCode::no => !self.overflow,
            ConditionCode::b => self.carry,
            ConditionCode::ae => !self.carry,
            ConditionCode::e => self.zero,
            ConditionCode::ne => !self.zero,
            ConditionCode::be => self.carry || self.zero,
            ConditionCode::a => !self.carry && !self.zero,
            ConditionCode::s => self.sign,
            ConditionCode::ns => !self.sign,
            ConditionCode::l => less,
            ConditionCode::ge => !less,
            ConditionCode::le => less || self.zero,
            ConditionCode::g => !less && !self.zero,
            _ => return None,
        })
    }

    fn push(&mut self, value: u64, memory: &mut impl Memory) -> Option<()> {
        self.general[RSP] = self.general[RSP].wrapping_sub(8);
        memory.store(self.general[RSP], 8, value.into())
    }

    fn pop(&mut self, memory: &mut impl Memory) -> Option<u64> {
        let value = memory.load(self.general[RSP], 8)?;
        self.general[RSP] = self.general[RSP].wrapping_add(8);
        Some(value as u64)
    }

    fn address(&self, it: &Instruction, operand: u32) -> Option<u64> {
        it.virtual_address(operand, 0, |register, _, _| match register {
            Register::FS => Some(self.thread_pointer),
            Register::CS | Register::DS | Register::ES | Register::SS => Some(0),
            _ => self.register(register),
        })
    }

    /// An immediate comes with its sign extended, and anything else with zeros.
    fn read(&self, it: &Instruction, operand: u32, memory: &mut impl Memory) -> Option<u64> {
        match it.op_kind(operand) {
            OpKind::Register => self.register(it.op_register(operand)),
            OpKind::Memory => {
                let size = Some(it.memory_size().size()).filter(|size| (1..=8).contains(size))?;
                Some(memory.load(self.address(it, operand)?, size)? as u64)
            }
            OpKind::NearBranch64 => Some(it.near_branch_target()),
            _ => it.try_immediate(operand).ok(),
        }
    }

    fn write(
        &mut self,
        it: &Instruction,
        operand: u32,
        value: u64,
        memory: &mut impl Memory,
    ) -> Option<()> {
        if it.op_kind(operand) == OpKind::Memory {
            return memory.store(self.address(it, operand)?, it.memory_size().size(), value.into());
        }
        let register = Some(it.op_register(operand)).filter(|it| it.is_gpr())?;
        let shift = if is_high_byte(register) { 8 } else { 0 };
        self.set(register.full_register().number(), register.size(), shift, value)
    }

    /// A write of four bytes clears the rest of the register, and a smaller one keeps it.
    fn set(&mut self, index: usize, size: usize, shift: u32, value: u64) -> Option<()> {
        let whole = self.general.get_mut(index)?;
        let kept = if size >= 4 { 0 } else { *whole & !(mask(size) << shift) };
        *whole = kept | (value & mask(size)) << shift;
        Some(())
    }

    fn register(&self, register: Register) -> Option<u64> {
        let index = register.is_gpr().then(|| register.full_register().number())?;
        let shift = if is_high_byte(register) { 8 } else { 0 };
        Some(self.general.get(index)? >> shift & mask(register.size()))
    }
}

fn is_high_byte(register: Register) -> bool {
    matches!(register, Register::AH | Register::BH | Register::CH | Register::DH)
}

/// `size` is from 1 to 8 bytes.
fn mask(size: usize) -> u64 {
    u64::MAX >> (64 - 8 * size)
}

#[cfg(test)]
mod tests;
