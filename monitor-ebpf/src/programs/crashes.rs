//! What a process's threads were doing when a fatal signal struck, before their memory goes.

use crate::access::{add, copy, kernel, now};
use crate::holds::{self, in_use};
use crate::maps::{DYING, HOLD_STACKS, THREAD_LOCKS, TRACING, Table, emit, setting};
use crate::task::{Ids, Task};
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use monitor_ebpf::events::{CrashRecord, Header, kind};
use monitor_ebpf::glibc::LOCK_FUTEX_SPAN;
use monitor_ebpf::holds::{Request, SlotKey, state};

const SIGKILL: u32 = 9;
/// SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV and SIGSYS.
const FAULTS: u64 = 1 << 4 | 1 << 5 | 1 << 6 | 1 << 7 | 1 << 8 | 1 << 11 | 1 << 31;
const SIG_DFL: u64 = 0;
const MAX_THREADS: u32 = monitor_ebpf::settings::MAX_CRASH_THREADS;

#[btf_tracepoint(function = "signal_deliver")]
pub fn signal_deliver(context: BtfTracePointContext) -> i32 {
    let Some(ids) = Task::watched() else { return 0 };
    let signal = context.arg::<u64>(0) as u32;
    // The handler is the first field of `struct k_sigaction`.
    let is_fatal = FAULTS >> (signal & 63) & 1 != 0 && kernel::<u64>(context.arg(2)) == SIG_DFL;
    // The kernel ends the other threads with SIGKILL.
    let dying = match signal {
        SIGKILL => DYING.find(&ids.pid),
        _ if is_fatal => DYING.entry(&ids.pid),
        _ => None,
    };
    let Some(threads) = dying.filter(|threads| **threads < MAX_THREADS) else { return 0 };
    add(threads, 1);

    let info: u64 = context.arg(1);
    let epoch = TRACING.find(&ids.pid).map_or(0, |tracing| tracing.epoch);
    let traced = setting!(trace_holds) != 0 && epoch != 0;
    let locks = THREAD_LOCKS.find(&ids.tid).filter(|locks| traced && locks.epoch == epoch);
    emit(|record: &mut CrashRecord| {
        record.header = header(if is_fatal { kind::CRASH } else { kind::KILLED }, ids);
        // In `siginfo_t`, the code is the third word, and the address or sender follows.
        (record.signal, record.code, record.source) = (signal, kernel(info + 8), kernel(info + 16));
        (record.at, record.traced) = (now(), traced.into());
        record.inner_pid = Task::current().leader().inner_tid();
        record.request = locks.as_ref().map_or(Request { kind: 0, user: 0 }, |locks| locks.request);
        Task::current().name(&mut record.thread_name);
        Task::current().capture(&mut record.stack);
    });
    let Some(locks) = locks else { return 0 };
    // A thread that dies in a futex call has not got the read lock that it last asked for.
    let waiting = Task::current().futex_call().map_or(0, |call| call.address);
    for index in in_use(locks) {
        let hold = &locks.slots[index];
        if hold.address != 0
            && (hold.state == state::HELD || waiting.wrapping_sub(hold.address) >= LOCK_FUTEX_SPAN)
            && holds::is_held(hold, locks.inner_tid)
            && let Some(stack) = HOLD_STACKS.find(&SlotKey { tid: ids.tid, slot: index as u32 })
        {
            emit(|record: &mut CrashRecord| {
                record.header = header(kind::LAST_HOLD, ids);
                copy(&mut record.hold, hold);
                copy(&mut record.stack, stack);
            });
        }
    }
    0
}

fn header(kind: u32, Ids { pid, tid }: Ids) -> Header {
    Header { kind, pid, tid, parent: 0 }
}
