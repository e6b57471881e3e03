//! What a module's machine code says: who calls whom, and where a probe can go.

use super::Module;
use super::symbol_table::Kind;
use crate::symbols::helper::arch::{self, Destination, Function};
use crate::symbols::{FunctionSites, Site};
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use std::collections::HashMap;
use std::rc::Rc;

const MAX_FUNCTION_BYTES: u64 = 1 << 20;
const RWLOCK_FUNCTIONS: [&str; 2] = ["pthread_rwlock_rdlock", "pthread_rwlock_wrlock"];

#[derive(Clone, PartialEq)]
pub enum Callee {
    /// An address in the same module.
    Local(u64),
    /// A symbol, reached through the PLT or the GOT.
    Imported(Rc<str>),
    /// A function pointer.
    Unknown,
}

impl Module {
    /// None if the instruction before `return_address` is no call.
    pub fn callee_before(&self, return_address: u64) -> Option<Callee> {
        self.callees.get(&return_address, || {
            self.parsing();
            let code = |address| self.elf.bytes_from(address);
            arch::calls_ending_at(return_address, code).find_map(|call| self.callee(call))
        })
    }

    /// Where the function at `start` may jump instead of returning.
    pub fn tail_calls(&self, start: u64) -> Rc<[Callee]> {
        self.tail_calls.get(&start, || {
            let jumps = self.decode(start).map(|it| it.jumps_out()).unwrap_or_default();
            jumps.into_iter().filter_map(|jump| self.callee(jump)).collect()
        })
    }

    /// How far the stack pointer has moved down since the function's entry, in the instruction that
    /// holds `address`.
    pub fn stack_depth(&self, address: u64) -> Option<u64> {
        self.stack_depths.get(&address, || self.decode(address)?.stack_depth(address))
    }

    /// Whether an instruction starts at `address`, right after a call.
    pub fn follows_a_call(&self, address: u64) -> bool {
        self.decode(address).is_some_and(|function| function.follows_a_call(address))
    }

    pub fn imported_names(&self) -> impl Iterator<Item = &str> {
        self.imports().values().map(|name| &**name)
    }

    pub fn is_signal_return(&self, address: u64) -> bool {
        self.parsing();
        self.elf.bytes_from(address).is_some_and(arch::is_signal_return)
    }

    pub fn probe_sites(&self, name: &str) -> Option<FunctionSites> {
        self.probe_sites.get(name, || {
            let start = self.definition(name).filter(|it| it.kind == Kind::Function)?.address;
            let site = |address, emulated, stack_bytes| {
                let range = self.elf.file_range(address).filter(|_| self.elf.is_code(address))?;
                Some(Site { file_offset: range.start, emulated, stack_bytes })
            };
            let function = self.decode(start).filter(|function| function.start() == start);
            let points = function.map(|it| arch::probe_points(&it, |part| self.decode(part)));
            let points = points.unwrap_or_default();
            let entry = match points.emulated_entry {
                Some((address, stack_bytes)) => site(address, true, stack_bytes)?,
                None => site(start, false, 0)?,
            };
            let exits = points.returns.into_iter().map(|address| site(address, false, 0));
            let returns: Vec<_> = exits.collect::<Option<_>>().unwrap_or_default();
            let exits = if points.escapes { Vec::new() } else { returns.clone() };
            let start = site(start, false, 0)?.file_offset;
            Some(FunctionSites { name: name.to_owned(), start, entry, exits, returns })
        })
    }

    /// The lowest static address that `function` hands to a function that takes an rwlock.
    pub fn lock_array(&self, function: &str) -> Option<u64> {
        self.lock_arrays.get(function, || {
            let function = self.decode(self.definition(function)?.address)?;
            let takes_rwlock = |call| {
                self.callee(call).is_some_and(|callee| match callee {
                    Callee::Imported(name) => RWLOCK_FUNCTIONS.contains(&&*name),
                    Callee::Local(at) => {
                        self.symbols().covering(at).any(|it| RWLOCK_FUNCTIONS.contains(&&*it.name))
                    }
                    Callee::Unknown => false,
                })
            };
            let calls = arch::constant_first_arguments(&function).into_iter();
            let locks = calls.filter(|&(call, it)| self.elf.is_writable(it) && takes_rwlock(call));
            locks.map(|(_, address)| address).min()
        })
    }

    /// The offset and size of each field that `function` reads through its first argument.
    pub fn argument_reads(&self, function: &str) -> Option<Vec<(u64, u64)>> {
        let (start, code) = self.code_around(self.definition(function)?.address)?;
        Some(arch::first_argument_reads(start, code))
    }

    /// The function around an address, if all of it can be decoded.
    fn decode(&self, address: u64) -> Option<Function> {
        let (start, code) = self.code_around(address)?;
        Function::decode(start, code)
    }

    fn code_around(&self, address: u64) -> Option<(u64, &[u8])> {
        self.parsing();
        let extent = self.function_at(address)?;
        let size = Some(extent.end - extent.start).filter(|&size| size <= MAX_FUNCTION_BYTES)?;
        Some((extent.start, self.elf.bytes_from(extent.start)?.get(..size as usize)?))
    }

    /// None if the destination is not code, so that the "call" was a misreading of other bytes.
    pub fn callee(&self, destination: Destination) -> Option<Callee> {
        let imported = |slot| self.imports().get(&slot).cloned().map(Callee::Imported);
        match destination {
            Destination::Address(address) => {
                let code = self.elf.bytes_from(address).filter(|_| self.elf.is_code(address))?;
                arch::stub_slot(address, code).and_then(imported).or(Some(Callee::Local(address)))
            }
            Destination::Slot(slot) => imported(slot).or(Some(Callee::Unknown)),
            Destination::Computed => Some(Callee::Unknown),
        }
    }

    /// The symbol that the loader puts in each slot of the GOT.
    fn imports(&self) -> &HashMap<u64, Rc<str>> {
        self.imports.get_or_init(|| {
            let file = self.elf.file();
            let symbols = file.dynamic_symbol_table();
            let relocations = file.dynamic_relocations().into_iter().flatten();
            relocations
                .filter(|(_, relocation)| arch::fills_got_slot(relocation.flags()))
                .filter_map(|(slot, relocation)| {
                    let RelocationTarget::Symbol(index) = relocation.target() else { return None };
                    Some((slot, symbols.as_ref()?.symbol_by_index(index).ok()?.name().ok()?.into()))
                })
                .collect()
        })
    }
}
