//! One executable or library. Each part is parsed when first needed, and addresses are the file's.

mod cache;
#[cfg(target_arch = "x86_64")]
mod call_sites;
mod code;
mod debug_file;
pub mod demangle;
mod dwarf;
mod elf;
pub mod identity;
mod symbol_table;
pub mod unwind_table;

use self::cache::Cache;
pub use self::code::Callee;
use self::demangle::demangle;
use self::dwarf::Dwarf;
use self::elf::Elf;
use self::identity::Identity;
use self::symbol_table::{Symbol, SymbolTable};
use self::unwind_table::UnwindTable;
use super::link::Link;
use super::unwind_rule::Rule;
use crate::symbols::FunctionSites;
use crate::symbols::protocol::{Message, ModuleId};
use monitor_core::observation::stack::Frame;
use std::cell::OnceCell;
use std::collections::HashMap;
use std::fmt::Display;
use std::fs::File;
use std::ops::Range;
use std::rc::Rc;

pub struct Module {
    pub id: ModuleId,
    pub elf: Rc<Elf>,
    pub identity: Identity,
    link: Rc<Link>,
    debug_file: OnceCell<Option<Rc<Elf>>>,
    symbols: OnceCell<SymbolTable>,
    dwarf: OnceCell<Option<Dwarf>>,
    eh_frame: OnceCell<Option<UnwindTable>>,
    debug_frame: OnceCell<Option<UnwindTable>>,
    imports: OnceCell<HashMap<u64, Rc<str>>>,
    frames: Cache<u64, Rc<[Frame]>>,
    rules: Cache<u64, Option<Rc<Rule>>>,
    callees: Cache<u64, Option<Callee>>,
    tail_calls: Cache<u64, Rc<[Callee]>>,
    stack_depths: Cache<u64, Option<u64>>,
    definitions: Cache<String, Option<Symbol>>,
    own_definitions: Cache<String, Option<Symbol>>,
    exports: Cache<String, bool>,
    probe_sites: Cache<String, Option<FunctionSites>>,
    lock_arrays: Cache<String, Option<u64>>,
    #[cfg(target_arch = "x86_64")]
    call_sites: Cache<u64, Rc<super::arch::value_flow::CallSites>>,
}

impl Module {
    pub fn open(id: ModuleId, file: &File, link: &Rc<Link>) -> Option<Self> {
        link.parsing(id);
        let report = |error| {
            let trouble = format!("cannot parse the file: {error}; its code is left unnamed");
            link.tell(&Message::Trouble(id, trouble));
        };
        let elf = Elf::map(file).map_err(report).ok()?;
        Some(Self {
            id,
            identity: Identity::of(&elf),
            elf: Rc::new(elf),
            link: Rc::clone(link),
            debug_file: OnceCell::new(),
            symbols: OnceCell::new(),
            dwarf: OnceCell::new(),
            eh_frame: OnceCell::new(),
            debug_frame: OnceCell::new(),
            imports: OnceCell::new(),
            frames: Cache::default(),
            rules: Cache::default(),
            callees: Cache::default(),
            tail_calls: Cache::default(),
            stack_depths: Cache::default(),
            definitions: Cache::default(),
            own_definitions: Cache::default(),
            exports: Cache::default(),
            probe_sites: Cache::default(),
            lock_arrays: Cache::default(),
            #[cfg(target_arch = "x86_64")]
            call_sites: Cache::default(),
        })
    }

    /// The source frames at an address, innermost first; never empty.
    pub fn frames(&self, address: u64) -> Rc<[Frame]> {
        self.frames.get(&address, || {
            self.parsing();
            let machine = Frame {
                offset: address,
                function_start: self.function_at(address).map(|function| function.start),
                glibc: self.identity.holds_glibc(),
                ..Frame::default()
            };
            let mut frames = self.dwarf().map(|it| it.frames(&machine)).unwrap_or_default();
            let mut outermost = frames.pop().unwrap_or(machine);
            outermost.inlined = false;
            // DWARF gives a C++ function that has no linkage only its unqualified name.
            if let Some(symbol) = self.symbols().function_at(address) {
                outermost.function = Some(demangle(&symbol.name));
            }
            frames.into_iter().chain([outermost]).collect()
        })
    }

    /// How to get from an address to the caller's registers.
    pub fn rule(&self, address: u64) -> Option<Rc<Rule>> {
        self.rules.get(&address, || {
            self.parsing();
            let rule = self.unwind_table(address)?.rule(address);
            self.or_report("part of the unwind table", rule).map(Rc::new)
        })
    }

    /// The extent of the machine function around an address.
    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let symbol = self.symbols().function_at(address).filter(|symbol| symbol.size > 0);
        symbol.map(|it| it.range()).or_else(|| self.unwind_table(address)?.function_at(address))
    }

    /// The default version of a function or variable.
    pub fn definition(&self, name: &str) -> Option<Symbol> {
        self.definitions.get(name, || {
            self.parsing();
            self.symbols().definition(name)
        })
    }

    /// As `definition`, without the search for a debug file.
    pub fn own_definition(&self, name: &str) -> Option<Symbol> {
        self.own_definitions.get(name, || {
            self.parsing();
            SymbolTable::of([self.elf.clone()]).definition(name)
        })
    }

    /// Whether a call from another module to `name` can land here.
    pub fn exports(&self, name: &str) -> bool {
        self.exports.get(name, || {
            self.parsing();
            SymbolTable::of([self.elf.clone()]).exports(name)
        })
    }

    pub fn symbols(&self) -> &SymbolTable {
        // The table is read in place, so any use of it can crash or hang.
        self.parsing();
        self.symbols.get_or_init(|| {
            let mini = self.or_report("MiniDebugInfo", debug_file::embedded(&self.elf)).flatten();
            let files = [Some(self.elf.clone()), self.debug_file().cloned(), mini.map(Rc::new)];
            SymbolTable::of(files.into_iter().flatten())
        })
    }

    fn debug_file(&self) -> Option<&Rc<Elf>> {
        let find = || debug_file::separate(self.id, &self.elf, &self.link).map(Rc::new);
        self.debug_file.get_or_init(find).as_ref()
    }

    fn dwarf(&self) -> Option<&Dwarf> {
        let read = || {
            // glibc's is slow to read, and its lines are of no use to someone who has a hang.
            if self.identity.is_shared_glibc() {
                return None;
            }
            let file = if self.elf.has_dwarf() { &self.elf } else { self.debug_file()? };
            let supplement = debug_file::supplement(self.id, file, &self.link).map(Rc::new);
            self.or_report("the debug information", Dwarf::read(file, supplement.as_ref()))
        };
        self.dwarf.get_or_init(read).as_ref()
    }

    fn unwind_table(&self, address: u64) -> Option<&UnwindTable> {
        let eh_frame = || {
            self.parsing();
            UnwindTable::eh_frame(&self.elf)
        };
        let debug_frame = || {
            self.parsing();
            UnwindTable::debug_frame(&self.elf)
                .or_else(|| UnwindTable::debug_frame(self.debug_file()?))
        };
        let covers = |table: &&UnwindTable| {
            let function = table.function_at(address);
            self.or_report("part of the unwind table", table.damage.take().map_or(Ok(()), Err));
            function.is_some()
        };
        (self.eh_frame.get_or_init(eh_frame).as_ref().filter(covers))
            .or_else(|| self.debug_frame.get_or_init(debug_frame).as_ref().filter(covers))
    }

    fn parsing(&self) {
        self.link.parsing(self.id);
    }

    fn or_report<T>(&self, part: &str, result: Result<T, impl Display>) -> Option<T> {
        let report = |error| {
            self.link.tell(&Message::Trouble(self.id, format!("cannot read {part}: {error}")));
        };
        result.map_err(report).ok()
    }
}
