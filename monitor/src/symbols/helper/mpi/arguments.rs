//! The arguments of an MPI call that is under way, from where its frames keep them.

use super::memory::Memory;
use crate::symbols::helper::arch::value_flow::{ARGUMENTS, CallSite, Place, Symbol, Value};
use crate::symbols::helper::module::Callee;
use crate::symbols::helper::target::{Loaded, Target};
use crate::symbols::helper::unwind::Cursor;
use itertools::Itertools;

/// How many calls inwards an argument is followed.
const MAX_DEPTH: usize = 3;

/// A call to a function of the C binding, which every other binding ends up in.
pub struct Call<'a> {
    pub library: Loaded,
    entry: u64,
    /// Innermost first. The last is the caller's, and the one before it the function's own.
    pub frames: &'a [Cursor],
}

#[derive(Clone, Copy)]
struct Wanted {
    position: usize,
    wide: bool,
}

impl<'a> Call<'a> {
    pub fn find(target: &mut Target, frames: &'a [Cursor], name: &str) -> Option<Self> {
        let name = format!("P{name}");
        (0..frames.len().checked_sub(1)?).rev().find_map(|index| {
            let frame = Some(&frames[index]).filter(|frame| frame.returned_to)?;
            let library = target.module_at(frame.address())?;
            let entry = library.module.definition(&name)?.address;
            let is_its = library.module.call_sites(entry).contains_key(&library.to_file(frame.pc));
            is_its.then(|| Self { library, entry, frames: &frames[..index + 2] })
        })
    }

    /// `wide`: all 64 bits of it are needed.
    pub fn argument(
        &self,
        target: &mut Target,
        memory: &mut Memory,
        position: usize,
        wide: bool,
    ) -> Option<u64> {
        let wanted = Wanted { position, wide };
        let mut copies = kept_inside(&self.library, self.entry, self.frames, wanted, memory, 0);
        if copies.is_empty() {
            copies = self.kept_by_caller(target, wanted, memory).unwrap_or_default();
        }
        let cut = |value: u64| if wide { value } else { u64::from(value as u32) };
        copies.into_iter().map(cut).all_equal_value().ok()
    }

    fn kept_by_caller(
        &self,
        target: &mut Target,
        wanted: Wanted,
        memory: &mut Memory,
    ) -> Option<Vec<u64>> {
        let caller = self.frames.last()?;
        let loaded = target.module_at(caller.address())?;
        let at = loaded.to_file(caller.pc);
        // Anything between the two, such as a wrapper that ends in a jump, may change arguments.
        let callee = match loaded.module.callee_before(at)? {
            Callee::Imported(name) => {
                let first =
                    target.search_order().into_iter().find(|it| it.module.exports(&name))?;
                first.to_memory(first.module.definition(&name)?.address)
            }
            Callee::Local(address) => loaded.to_memory(address),
            Callee::Unknown => return None,
        };
        if callee != self.library.to_memory(self.entry) {
            return None;
        }
        let sites = loaded.module.call_sites(loaded.module.function_at(at.wrapping_sub(1))?.start);
        let site = sites.get(&at)?;
        Some(match (*site.arguments.get(wanted.position)?)? {
            Value::Constant(number) => vec![number],
            Value::Symbol(symbol) if symbol.wide || !wanted.wide => {
                copies(site, Symbol { wide: wanted.wide, ..symbol }, caller, None, memory)
            }
            Value::Symbol(_) => return None,
        })
    }
}

/// Each copy of an argument of the function that was entered at `entry`, in its own frame or else
/// in those of the functions that it has passed the argument to.
fn kept_inside(
    loaded: &Loaded,
    entry: u64,
    frames: &[Cursor],
    wanted: Wanted,
    memory: &mut Memory,
    depth: usize,
) -> Vec<u64> {
    let [.., frame, caller] = frames else { return Vec::new() };
    let (module, at) = (&loaded.module, loaded.to_file(frame.pc));
    let sites = module.call_sites(entry);
    let Some(site) = sites.get(&at).filter(|_| frame.returned_to) else { return Vec::new() };
    let symbol = Symbol { id: wanted.position as u64, wide: wanted.wide };
    let found = copies(site, symbol, frame, Some(caller.sp.wrapping_sub(8)), memory);
    let callee = match module.callee_before(at).filter(|_| found.is_empty() && depth < MAX_DEPTH) {
        Some(Callee::Local(address)) => Some(address),
        Some(Callee::Imported(name)) => module.definition(&name).map(|it| it.address),
        _ => None,
    };
    let Some(callee) = callee else { return found };
    let is_passed = |position: &usize| matches!(site.arguments[*position], Some(Value::Symbol(it)) if holds(it, symbol));
    let inner = &frames[..frames.len() - 1];
    let passed = (0..ARGUMENTS).filter(is_passed).map(|position| Wanted { position, ..wanted });
    passed
        .flat_map(|wanted| kept_inside(loaded, callee, inner, wanted, memory, depth + 1))
        .collect()
}

fn copies(
    site: &CallSite,
    symbol: Symbol,
    frame: &Cursor,
    entry_sp: Option<u64>,
    memory: &mut Memory,
) -> Vec<u64> {
    let places = site.kept.iter().filter(|(_, kept)| holds(*kept, symbol));
    let values = places.filter_map(|(place, _)| match *place {
        Place::Register(number) => frame.get(number).ok(),
        Place::FromEntry(offset) => memory.word(entry_sp?.wrapping_add_signed(offset)),
        Place::FromTop(offset) => memory.word(frame.sp.wrapping_add_signed(offset)),
    });
    values.collect()
}

fn holds(kept: Symbol, wanted: Symbol) -> bool {
    kept.id == wanted.id && (kept.wide || !wanted.wide)
}
