//! The symbols of one or more files, read in place. A search by name builds nothing, and one by
//! address builds only an index, since most modules are searched once and show in no stack.

use super::demangle::demangle;
use super::elf::Elf;
use itertools::Itertools;
use object::LittleEndian as LE;
use object::elf::{STT_FUNC, STT_GNU_IFUNC, STT_OBJECT, Sym64};
use object::read::elf::{SectionHeader, Sym};
use std::cell::OnceCell;
use std::cmp::Reverse;
use std::ops::Range;
use std::rc::Rc;

/// How far back to look for a symbol that encloses smaller ones, or has many aliases.
const LOOK_BACK: usize = 64;

pub struct SymbolTable {
    sections: Vec<Section>,
    by_address: OnceCell<Vec<Place>>,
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

/// A file's `.dynsym` or `.symtab`.
struct Section {
    elf: Rc<Elf>,
    is_dynamic: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    address: u64,
    section: u8,
    index: u32,
}

impl SymbolTable {
    pub fn of(files: impl IntoIterator<Item = Rc<Elf>>) -> Self {
        let both =
            |elf: Rc<Elf>| [true, false].map(|is_dynamic| Section { elf: elf.clone(), is_dynamic });
        Self { sections: files.into_iter().flat_map(both).collect(), by_address: OnceCell::new() }
    }

    pub fn function_at(&self, address: u64) -> Option<Symbol> {
        self.covering(address).find(|symbol| symbol.kind != Kind::Variable)
    }

    pub fn variable_at(&self, address: u64) -> Option<Symbol> {
        self.covering(address).find(|symbol| symbol.kind == Kind::Variable)
    }

    /// The nearest first, and among aliases the best name first.
    pub fn covering(&self, address: u64) -> impl Iterator<Item = Symbol> + use<> {
        let places = self.by_address.get_or_init(|| self.index());
        let end = places.partition_point(|place| place.address <= address);
        let symbols = places[..end].iter().rev().take(LOOK_BACK).filter_map(|place| {
            let (section, index) =
                (&self.sections[usize::from(place.section)], place.index as usize);
            let size = section.entries().get(index)?.st_size(LE);
            (address - place.address < size.max(1)).then(|| section.symbol(index))?
        });
        symbols.sorted_by_key(|symbol| (Reverse(symbol.address), symbol.obscurity()))
    }

    pub fn exports(&self, name: &str) -> bool {
        let dynamic = self.sections.iter().filter(|section| section.is_dynamic);
        dynamic.flat_map(|section| section.named(name)).next().is_some()
    }

    pub fn definition(&self, name: &str) -> Option<Symbol> {
        let candidates = self.sections.iter().flat_map(|section| match name.rsplit_once("::") {
            Some((_, last)) => section.demangled_to(name, last.trim_start_matches('~')),
            None => section.named(name),
        });
        let usable = candidates.filter(|it| !it.compatibility && it.kind != Kind::Resolver);
        // A fragment such as `.cold` demangles to its function's name.
        usable.min_by_key(|symbol| (!symbol.exported, symbol.name.len(), symbol.address))
    }

    fn index(&self) -> Vec<Place> {
        let mut places = Vec::new();
        for (section, entries) in (0..).zip(self.sections.iter().map(Section::entries)) {
            let defined = (0..=u32::MAX).zip(entries).filter(|(_, entry)| kind(entry).is_some());
            places.extend(defined.map(|(index, it)| Place {
                address: it.st_value(LE),
                section,
                index,
            }));
        }
        places.sort_unstable();
        places.shrink_to_fit();
        places
    }
}

impl Section {
    fn table(&self) -> &object::read::elf::SymbolTable<'_, object::elf::FileHeader64<LE>> {
        let file = self.elf.file();
        if self.is_dynamic { file.elf_dynamic_symbol_table() } else { file.elf_symbol_table() }
    }

    fn entries(&self) -> &[Sym64<LE>] {
        self.table().symbols()
    }

    fn named(&self, name: &str) -> Vec<Symbol> {
        let is_named = |text: &[u8]| {
            text.first() == name.as_bytes().first()
                && text
                    .strip_prefix(name.as_bytes())
                    .is_some_and(|rest| matches!(rest, [0 | b'@', ..]))
        };
        self.search(is_named).collect()
    }

    fn demangled_to(&self, name: &str, last_part: &str) -> Vec<Symbol> {
        let mangled = self.search(|text| text.starts_with(b"_"));
        mangled.filter(|it| it.name.contains(last_part) && demangle(&it.name) == name).collect()
    }

    /// `fits` is given the strings from the start of a name to the end of them all.
    fn search(&self, fits: impl Fn(&[u8]) -> bool) -> impl Iterator<Item = Symbol> {
        let file = self.elf.file();
        let strings = file.elf_section_table().section(self.table().string_section());
        let strings = strings.and_then(|it| it.data(LE, file.data())).unwrap_or_default();
        let found = self.entries().iter().positions(move |entry| {
            kind(entry).is_some() && strings.get(entry.st_name(LE) as usize..).is_some_and(&fits)
        });
        found.filter_map(|index| self.symbol(index))
    }

    fn is_hidden_version(&self, index: usize) -> bool {
        let file = self.elf.file();
        let versions = file.elf_section_table().gnu_versym(LE, file.data()).ok().flatten();
        versions
            .and_then(|(versions, _)| versions.get(index))
            .is_some_and(|it| it.0.get(LE).is_hidden())
    }

    fn symbol(&self, index: usize) -> Option<Symbol> {
        let entry = self.entries().get(index)?;
        let (kind, name) = (kind(entry)?, self.table().symbol_name(LE, entry).ok()?);
        let name = str::from_utf8(name).ok()?;
        let (name, version) = name.split_once('@').unwrap_or((name, "@"));
        (!name.is_empty()).then(|| Symbol {
            name: name.into(),
            address: entry.st_value(LE),
            size: entry.st_size(LE),
            kind,
            exported: self.is_dynamic,
            compatibility: match self.is_dynamic {
                true => self.is_hidden_version(index),
                // A variable copied into an executable is also written with a single `@`.
                false => kind != Kind::Variable && !version.starts_with('@'),
            },
        })
    }
}

/// None for what is not a function or variable that one of the file's sections holds.
fn kind(entry: &Sym64<LE>) -> Option<Kind> {
    let kind = match entry.st_type() {
        STT_FUNC => Kind::Function,
        STT_GNU_IFUNC => Kind::Resolver,
        STT_OBJECT => Kind::Variable,
        _ => return None,
    };
    (!entry.is_undefined(LE) && !entry.is_absolute(LE) && !entry.is_common(LE)).then_some(kind)
}

impl Symbol {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }

    /// A sort key that is lowest for the alias that a programmer would have written.
    fn obscurity(&self) -> impl Ord + use<> {
        let underscores = self.name.bytes().take_while(|&byte| byte == b'_').count();
        (underscores > 0, self.compatibility, !self.exported, underscores, self.name.len())
    }
}
