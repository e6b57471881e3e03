//! Where a computed jump can go. Too many targets only lose knowledge, so they are preferred.

use super::super::function::jump_target;
use super::{Code, MAX_INSTRUCTIONS};
use iced_x86::{FlowControl, Instruction, Mnemonic, Register};
use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

const MAX_CASES: u64 = 1024;

/// A function's instructions, in order of address.
pub struct Listing(Vec<Instruction>);

impl Listing {
    pub fn of(code: &impl Code, function: Range<u64>) -> Option<Self> {
        let (mut instructions, mut address) = (Vec::new(), function.start);
        while address < function.end {
            let it = code.instruction(address).filter(|_| instructions.len() < MAX_INSTRUCTIONS)?;
            address = it.next_ip();
            instructions.push(it);
        }
        Some(Self(instructions))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn targets(&self, code: &impl Code, jump: &Instruction) -> Vec<u64> {
        let cases = self.table(code, jump).filter(|cases| !cases.is_empty());
        cases.map_or_else(|| self.unreached(), Vec::from_iter)
    }

    /// Position-independent code adds an entry of the table to the table's own address.
    fn table(&self, code: &impl Code, jump: &Instruction) -> Option<BTreeSet<u64>> {
        let mut before = self.0[..self.index_of(jump.ip())?].iter().rev();
        let is_sum = |it: &&Instruction| {
            it.mnemonic() == Mnemonic::Add && it.op0_register() == jump.op0_register()
        };
        let base = before.by_ref().take(4).find(is_sum)?.op1_register();
        let load = before.find(|it| base != Register::None && it.op0_register() == base)?;
        let table = address_taken(load)?;
        let next = self.0.iter().filter_map(address_taken).filter(|it| *it > table).min();
        let entries = next.map_or(MAX_CASES, |next| MAX_CASES.min((next - table) / 4));
        let cases = (0..entries).map_while(|index| {
            let case = table.wrapping_add_signed(code.int(table.wrapping_add(4 * index))?.into());
            code.instruction(case).map(|_| case)
        });
        // A rare case may have been moved to a function of its own.
        let is_start = |case: &u64| {
            self.index_of(*case).is_some()
                || code.function_at(*case).is_some_and(|it| it.start == *case)
        };
        Some(cases.filter(is_start).collect())
    }

    /// The code that nothing else in the function leads to.
    fn unreached(&self) -> Vec<u64> {
        let targets = HashSet::<u64>::from_iter(self.0.iter().filter_map(jump_target));
        let is_padding = |it: &Instruction| matches!(it.mnemonic(), Mnemonic::Nop | Mnemonic::Int3);
        let (mut starts, mut is_reached) = (Vec::new(), true);
        for it in self.0.iter().filter(|it| !is_padding(it)) {
            starts.extend((!is_reached && !targets.contains(&it.ip())).then(|| it.ip()));
            is_reached = !matches!(
                it.flow_control(),
                FlowControl::UnconditionalBranch
                    | FlowControl::IndirectBranch
                    | FlowControl::Return
            );
        }
        starts
    }

    fn index_of(&self, address: u64) -> Option<usize> {
        self.0.binary_search_by_key(&address, Instruction::ip).ok()
    }
}

fn address_taken(it: &Instruction) -> Option<u64> {
    let is_address = it.mnemonic() == Mnemonic::Lea && it.is_ip_rel_memory_operand();
    is_address.then(|| it.ip_rel_memory_address())
}
