//! Finds the fields that a function reads from the structure that it is given.

use super::arguments::CALLER_SAVED;
use super::function::{Function, written};
use iced_x86::{Code, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};

/// More than any compiler makes, and a bound on the work for hostile code.
const MAX_COPIES: usize = 16;

/// The offset and size of each memory operand that is based on the first argument.
pub fn first_argument_reads(start: u64, code: &[u8]) -> Vec<(u64, u64)> {
    let Some(function) = Function::decode(start, code) else { return Vec::new() };
    let mut factory = InstructionInfoFactory::new();
    let at_entry = vec![Place::Register(Register::RDI)];
    let states = function.propagate(at_entry, |copies, it| after(copies, it, &mut factory));
    let reads = function.instructions.iter().zip(states).filter(|(it, copies)| {
        let base = Place::Register(it.memory_base());
        copies.as_ref().is_some_and(|copies| copies.contains(&base))
            && it.memory_index() == Register::None
            && it.mnemonic() != Mnemonic::Lea
    });
    reads.map(|(it, _)| (it.memory_displacement64(), it.memory_size().size() as u64)).collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Register(Register),
    /// Unoptimised code keeps its arguments at an offset from the frame pointer.
    Frame(u64),
}

/// Where the argument is after an instruction.
fn after(
    copies: &[Place],
    instruction: &Instruction,
    factory: &mut InstructionInfoFactory,
) -> Vec<Place> {
    let operand = |index| match instruction.op_kind(index) {
        OpKind::Register => Some(Place::Register(instruction.op_register(index))),
        OpKind::Memory if instruction.memory_base() == Register::RBP => {
            Some(Place::Frame(instruction.memory_displacement64()))
        }
        _ => None,
    };
    let mut lost: Vec<_> = written(instruction, factory).map(Place::Register).collect();
    if instruction.mnemonic() == Mnemonic::Call {
        lost.extend(CALLER_SAVED.map(Place::Register));
    }
    let is_move = matches!(instruction.code(), Code::Mov_r64_rm64 | Code::Mov_rm64_r64);
    let destination = operand(0).filter(|_| is_move);
    lost.extend(destination);
    let kept = copies.iter().copied().filter(|place| !lost.contains(place));
    let gained = destination.filter(|_| operand(1).is_some_and(|source| copies.contains(&source)));
    kept.chain(gained).take(MAX_COPIES).collect()
}
