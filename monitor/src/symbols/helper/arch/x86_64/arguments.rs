//! Finds the constants that a function passes to others.

use super::function::{Function, is_jump, written};
use crate::symbols::helper::arch::Destination;
use iced_x86::{Code, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};

pub(super) const CALLER_SAVED: [Register; 9] = {
    use Register::{R8, R9, R10, R11, RAX, RCX, RDI, RDX, RSI};
    [RAX, RCX, RDX, RSI, RDI, R8, R9, R10, R11]
};

/// Each call or jump at which the first argument is a known address. An address plus an unknown
/// index counts as that address, which is the start of the array.
pub fn constant_first_arguments(function: &Function) -> Vec<(Destination, u64)> {
    let mut factory = InstructionInfoFactory::new();
    let states = function.propagate(Known::default(), |known, it| known.after(it, &mut factory));
    (function.instructions.iter().zip(states))
        .filter(|(it, _)| it.mnemonic() == Mnemonic::Call || is_jump(it))
        .filter_map(|(call, known)| Some((Destination::of(call), known?.get(Register::RDI)?)))
        .collect()
}

#[derive(Clone, Default)]
struct Known([Option<u64>; 16]);

impl Known {
    fn after(&self, instruction: &Instruction, factory: &mut InstructionInfoFactory) -> Self {
        let mut next = self.clone();
        written(instruction, factory).for_each(|register| next.set(register, None));
        if instruction.mnemonic() == Mnemonic::Call {
            CALLER_SAVED.into_iter().for_each(|register| next.set(register, None));
        } else if let Some(value) = self.result(instruction) {
            next.set(instruction.op0_register().full_register(), Some(value));
        }
        next
    }

    fn result(&self, instruction: &Instruction) -> Option<u64> {
        if instruction.op0_kind() != OpKind::Register {
            return None;
        }
        let first = self.get(instruction.op0_register());
        let immediate = instruction.try_immediate(1).ok();
        let second = immediate.or_else(|| self.get(instruction.op1_register()));
        match instruction.mnemonic() {
            Mnemonic::Mov => second,
            Mnemonic::Add => sum(first, second),
            Mnemonic::Sub => Some(first?.wrapping_sub(second?)),
            Mnemonic::Lea if instruction.is_ip_rel_memory_operand() => {
                Some(instruction.ip_rel_memory_address())
            }
            Mnemonic::Lea if instruction.code() == Code::Lea_r64_m => {
                let index = self.get(instruction.memory_index());
                let index =
                    index.map(|it| it.wrapping_mul(instruction.memory_index_scale().into()));
                let base = sum(self.get(instruction.memory_base()), index);
                sum(base, Some(instruction.memory_displacement64()))
            }
            _ => None,
        }
    }

    fn get(&self, register: Register) -> Option<u64> {
        let register = register.full_register();
        register.is_gpr64().then(|| self.0[register.number()])?
    }

    fn set(&mut self, register: Register, value: Option<u64>) {
        if register.is_gpr64() {
            self.0[register.number()] = value;
        }
    }
}

fn sum(left: Option<u64>, right: Option<u64>) -> Option<u64> {
    left.into_iter().chain(right).reduce(u64::wrapping_add)
}
