//! Follows a function's arguments to each call that it makes.
//!
//! A value is said to be in a place only if it is there on every path from the entry.

mod state;
mod switches;

use self::state::State;
use self::switches::Listing;
use super::function::jump_target;
use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;

/// As many as `MPI_Sendrecv` has.
pub const ARGUMENTS: usize = 12;
const MAX_INSTRUCTIONS: usize = 50_000;
const MAX_STEPS: usize = 400_000;

/// By return address.
pub type CallSites = HashMap<u64, CallSite>;

/// What is known while a function is in one of its calls.
pub struct CallSite {
    pub arguments: [Option<Value>; ARGUMENTS],
    /// The values that the callee leaves alone.
    pub kept: Vec<(Place, Symbol)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Constant(u64),
    Symbol(Symbol),
}

/// A value that is known only to be the same wherever the same `id` is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Symbol {
    /// The position of one of the function's arguments, or else the address of an instruction.
    pub id: u64,
    /// All 64 bits are the value's, and not only the low 32.
    pub wide: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    /// By DWARF number.
    Register(u16),
    /// From where the function's return address is.
    FromEntry(i64),
    /// From the stack pointer at the call.
    FromTop(i64),
}

/// The code that is analysed.
pub trait Code {
    fn instruction(&self, address: u64) -> Option<Instruction>;
    fn int(&self, address: u64) -> Option<i32>;
    fn function_at(&self, address: u64) -> Option<Range<u64>>;
    /// Where a jump through a slot goes, if that is in this code.
    fn slot_target(&self, jump: &Instruction) -> Option<u64>;
    fn may_return(&self, call: &Instruction) -> bool;
}

/// The calls that are reached from `entry`, also through jumps to other functions.
pub fn call_sites(code: &impl Code, entry: u64) -> Option<CallSites> {
    let graph = Graph::from(code, entry)?;
    let mut factory = InstructionInfoFactory::new();
    let mut states = HashMap::from([(entry, State::at_entry())]);
    let mut pending = BTreeSet::from([entry]);
    let (mut sites, mut steps) = (CallSites::new(), 0);
    while let Some(mut address) = pending.pop_first() {
        let mut state = states.get(&address)?.clone();
        loop {
            steps += 1;
            let (instruction, next) = graph.nodes.get(&address).filter(|_| steps < MAX_STEPS)?;
            if instruction.mnemonic() == Mnemonic::Call {
                sites.insert(instruction.next_ip(), state.call_site());
            }
            state.apply(instruction, &mut factory);
            match next[..] {
                [only] if !graph.joins.contains(&only) => address = only,
                // With the frame taken down, it is a tail call and no `switch`.
                _ if is_computed_jump(instruction) && state.has_no_frame() => break,
                _ => {
                    steps += next.len();
                    for next in next {
                        if states.get_mut(next).is_none_or(|known| known.meet(&state)) {
                            states.entry(*next).or_insert_with(|| state.clone());
                            pending.insert(*next);
                        }
                    }
                    break;
                }
            }
        }
    }
    Some(sites)
}

struct Graph {
    /// Each instruction, and those that may follow it.
    nodes: BTreeMap<u64, (Instruction, Vec<u64>)>,
    /// The instructions that can be reached in more than one way.
    joins: HashSet<u64>,
}

impl Graph {
    fn from(code: &impl Code, entry: u64) -> Option<Self> {
        let mut graph = Self { nodes: BTreeMap::new(), joins: HashSet::new() };
        let (mut pending, mut listings) = (vec![entry], HashMap::new());
        let mut effort = 0;
        while let Some(address) = pending.pop() {
            if graph.nodes.contains_key(&address) {
                graph.joins.insert(address);
                continue;
            }
            let it = code.instruction(address).filter(|_| effort < 2 * MAX_INSTRUCTIONS)?;
            let next = match it.flow_control() {
                FlowControl::Call | FlowControl::IndirectCall => {
                    let is_last = code.function_at(address).is_some_and(|f| f.end == it.next_ip());
                    Vec::from_iter((!is_last && code.may_return(&it)).then(|| it.next_ip()))
                }
                FlowControl::Next => vec![it.next_ip()],
                FlowControl::ConditionalBranch => vec![it.next_ip(), jump_target(&it)?],
                FlowControl::UnconditionalBranch => vec![jump_target(&it)?],
                FlowControl::IndirectBranch if is_computed_jump(&it) => {
                    let function = code.function_at(address)?;
                    let listing = listings.entry(function.start);
                    let listing =
                        listing.or_insert_with(|| Listing::of(code, function)).as_ref()?;
                    effort += listing.len() / 64;
                    listing.targets(code, &it)
                }
                FlowControl::IndirectBranch => Vec::from_iter(code.slot_target(&it)),
                _ => Vec::new(),
            };
            effort += next.len();
            pending.extend(&next);
            graph.nodes.insert(address, (it, next));
        }
        Some(graph)
    }
}

fn is_computed_jump(it: &Instruction) -> bool {
    it.flow_control() == FlowControl::IndirectBranch && !it.is_ip_rel_memory_operand()
}

#[cfg(test)]
mod tests;
