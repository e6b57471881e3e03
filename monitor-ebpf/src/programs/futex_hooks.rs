//! Waits, as the futex system call's tracepoints show them.
//!
//! The arguments come from the saved registers, because some vendor kernels move the fields of
//! a tracepoint's context.

use crate::maps::{Table, WAITS};
use crate::saved::Saved;
use crate::task::Task;
use crate::waits::{self, Ending};
use crate::window;
use aya_ebpf::macros::tracepoint;
use aya_ebpf::programs::TracePointContext;
use monitor_ebpf::futex;
use monitor_ebpf::registers::offset;
use monitor_ebpf::tasks::LockKey;

const EAGAIN: u64 = 11;
const CLOCK_REALTIME: u32 = 0x100;

#[tracepoint]
pub fn futex_enter(_: TracePointContext) -> u32 {
    let Some(ids) = Task::watched() else { return 0 };
    let task = Task::current();
    let Some(call) = task.futex_call() else { return 0 };
    let Some(moment) = window::moment() else { return 0 };
    if waits::matters(&call) {
        waits::begin(task, ids, &call, &moment);
    } else if futex::wakes(call.op) {
        // A wake call does not say which operation its waiters used, so try each possible one.
        let commands = if futex::command(call.op) == futex::UNLOCK_PI {
            [futex::LOCK_PI, futex::LOCK_PI2, futex::LOCK_PI2 | CLOCK_REALTIME]
        } else {
            [futex::WAIT, futex::WAIT_BITSET, futex::WAIT_BITSET | CLOCK_REALTIME]
        };
        for command in commands {
            let op = command | call.op & futex::PRIVATE;
            waits::release(&LockKey { address: call.address, pid: ids.pid, op }, &moment);
        }
    }
    0
}

#[tracepoint]
pub fn futex_exit(_: TracePointContext) -> u32 {
    let task = Task::current();
    if let Some(wait) = WAITS.find(&task.address())
        && let Some(moment) = window::moment()
    {
        let slept = Saved::of(task).get::<u64>(offset::RESULT) != EAGAIN.wrapping_neg();
        waits::finish(task, wait, if slept { Ending::InReach } else { Ending::Void }, &moment);
        waits::resume(task, wait);
    }
    0
}
