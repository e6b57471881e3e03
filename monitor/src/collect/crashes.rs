//! Puts a crash together from what each thread left behind.

use super::labels::kind_of;
use super::target::Target;
use super::tools::Tools;
use crate::process::threads;
use itertools::Itertools;
use monitor_core::observation::crash::{Crash, LastHold, LastThread, Signal};
use monitor_core::observation::ids::{Access, ThreadId};
use monitor_core::observation::lock::Evidence;
use monitor_core::observation::note::Note;
use monitor_ebpf::events::{CrashRecord, kind};
use monitor_ebpf::holds::mode;
use monitor_ebpf::settings::MAX_CRASH_THREADS;

use std::time::Duration;

/// `remains` are all those of a process that has gone.
pub fn assemble(
    tools: &mut Tools,
    target: &mut Target,
    crash_records: &[CrashRecord],
) -> Option<Crash> {
    let fatal = crash_records.iter().rfind(|it| it.header.kind == kind::CRASH)?;
    let stacks = target.unwind_raw(tools, &crash_records.iter().map(|it| &it.stack).collect_vec());
    let mut threads: Vec<(&CrashRecord, LastThread)> = Vec::new();
    for (piece, stack) in crash_records.iter().zip(stacks) {
        let id = ThreadId { pid: piece.header.pid, tid: piece.header.tid };
        if piece.header.kind != kind::LAST_HOLD {
            let name = threads::thread_name(&piece.thread_name);
            let work = target.work(Some(piece.request), Some(&stack), &name);
            threads.retain(|(_, thread)| thread.id != id);
            threads.push((piece, LastThread { id, name, stack, work, holds: Vec::new() }));
        } else if let Some((end, thread)) = threads.iter_mut().find(|(_, thread)| thread.id == id) {
            let access = match piece.hold.mode {
                mode::READ => Access::Read,
                mode::WRITE => Access::Write,
                _ => Access::Exclusive,
            };
            let label = target.label(tools, piece.hold.address, kind_of(piece.hold.mode));
            let held = Duration::from_nanos(end.at.saturating_sub(piece.hold.since));
            thread.holds.push(LastHold {
                label,
                access,
                known: Evidence::Observed,
                held,
                taken_at: Some(stack),
            });
        }
    }
    if threads.len() >= MAX_CRASH_THREADS as usize {
        let pid = target.process.pid;
        tools.note(Note::TooManyCrashThreads { pid, limit: MAX_CRASH_THREADS });
    }
    threads.sort_by_key(|(_, thread)| thread.id.tid != fatal.header.tid);
    Some(Crash {
        process: target.process.clone(),
        signal: signal(fatal.signal, fatal.code, fatal.source, fatal.inner_pid),
        threads: threads.into_iter().map(|(_, thread)| thread).collect(),
        holds_traced: fatal.traced != 0,
    })
}

/// `source` is the address that faulted, or starts with the sender's PID.
pub fn signal(number: u32, code: i32, source: u64, own_pid: u32) -> Signal {
    let name = signal_hook::low_level::signal_name(number as i32);
    // A positive code comes from the kernel; `SI_KERNEL` itself has no address.
    let is_fault = code > 0 && code != libc::SI_KERNEL;
    Signal {
        name: name.map_or(format!("signal {number}"), String::from),
        address: is_fault.then_some(source),
        sender: Some(source as u32).filter(|pid| code <= 0 && *pid != own_pid),
        message: None,
    }
}
