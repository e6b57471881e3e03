//! The questions that need no stack.

use super::module::demangle::demangle;
use super::module::identity::Runtime;
use super::target::{Loaded, Target};
use crate::symbols::protocol::ModuleId;
use crate::symbols::{FunctionSites, Global, Symbol};
use itertools::Itertools;
use monitor_core::mpi::standard;
use monitor_core::observation::libc::Libc;

pub fn global(target: &mut Target, address: u64) -> Option<Global> {
    // A module's data follows its code. Old programs map the data executable too, hence two tries.
    let below = target.regions.iter().rev().filter(|it| it.start <= address && it.module.is_some());
    below.take(2).find_map(|region| {
        let loaded = target.load(region)?;
        let (module, offset) = (&loaded.module, loaded.to_file(address));
        if !module.elf.is_writable(offset) {
            return None;
        }
        let symbol = module.symbols().variable_at(offset);
        let symbol = symbol.as_ref();
        Some(Global {
            module: region.name.clone()?,
            module_offset: offset,
            symbol: symbol.map(|symbol| demangle(&symbol.name)),
            symbol_offset: symbol.map_or(0, |symbol| offset - symbol.address),
            symbol_size: symbol.map_or(0, |symbol| symbol.size),
            glibc: module.identity.holds_glibc(),
        })
    })
}

pub fn lookup(target: &mut Target, name: &str) -> Option<Symbol> {
    let modules = target.search_order();
    // A library's debug file takes a search, so those come last.
    let at_hand = modules.iter().map(|it| match it.module.identity.executable {
        true => (it, it.module.definition(name)),
        false => (it, it.module.own_definition(name)),
    });
    let mut all = at_hand.chain(modules.iter().map(|it| (it, it.module.definition(name))));
    all.find_map(|(loaded, symbol)| {
        symbol.map(|it| Symbol { address: loaded.to_memory(it.address), size: it.size })
    })
}

pub fn libc(target: &mut Target) -> Libc {
    let modules = target.search_order();
    let libc = modules.iter().find_map(|loaded| match loaded.module.identity.runtime {
        Runtime::Go if loaded.module.identity.executable => Some(Libc::Other),
        Runtime::StaticGlibc => Some(Libc::Glibc { minor: None }),
        Runtime::Libc { minor } => Some(Libc::Glibc { minor }),
        _ => None,
    });
    libc.unwrap_or(Libc::Other)
}

pub fn probe_sites(target: &mut Target, names: &[String]) -> Vec<(ModuleId, Vec<FunctionSites>)> {
    let modules = target.search_order();
    let libpthread = modules.iter().find(|it| it.module.identity.runtime == Runtime::Libpthread);
    let sites_in = |Loaded { module, .. }: &Loaded| {
        // Before glibc 2.34, libc has stubs that forward to libpthread: a call would count twice.
        let is_stub = |name: &str| {
            matches!(module.identity.runtime, Runtime::Libc { .. })
                && name.starts_with("pthread_")
                && libpthread.is_some_and(|it| it.module.definition(name).is_some())
        };
        let functions: Vec<_> = (names.iter().filter(|name| !is_stub(name)))
            .filter_map(|name| module.probe_sites(name))
            .unique_by(|sites| sites.entry.file_offset)
            .collect();
        (!functions.is_empty()).then_some((module.id, functions))
    };
    modules.iter().filter_map(sites_in).collect()
}

pub fn lock_array(target: &mut Target, function: &str) -> Option<u64> {
    let modules = target.search_order();
    modules.iter().find_map(|loaded| Some(loaded.to_memory(loaded.module.lock_array(function)?)))
}

pub fn argument_reads(target: &mut Target, function: &str) -> Vec<(u64, u64)> {
    let modules = target.search_order();
    modules.iter().find_map(|loaded| loaded.module.argument_reads(function)).unwrap_or_default()
}

pub fn return_site(target: &mut Target, address: u64) -> Option<u64> {
    let loaded = target.module_at(address)?;
    loaded.module.follows_a_call(loaded.to_file(address)).then_some(address)
}

pub fn mpi_imports(target: &mut Target) -> Vec<String> {
    let regions = target.regions.iter();
    let own = regions.filter(|it| !it.name.as_deref().is_none_or(standard::is_library_file));
    let modules = own.filter_map(|region| target.load(region)).collect_vec();
    let names = modules.iter().flat_map(|loaded| loaded.module.imported_names());
    names.filter(|name| standard::standard_name(name).is_some()).map(String::from).collect()
}
