//! The fatal signal that a core was written for.

use super::held_locks;
use crate::collect::crashes;
use crate::collect::look::Look;
use crate::collect::target::Target;
use crate::collect::tools::Tools;
use crate::process::core_file::Core;
use itertools::Itertools;
use monitor_core::observation::crash::{Crash, LastThread};
use monitor_core::observation::note::Note;

/// Those whose default action is to write a core. A debugger stops a process with another.
const FATAL: [i32; 10] = [
    libc::SIGQUIT,
    libc::SIGILL,
    libc::SIGTRAP,
    libc::SIGABRT,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGSEGV,
    libc::SIGXCPU,
    libc::SIGXFSZ,
    libc::SIGSYS,
];
const MAX_MESSAGE_BYTES: usize = 1024;

/// A signal that was sent only to get a core is no crash, and gets a note.
pub fn add(look: &mut Look, core: &Core) {
    let Some(first) = core.notes.threads.first().filter(|it| FATAL.contains(&(it.signal as i32)))
    else {
        return;
    };
    let (pid, (code, source)) =
        (core.notes.pid, first.signal_source.unwrap_or((libc::SI_KERNEL, 0)));
    let Some(target) = look.targets.get_mut(&pid) else { return };
    let inner_pid = target.threads.get(&pid).map_or(pid, |state| state.reading.inner_tid);
    let mut signal = crashes::signal(first.signal, code, source, inner_pid);
    if signal.sender.is_some() || first.signal as i32 == libc::SIGQUIT {
        return look.tools.note(Note::CoreOnRequest { signal: signal.name, sender: signal.sender });
    }
    signal.message = abort_message(look.tools, target);
    let mut holds = held_locks::find(look.tools, target, core, &look.seen);
    let threads = look.seen.threads.values().sorted_by_key(|it| it.id.tid != first.tid).map(|it| {
        LastThread {
            id: it.id,
            name: it.name.clone(),
            stack: it.stack.clone().unwrap_or_default(),
            work: it.work.clone(),
            holds: holds.remove(&it.id).unwrap_or_default(),
        }
    });
    let crash = Crash {
        process: target.process.clone(),
        signal,
        threads: threads.collect(),
        holds_traced: true,
    };
    look.seen.events.crashes.push(crash);
}

/// glibc keeps the text of a failed assertion, or of its own complaint, after a word with its size.
fn abort_message(tools: &mut Tools, target: &Target) -> Option<String> {
    let variable = tools.symbols.lookup(&target.space, "__abort_msg")?;
    let record = u64::from_ne_bytes(target.memory().read(variable.address, 8).try_into().ok()?);
    let bytes = target.memory().read(record.checked_add(4)?, MAX_MESSAGE_BYTES);
    let text = String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next()?);
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}
