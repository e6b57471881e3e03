//! What each register and stack slot holds at one instruction.

use super::super::arguments::CALLER_SAVED;
use super::{ARGUMENTS, CallSite, Place, Symbol, Value};
use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use std::collections::{BTreeMap, BTreeSet};

const ARGUMENT_REGISTERS: [Register; 6] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];
/// With their DWARF numbers.
const CALLEE_SAVED: [(Register, u16); 6] = {
    use Register::{R12, R13, R14, R15, RBP, RBX};
    [(RBX, 3), (RBP, 6), (R12, 12), (R13, 13), (R14, 14), (R15, 15)]
};
/// These bound the cost of a step. Once as many slots have escaped, all are taken to have.
const MAX_SLOTS: usize = 128;
const MAX_ESCAPED: usize = 64;

#[derive(Clone)]
pub struct State {
    registers: [Option<Content>; 16],
    slots: BTreeMap<Address, Slot>,
    /// The slots whose address has been taken, so that other code may change them.
    escaped: BTreeSet<Address>,
}

#[derive(Clone, Copy, PartialEq)]
enum Content {
    Value(Value),
    Stack(Address),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Address {
    /// The instruction that aligned the stack pointer, or none for the function's entry.
    base: Option<u64>,
    offset: i64,
}

#[derive(Clone, Copy, PartialEq)]
struct Slot {
    value: Value,
    size: usize,
    /// It may be an argument, which the callee is free to change.
    pushed: bool,
}

impl State {
    pub fn at_entry() -> Self {
        let mut state =
            Self { registers: [None; 16], slots: BTreeMap::new(), escaped: BTreeSet::new() };
        let entry = Address { base: None, offset: 0 };
        state.set(Register::RSP, Some(Content::Stack(entry)));
        for position in 0..ARGUMENTS {
            let value = Value::Symbol(Symbol { id: position as u64, wide: true });
            match ARGUMENT_REGISTERS.get(position) {
                Some(register) => state.set(*register, Some(Content::Value(value))),
                None => state.store(entry.plus(8 * (position as i64 - 5)), 8, value, false),
            }
        }
        state
    }

    pub fn has_no_frame(&self) -> bool {
        self.top() == Some(Address { base: None, offset: 0 })
    }

    /// Keeps what `other` agrees with. Returns whether anything was lost.
    pub fn meet(&mut self, other: &Self) -> bool {
        let mut changed = false;
        for (own, other) in self.registers.iter_mut().zip(other.registers) {
            let met = match (*own, other) {
                (Some(Content::Value(a)), Some(Content::Value(b))) => {
                    common(a, b).map(Content::Value)
                }
                (own, other) => own.filter(|_| own == other),
            };
            changed |= std::mem::replace(own, met) != met;
        }
        self.slots.retain(|address, own| {
            let met = other.slots.get(address).and_then(|other| {
                let size = own.size.min(other.size);
                let value = common(own.value, other.value)?;
                Some(Slot { value, size, pushed: own.pushed || other.pushed })
            });
            changed |= met != Some(*own);
            met.map(|met| *own = met).is_some()
        });
        let escaped = self.escaped.len();
        if escaped < MAX_ESCAPED {
            self.escaped.extend(&other.escaped);
        }
        changed || self.escaped.len() > escaped
    }

    pub fn call_site(&self) -> CallSite {
        let top = self.top();
        let arguments = std::array::from_fn(|position| match ARGUMENT_REGISTERS.get(position) {
            Some(register) => self.get(*register)?.value(),
            None => Some(self.slots.get(&top?.plus(8 * (position as i64 - 6)))?.value),
        });
        let in_registers = CALLEE_SAVED.into_iter().filter_map(|(register, number)| {
            Some((Place::Register(number), self.get(register)?.value()?))
        });
        let in_slots = self.slots.iter().filter(|(_, slot)| !slot.pushed);
        let in_slots = in_slots.filter_map(|(address, slot)| {
            let place = match address.base {
                None => Place::FromEntry(address.offset),
                Some(_) => Place::FromTop(address.above(top?)?),
            };
            Some((place, slot.value))
        });
        let kept = in_registers.chain(in_slots).filter_map(|(place, value)| match value {
            Value::Symbol(symbol) => Some((place, symbol)),
            Value::Constant(_) => None,
        });
        CallSite { arguments, kept: kept.collect() }
    }

    pub fn apply(&mut self, it: &Instruction, factory: &mut InstructionInfoFactory) {
        let target = it.op0_register();
        match it.mnemonic() {
            Mnemonic::Call => self.call(),
            Mnemonic::Push if it.stack_pointer_increment() == -8 => {
                let value = self.operand(it, 0).and_then(Content::value);
                let top = self.top().map(|top| top.plus(-8));
                self.set(Register::RSP, top.map(Content::Stack));
                top.inspect(|top| self.forget(*top, 8));
                top.zip(value).inspect(|(top, value)| self.store(*top, 8, *value, true));
            }
            Mnemonic::Pop if target.is_gpr64() => {
                self.set(Register::RSP, self.top().map(|top| Content::Stack(top.plus(8))));
                self.set(target, None);
            }
            Mnemonic::Leave => {
                let frame = self.get(Register::RBP).and_then(Content::address);
                self.set(Register::RSP, frame.map(|frame| Content::Stack(frame.plus(8))));
                self.set(Register::RBP, None);
            }
            Mnemonic::Cdqe => self.set(Register::RAX, self.get(Register::EAX).and_then(extended)),
            _ => {
                let result = self.result(it);
                self.forget_outputs(it, factory);
                self.assign(it, result);
            }
        }
    }

    fn call(&mut self) {
        CALLER_SAVED.into_iter().for_each(|register| self.set(register, None));
        let top = self.top();
        let is_below = |it: &Address| top.and_then(|top| it.above(top)).is_some_and(|it| it < 0);
        self.slots.retain(|address, slot| !slot.pushed && !is_below(address));
    }

    /// What the instruction puts in its first operand.
    fn result(&mut self, it: &Instruction) -> Option<Content> {
        let immediate = it.try_immediate(1).ok().map(|it| it as i64);
        let stack = || self.get(it.op0_register())?.address();
        match it.mnemonic() {
            Mnemonic::Mov => self.operand(it, 1),
            Mnemonic::Movsxd => self.operand(it, 1).and_then(extended),
            Mnemonic::Xor if it.op1_kind() == OpKind::Register => {
                let is_zero = it.op0_register() == it.op1_register();
                is_zero.then_some(Content::Value(Value::Constant(0)))
            }
            Mnemonic::Lea => self.address(it).map(Content::Stack),
            Mnemonic::Add => Some(Content::Stack(stack()?.plus(immediate?))),
            Mnemonic::Sub => Some(Content::Stack(stack()?.plus(immediate?.wrapping_neg()))),
            Mnemonic::And if it.op0_register() == Register::RSP => {
                Some(Content::Stack(Address { base: Some(it.ip()), offset: 0 }))
            }
            _ => None,
        }
    }

    fn assign(&mut self, it: &Instruction, result: Option<Content>) {
        let (Some(result), target) = (result, it.op0_register()) else { return };
        let sets_frame = target == Register::RSP
            || target == Register::RBP && it.op1_register() == Register::RSP;
        if let Some(address) = result.address().filter(|_| !sets_frame) {
            self.forget(address, 1);
            if self.escaped.len() < MAX_ESCAPED {
                self.escaped.insert(address);
            }
        }
        if it.op0_kind() == OpKind::Register {
            self.set(target, Some(result));
        } else if let Some((address, value)) = self.address(it).zip(result.value()) {
            self.store(address, it.memory_size().size(), value, false);
        }
    }

    fn forget_outputs(&mut self, it: &Instruction, factory: &mut InstructionInfoFactory) {
        let writes = |access| {
            use OpAccess::{CondWrite, ReadCondWrite, ReadWrite, Write};
            matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
        };
        let info = factory.info(it);
        if let Some(address) = self.address(it) {
            let written = info.used_memory().iter().filter(|it| writes(it.access()));
            written.for_each(|it| self.forget(address, it.memory_size().size().max(1)));
        }
        let written = info.used_registers().iter().filter(|it| writes(it.access()));
        written.for_each(|it| self.set(it.register(), None));
    }

    /// An operand that is copied. An unknown one gets a symbol, so that the copies are known to
    /// be equal.
    fn operand(&mut self, it: &Instruction, index: u32) -> Option<Content> {
        let (register, address) = (it.op_register(index), self.address(it));
        let (size, known) = match it.op_kind(index) {
            OpKind::Register if register.is_gpr() => (register.size(), self.get(register)),
            OpKind::Memory => {
                let size = it.memory_size().size();
                let slot = self.slots.get(&address?);
                (size, slot.map(|slot| Content::Value(cut(slot.value, size.min(slot.size)))))
            }
            _ => return Some(Content::Value(Value::Constant(it.try_immediate(index).ok()?))),
        };
        if size < 4 || known.is_some() {
            return known.filter(|_| size >= 4);
        }
        let id = it.ip().max(ARGUMENTS as u64);
        // In a loop, the earlier copies are of another value.
        let is_old = |value| matches!(value, Value::Symbol(symbol) if symbol.id == id);
        self.slots.retain(|_, slot| !is_old(slot.value));
        for content in &mut self.registers {
            content.take_if(|it| it.value().is_some_and(is_old));
        }
        let value = Value::Symbol(Symbol { id, wide: size == 8 });
        match address.filter(|_| it.op_kind(index) == OpKind::Memory) {
            Some(address) => self.store(address, size, value, false),
            None => self.set(register, Some(Content::Value(value))),
        }
        Some(Content::Value(value))
    }

    /// Where the memory operand is, if in the frame.
    fn address(&self, it: &Instruction) -> Option<Address> {
        let is_plain = it.memory_index() == Register::None && it.segment_prefix() == Register::None;
        let base = self.get(it.memory_base()).filter(|_| is_plain)?.address()?;
        Some(base.plus(it.memory_displacement64() as i64))
    }

    fn top(&self) -> Option<Address> {
        self.get(Register::RSP)?.address()
    }

    fn get(&self, register: Register) -> Option<Content> {
        let index = register.is_gpr().then(|| register.full_register().number())?;
        (*self.registers.get(index)?)?.cut(register.size())
    }

    fn set(&mut self, register: Register, content: Option<Content>) {
        let index = register.is_gpr().then(|| register.full_register().number());
        if let Some(slot) = index.and_then(|index| self.registers.get_mut(index)) {
            *slot = content.and_then(|it| it.cut(register.size()));
        }
    }

    fn store(&mut self, address: Address, size: usize, value: Value, pushed: bool) {
        self.forget(address, size);
        let is_private = self.escaped.len() < MAX_ESCAPED && !self.escaped.contains(&address);
        if size >= 4 && self.slots.len() < MAX_SLOTS && (is_private || pushed) {
            self.slots.insert(address, Slot { value: cut(value, size), size, pushed });
        }
    }

    fn forget(&mut self, start: Address, size: usize) {
        self.slots.retain(|address, slot| {
            address.above(start).is_none_or(|gap| gap >= size as i64 || gap <= -(slot.size as i64))
        });
    }
}

impl Content {
    fn value(self) -> Option<Value> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }

    fn address(self) -> Option<Address> {
        if let Self::Stack(address) = self { Some(address) } else { None }
    }

    fn cut(self, size: usize) -> Option<Self> {
        match size {
            8 => Some(self),
            4 => Some(Self::Value(cut(self.value()?, size))),
            _ => None,
        }
    }
}

impl Address {
    fn plus(self, bytes: i64) -> Self {
        Self { offset: self.offset.wrapping_add(bytes), ..self }
    }

    fn above(self, other: Self) -> Option<i64> {
        (self.base == other.base).then(|| self.offset.wrapping_sub(other.offset))
    }
}

fn cut(value: Value, size: usize) -> Value {
    match value {
        _ if size >= 8 => value,
        Value::Constant(number) => Value::Constant(u64::from(number as u32)),
        Value::Symbol(symbol) => Value::Symbol(Symbol { wide: false, ..symbol }),
    }
}

fn extended(content: Content) -> Option<Content> {
    Some(Content::Value(match content.value()? {
        Value::Constant(number) => Value::Constant(number as i32 as u64),
        symbol => cut(symbol, 4),
    }))
}

fn common(one: Value, other: Value) -> Option<Value> {
    match (one, other) {
        (Value::Symbol(a), Value::Symbol(b)) if a.id == b.id => {
            Some(Value::Symbol(Symbol { wide: a.wide && b.wide, ..a }))
        }
        _ => (one == other).then_some(one),
    }
}
