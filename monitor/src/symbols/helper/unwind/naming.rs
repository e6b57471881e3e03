//! Names the frames of an unwound stack.

use super::MachineFrame;
use crate::symbols::helper::module::demangle::demangle;
use crate::symbols::helper::module::identity::Runtime;
use crate::symbols::helper::module::{Callee, Module};
use crate::symbols::helper::target::Target;
use itertools::Itertools;
use monitor_core::mpi::standard;
use monitor_core::observation::stack::Frame;
use std::collections::VecDeque;
use std::rc::Rc;

const MAX_TAIL_CALLERS: usize = 16;

/// Each source frame, with the index of the machine frame that it is in.
pub fn name(target: &mut Target, machine_frames: &[MachineFrame]) -> Vec<(usize, Frame)> {
    let mut named = Vec::new();
    for (index, machine) in machine_frames.iter().enumerate() {
        // A handler "returns" to the first instruction of the trampoline.
        let address = if machine.signal { machine.cursor.pc } else { machine.cursor.address() };
        let mut frames = target.frames(address);
        if let Some(frame) = frames.last_mut() {
            frame.signal = machine.signal;
            if (frame.function.is_none() || frame.glibc || is_inside_mpi(frame))
                && let Some(caller) = machine_frames.get(index + 1)
                && let Some(name) = called_as(target, frame, machine, caller)
            {
                frame.function = Some(demangle(&name));
            }
        }
        named.extend(frames.into_iter().map(|frame| (index, frame)));
    }
    named
}

/// MPICH's `MPI_Waitall` is only a jump to such a function.
fn is_inside_mpi(frame: &Frame) -> bool {
    frame.module.as_deref().is_some_and(standard::is_library_file)
        && frame.function.as_deref().is_some_and(|name| name.starts_with("internal_"))
}

/// The name by which `caller` entered a library. A function that ends in a tail call leaves only
/// some internal function on the stack.
fn called_as(
    target: &mut Target,
    frame: &Frame,
    machine: &MachineFrame,
    caller: &MachineFrame,
) -> Option<Rc<str>> {
    if machine.signal || caller.signal {
        return None;
    }
    let inner = target.module_at(machine.cursor.address())?.module;
    let outer = target.module_at(caller.cursor.address())?;
    let callee = || outer.module.callee_before(outer.to_file(caller.cursor.pc));
    if outer.module.id != inner.id {
        return import(target, &inner, &outer.module, callee()?);
    }
    let is_internal = frame.line.is_none() && frame.function.as_ref()?.starts_with("__");
    if inner.identity.runtime != Runtime::StaticGlibc || !is_internal {
        return None;
    }
    public_tail_caller(&inner, callee()?, frame.function_start?)
}

/// `outer` may have called a wrapper, its own or a third module's, that jumped to the import.
fn import(target: &mut Target, inner: &Module, outer: &Module, callee: Callee) -> Option<Rc<str>> {
    let jumps = match callee {
        Callee::Imported(name) if inner.exports(&name) => return Some(name),
        Callee::Imported(wrapper) => target.search_order().iter().find_map(|loaded| {
            let module = Some(&loaded.module).filter(|module| module.exports(&wrapper))?;
            Some(module.tail_calls(module.definition(&wrapper)?.address))
        })?,
        Callee::Local(wrapper) => outer.tail_calls(wrapper),
        Callee::Unknown => return None,
    };
    let imports = jumps.iter().filter_map(|jump| match jump {
        Callee::Imported(name) if inner.exports(name) => Some(name),
        _ => None,
    });
    imports.unique().exactly_one().ok().cloned()
}

/// A static executable has no imports: follow tail calls from `callee` to the public function that
/// jumps to `internal`.
fn public_tail_caller(module: &Module, callee: Callee, internal: u64) -> Option<Rc<str>> {
    let mut pending = VecDeque::from([callee]);
    for _ in 0..MAX_TAIL_CALLERS {
        let Callee::Local(start) = pending.pop_front()? else { continue };
        let jumps = module.tail_calls(start);
        if jumps.contains(&Callee::Local(internal)) {
            return Some(module.symbols().function_at(start)?.name)
                .filter(|it| !it.starts_with('_'));
        }
        pending.extend(jumps.iter().cloned());
    }
    None
}
