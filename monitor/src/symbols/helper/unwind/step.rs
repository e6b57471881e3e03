//! Applies one unwind rule to one frame's registers.

use super::stack_memory::StackMemory;
use crate::symbols::helper::arch::{
    self, CALLEE_SAVED, FRAME_POINTER, PROGRAM_COUNTER, RETURN_ADDRESS, STACK_POINTER,
};
use crate::symbols::helper::unwind_rule::{Cfa, Rule, Saved};
use gimli::{Encoding, EndianSlice, EvaluationResult, Expression, Format, LittleEndian, Value};
use monitor_core::observation::stack::{REGISTERS, Registers};

const MAX_EXPRESSION_STEPS: u32 = 256;

/// The registers in one frame.
#[derive(Clone, Copy)]
pub struct Cursor {
    pub pc: u64,
    pub sp: u64,
    general: [Option<u64>; REGISTERS],
    /// `pc` is a return address, rather than where the thread was stopped or interrupted.
    pub returned_to: bool,
}

#[derive(Clone, Copy)]
pub enum Stop {
    Outermost,
    NoFramePointer,
    /// The stack's bytes ran out.
    Unreadable,
    Lost,
}

impl Cursor {
    pub fn new(registers: &Registers) -> Self {
        Self { pc: registers.pc, sp: registers.sp, general: registers.general, returned_to: false }
    }

    /// An address in the instruction that is being executed. A call can be a function's last.
    pub fn address(&self) -> u64 {
        self.pc.wrapping_sub(self.returned_to.into())
    }

    pub fn with_frame_pointer(mut self, value: u64) -> Self {
        self.general[usize::from(FRAME_POINTER)] = Some(value);
        self
    }

    pub fn caller(&self, rule: &Rule, memory: &mut StackMemory) -> Result<Self, Stop> {
        let return_address = rule.saved(PROGRAM_COUNTER).or_else(|| rule.saved(RETURN_ADDRESS));
        let return_address = return_address.ok_or(Stop::Outermost)?;
        let cfa = match &rule.cfa {
            Cfa::Register(register, offset) => self.get(*register)?.wrapping_add_signed(*offset),
            Cfa::Expression(expression) => self.evaluate(expression, None, memory)?,
        };
        let pc = arch::code_address(self.restore(return_address, cfa, memory)?);
        let sp = rule.saved(STACK_POINTER).map_or(Ok(cfa), |it| self.restore(it, cfa, memory))?;

        let mut general = [None; REGISTERS];
        for register in CALLEE_SAVED.map(usize::from) {
            general[register] = self.general[register];
        }
        for (register, saved) in &rule.registers {
            // In an epilogue, GCC's tables still point at slots that have been popped. A thread
            // that has run on since its sample has reused them.
            let popped =
                matches!(saved, Saved::AtOffset(at) if cfa.wrapping_add_signed(*at) < self.sp);
            if let Some(slot) = general.get_mut(usize::from(*register)) {
                let restored = self.restore(saved, cfa, memory).ok();
                *slot = if popped { slot.or(restored) } else { restored };
            }
        }
        Ok(Self { pc, sp, general, returned_to: !rule.signal })
    }

    pub fn get(&self, register: u16) -> Result<u64, Stop> {
        let value = self.general.get(usize::from(register)).copied().flatten();
        match register {
            STACK_POINTER => Ok(self.sp),
            PROGRAM_COUNTER => Ok(self.pc),
            FRAME_POINTER => value.ok_or(Stop::NoFramePointer),
            _ => value.ok_or(Stop::Lost),
        }
    }

    fn restore(&self, saved: &Saved, cfa: u64, memory: &mut StackMemory) -> Result<u64, Stop> {
        let address = match saved {
            Saved::Undefined => return Err(Stop::Lost),
            Saved::InRegister(register) => return self.get(*register),
            Saved::IsOffset(offset) => return Ok(cfa.wrapping_add_signed(*offset)),
            Saved::IsExpression(expression) => return self.evaluate(expression, Some(cfa), memory),
            Saved::AtOffset(offset) => cfa.wrapping_add_signed(*offset),
            Saved::AtExpression(expression) => self.evaluate(expression, Some(cfa), memory)?,
        };
        memory.word(address).ok_or(Stop::Unreadable)
    }

    fn evaluate(
        &self,
        code: &[u8],
        cfa: Option<u64>,
        memory: &mut StackMemory,
    ) -> Result<u64, Stop> {
        let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
        let mut evaluation = Expression(EndianSlice::new(code, LittleEndian)).evaluation(encoding);
        evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.map_err(|_| Stop::Lost)? {
                EvaluationResult::Complete => {
                    let value = evaluation.value_result().and_then(|it| it.to_u64(u64::MAX).ok());
                    return value.ok_or(Stop::Lost);
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.get(register.0)?))
                }
                EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                    let word = memory.word(address).ok_or(Stop::Unreadable)?;
                    evaluation
                        .resume_with_memory(Value::Generic(word & u64::MAX >> (64 - 8 * size)))
                }
                _ => return Err(Stop::Lost),
            };
        }
    }
}
