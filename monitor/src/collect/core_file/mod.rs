//! The one look at a process in a core file.

mod crash;
mod held_locks;

use super::detail::Detail;
use super::look::Look;
use super::sleeps::Sleep;
use super::target::Target;
use super::thread_state::ThreadState;
use super::tools::Tools;
use super::{futex_waits, membership, owners, python, stacks, steps, waits};
use crate::process::address_space::AddressSpace;
use crate::process::core_file::{Core, CoreThread, Handle};
use crate::process::memory::Memory;
use crate::process::python::script;
use crate::process::threads::{Reading, Syscall};
use anyhow::Result;
use itertools::Itertools;
use monitor_core::Time;
use monitor_core::mpi::identity::Clues;
use monitor_core::observation::ids::ThreadId;
use monitor_core::observation::libc::Libc;
use monitor_core::observation::note::Note;
use monitor_core::observation::process::Process;
use monitor_core::observation::resource::{Object, Resource, Wakers};
use monitor_core::observation::thread::{State, Thread, Wait};
use monitor_core::observation::{Observation, names};
use monitor_ebpf::futex;
use std::collections::BTreeMap;

pub fn look(tools: &mut Tools, handle: &Handle) -> Result<Observation> {
    let (core, pid) = (&*handle.core, handle.core.notes.pid);
    let mut target = target(tools, handle);
    let readings = core.notes.threads.iter().map(|it| reading(handle, it, &target)).collect_vec();
    let states =
        readings.iter().map(|it| (it.id.tid, ThreadState::new(it.clone(), None, Time::ZERO)));
    target.threads = states.collect();
    let process = target.process.clone();
    let mut targets = BTreeMap::from([(pid, target)]);
    let look = &mut Look::new(tools, &mut targets, Detail::AllThreads, Time::ZERO);
    (look.seen.is_core, look.seen.processes) = (true, BTreeMap::from([(pid, process)]));
    look.seen.threads = readings
        .iter()
        .map(|it| {
            (
                it.id,
                Thread {
                    id: it.id,
                    name: it.name.clone(),
                    state: it.state,
                    progress: it.switches,
                    ..Thread::default()
                },
            )
        })
        .collect();
    let everyone = look.seen.threads.keys().copied().collect_vec();
    look.tried.extend(&everyone);

    // The first call only reads the GIL's count of switches.
    (0..2).for_each(|_| python::gil::find_waits(look));
    stacks::capture_at_rest(look, readings);
    let waiters = everyone.iter().copied().filter(|id| waits::may_wait(look, *id)).collect_vec();
    waits::decode_waits(look, &waiters)?;
    for id in everyone {
        steps::fill_in(look, id);
        resolve(look, id);
    }
    crash::add(look, core);
    notes(core).for_each(|note| look.tools.note(note));
    Ok(Observation { notes: look.tools.take_notes(), ..std::mem::take(&mut look.seen) })
}

fn target(tools: &mut Tools, handle: &Handle) -> Target {
    let core = &handle.core;
    let space = AddressSpace { memory: Memory::of_core(handle), mappings: core.mappings() };
    let program = space.mappings.iter().find(|it| Some(&*it.path) == core.executable());
    let program = program.map(|it| it.file_name().to_owned()).unwrap_or_default();
    let is_cut = names::is_cut_from(&core.notes.name, &program);
    let name = if is_cut { program.clone() } else { core.notes.name.clone() };
    let mut target =
        Target::of_core(Process { pid: core.notes.pid, name, ..Process::default() }, space);
    target.identify(tools);

    let startup = core.startup();
    if let Some(script) = script::name(startup.arguments.iter().map(String::as_str)) {
        target.process.name = script.into();
    }
    let variables = startup.variables.iter().filter_map(|it| it.split_once('='));
    let environment = variables.map(|(name, value)| (name.into(), value.into())).collect();
    let clues = Clues { environment, program, uid: core.notes.uid, ..Clues::default() };
    target.process.job = membership::identify(&mut tools.symbols, &target.space, clues);
    target
}

fn reading(Handle { core, .. }: &Handle, thread: &CoreThread, target: &Target) -> Reading {
    let syscall = thread.syscall.filter(|call| would_sleep_again(core, call));
    // `gcore` gives the IDs of its own PID namespace.
    let inner_tid = thread.descriptor.and_then(|it| owners::tid_of_descriptor(target.memory(), it));
    let has_glibc = target.program.libc != Libc::Other;
    Reading {
        id: ThreadId { pid: core.notes.pid, tid: thread.tid },
        inner_tid: inner_tid.filter(|tid| *tid != 0 && has_glibc).unwrap_or(thread.tid),
        name: core.notes.name.clone(),
        state: if syscall.is_some() { State::Sleeping } else { State::Running },
        switches: Some(0),
        registers: Some(thread.registers),
        woken_in: thread.timed_out,
        syscall,
        ..Reading::default()
    }
}

/// Threads are stopped one by one, so a futex may have changed after its waiter was.
fn would_sleep_again(core: &Core, call: &Syscall) -> bool {
    call.futex_wait().is_none_or(|wait| {
        let word = core.read(wait.address, 4);
        matches!(futex::command(wait.op), futex::LOCK_PI | futex::LOCK_PI2)
            || word.len() < 4
            || word == wait.value.to_ne_bytes()
    })
}

/// A core has no descriptors and no other processes, so only a private futex has known wakers.
fn resolve(look: &mut Look, id: ThreadId) {
    let (Some(reading), Some(thread)) = (look.reading(id), look.seen.threads.get(&id)) else {
        return;
    };
    let resources = match thread.wait {
        _ if reading.state == State::Running || Sleep::of(reading.syscall) == Sleep::Outside => {
            return;
        }
        Some(Wait::Lock(_) | Wait::End { .. }) => return,
        Some(Wait::Idle(kind)) => futex_waits::resolve(look, id, kind, Time::ZERO),
        None => None,
    };
    let unknown = || vec![Resource { object: Object::Other, wakers: Wakers::Unknown }];
    look.seen.threads.entry(id).and_modify(|it| it.resources = resources.unwrap_or_else(unknown));
}

fn notes(core: &Core) -> impl Iterator<Item = Note> {
    let troubles = core.troubles().map(|(path, trouble)| (trouble, path.to_owned()));
    let files = troubles
        .into_group_map()
        .into_iter()
        .sorted()
        .map(|(trouble, paths)| Note::CoreFiles { trouble, paths });
    let cut = Some(core.missing_bytes)
        .filter(|bytes| *bytes > 0)
        .map(|bytes| Note::CoreCutShort { bytes });
    cut.into_iter().chain(files)
}
