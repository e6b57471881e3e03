//! A module's symbols, merged from all the files that have some.

use super::demangle::demangle;
use super::elf::Elf;
use object::elf::{STT_FUNC, STT_GNU_IFUNC, STT_OBJECT};
use object::read::elf::ElfSymbol64;
use object::{LittleEndian as LE, Object, ObjectSymbol};
use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::Range;
use std::rc::Rc;

/// How far back to look for a symbol that encloses smaller ones, or has many aliases.
const LOOK_BACK: usize = 64;

pub struct SymbolTable {
    /// By address, and among aliases with the best name last.
    symbols: Vec<Symbol>,
    exported: HashSet<Rc<str>>,
}

#[derive(Clone)]
pub struct Symbol {
    /// Mangled, without a version.
    pub name: Rc<str>,
    pub address: u64,
    pub size: u64,
    pub kind: Kind,
    exported: bool,
    /// An old version, kept for programs that were linked against it.
    compatibility: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Function,
    /// Code that picks an implementation at load time; calls never go to it.
    Resolver,
    Variable,
}

impl SymbolTable {
    pub fn read<'a>(files: impl Iterator<Item = &'a Elf>) -> Self {
        let mut symbols = Vec::new();
        for file in files.map(Elf::file) {
            let versions = file.elf_section_table().versions(LE, file.data()).ok().flatten();
            symbols.extend(file.dynamic_symbols().filter_map(|entry| {
                let version = versions.as_ref().map(|it| it.version_index(LE, entry.index()));
                let compatibility = version.is_some_and(|version| version.is_hidden());
                Some(Symbol { exported: true, compatibility, ..Symbol::read(&entry)? })
            }));
            symbols.extend(file.symbols().filter_map(|entry| Symbol::read(&entry)));
        }
        symbols.sort_by_cached_key(|symbol| (symbol.address, Reverse(symbol.obscurity())));
        let exported = symbols.iter().filter(|it| it.exported).map(|it| it.name.clone()).collect();
        Self { symbols, exported }
    }

    pub fn function_at(&self, address: u64) -> Option<&Symbol> {
        self.covering(address).find(|symbol| symbol.kind != Kind::Variable)
    }

    pub fn variable_at(&self, address: u64) -> Option<&Symbol> {
        self.covering(address).find(|symbol| symbol.kind == Kind::Variable)
    }

    pub fn covering(&self, address: u64) -> impl Iterator<Item = &Symbol> {
        let end = self.symbols.partition_point(|symbol| symbol.address <= address);
        let nearest = self.symbols[..end].iter().rev().take(LOOK_BACK);
        nearest.filter(move |symbol| address - symbol.address < symbol.size.max(1))
    }

    pub fn exports(&self, name: &str) -> bool {
        self.exported.contains(name)
    }

    pub fn definition(&self, name: &str) -> Option<&Symbol> {
        let unqualified = name.rsplit_once("::").map(|(_, last)| last.trim_start_matches('~'));
        let is_named = |symbol: &&Symbol| match unqualified {
            Some(last) => symbol.name.contains(last) && demangle(&symbol.name) == name,
            None => *symbol.name == *name,
        };
        let usable =
            self.symbols.iter().filter(|it| !it.compatibility && it.kind != Kind::Resolver);
        // A fragment such as `.cold` demangles to its function's name.
        usable.filter(is_named).min_by_key(|symbol| (!symbol.exported, symbol.name.len()))
    }
}

impl Symbol {
    fn read(entry: &ElfSymbol64<LE>) -> Option<Self> {
        let kind = match entry.elf_symbol().st_type() {
            STT_FUNC => Kind::Function,
            STT_GNU_IFUNC => Kind::Resolver,
            STT_OBJECT => Kind::Variable,
            _ => return None,
        };
        entry.section_index()?;
        let name = entry.name().ok()?;
        let (name, version) = name.split_once('@').unwrap_or((name, "@"));
        (!name.is_empty()).then(|| Self {
            name: name.into(),
            address: entry.address(),
            size: entry.size(),
            kind,
            exported: false,
            // A variable copied into an executable is also written with a single `@`.
            compatibility: kind != Kind::Variable && !version.starts_with('@'),
        })
    }

    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }

    /// A sort key that is lowest for the alias that a programmer would have written.
    fn obscurity(&self) -> impl Ord + use<> {
        let underscores = self.name.bytes().take_while(|&byte| byte == b'_').count();
        (underscores > 0, self.compatibility, !self.exported, underscores, self.name.len())
    }
}
