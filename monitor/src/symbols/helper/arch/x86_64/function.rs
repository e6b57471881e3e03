//! A decoded function, and the paths through it.

use super::calls::decoder;
use crate::symbols::helper::arch::Destination;
use iced_x86::{
    Code, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register,
};
use std::collections::VecDeque;

pub struct Function {
    start: u64,
    end: u64,
    pub(super) instructions: Vec<Instruction>,
}

impl Function {
    /// None unless every byte belongs to a valid instruction.
    pub fn decode(start: u64, code: &[u8]) -> Option<Self> {
        let end = start.checked_add(code.len() as u64)?;
        let instructions: Vec<_> = decoder(start, code).into_iter().collect();
        let whole = !instructions.is_empty() && !instructions.iter().any(Instruction::is_invalid);
        whole.then_some(Self { start, end, instructions })
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn jumps_out(&self) -> Vec<Destination> {
        let stays = |to: &Destination| matches!(*to, Destination::Address(at) if self.contains(at));
        let jumps = self.instructions.iter().filter(|instruction| is_jump(instruction));
        jumps.map(Destination::of).filter(|to| !stays(to)).collect()
    }

    /// How far the stack pointer has moved down at the start of the instruction around `address`.
    pub fn stack_depth(&self, address: u64) -> Option<u64> {
        let index = self.instructions.partition_point(|it| it.next_ip() <= address);
        u64::try_from((*self.stack_depths().get(index)?)?).ok()
    }

    pub fn follows_a_call(&self, address: u64) -> bool {
        let before =
            self.index_of(address).and_then(|it| self.instructions.get(it.checked_sub(1)?));
        before.is_some_and(|instruction| instruction.mnemonic() == Mnemonic::Call)
    }

    pub(super) fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    pub(super) fn stack_depths(&self) -> Vec<Option<i64>> {
        let mut factory = InstructionInfoFactory::new();
        let after = |depth: &Option<i64>, instruction: &Instruction| {
            (*depth)?.checked_add(stack_growth(instruction, &mut factory)?)
        };
        self.propagate(Some(0), after).into_iter().map(Option::flatten).collect()
    }

    /// The state before each instruction, on the first path found from the entry.
    pub(super) fn propagate<S: Clone>(
        &self,
        at_entry: S,
        mut after: impl FnMut(&S, &Instruction) -> S,
    ) -> Vec<Option<S>> {
        let mut states = vec![None; self.instructions.len()];
        let mut pending = VecDeque::from([(0, at_entry)]);
        let (mut at_switch, mut unreached) = (None, 0);
        loop {
            let Some((index, state)) = pending.pop_front().or_else(|| {
                // What no branch reaches is taken for a case of a jump table.
                unreached += states[unreached..].iter().position(Option::is_none)?;
                Some((unreached, at_switch.clone()?))
            }) else {
                return states;
            };
            let Some(slot @ None) = states.get_mut(index) else { continue };
            let instruction = &self.instructions[index];
            let next = after(slot.insert(state), instruction);
            if let Some(target) = jump_target(instruction).and_then(|it| self.index_of(it)) {
                pending.push_front((target, next.clone()));
            }
            match instruction.flow_control() {
                FlowControl::Next | FlowControl::ConditionalBranch => {
                    pending.push_front((index + 1, next));
                }
                // The callee may never return, so prefer any other path to the next instruction.
                FlowControl::Call | FlowControl::IndirectCall => {
                    pending.push_back((index + 1, next))
                }
                FlowControl::IndirectBranch if !instruction.is_ip_rel_memory_operand() => {
                    at_switch.get_or_insert(next);
                }
                _ => {}
            }
        }
    }

    pub(super) fn index_of(&self, address: u64) -> Option<usize> {
        self.instructions.binary_search_by_key(&address, Instruction::ip).ok()
    }
}

pub(super) fn is_jump(instruction: &Instruction) -> bool {
    use FlowControl::{ConditionalBranch, IndirectBranch, UnconditionalBranch};
    matches!(instruction.flow_control(), ConditionalBranch | UnconditionalBranch | IndirectBranch)
}

pub(super) fn jump_target(instruction: &Instruction) -> Option<u64> {
    match Destination::of(instruction) {
        Destination::Address(address) if instruction.mnemonic() != Mnemonic::Call => Some(address),
        _ => None,
    }
}

/// How far an instruction moves the stack pointer down; none if that is not a constant.
pub(super) fn stack_growth(
    instruction: &Instruction,
    factory: &mut InstructionInfoFactory,
) -> Option<i64> {
    let on_rsp = instruction.op0_register() == Register::RSP;
    match instruction.code() {
        Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32 if on_rsp => {
            Some(instruction.immediate(1) as i64)
        }
        Code::Add_rm64_imm8 | Code::Add_rm64_imm32 if on_rsp => {
            Some(-(instruction.immediate(1) as i64))
        }
        _ if instruction.mnemonic() == Mnemonic::Call => Some(0),
        _ if instruction.stack_pointer_increment() != 0 => {
            Some(-i64::from(instruction.stack_pointer_increment()))
        }
        _ => written(instruction, factory).all(|register| register != Register::RSP).then_some(0),
    }
}

/// The whole registers that an instruction may change.
pub(super) fn written<'a>(
    instruction: &Instruction,
    factory: &'a mut InstructionInfoFactory,
) -> impl Iterator<Item = Register> + use<'a> {
    let used = factory.info(instruction).used_registers().iter();
    used.filter(|it| !matches!(it.access(), OpAccess::Read | OpAccess::CondRead))
        .map(|it| it.register().full_register())
}
