//! Forks, execs and exits of watched processes.

use crate::access::{add, copy, kernel, now, read_user_prefix};
use crate::holds::{self, in_use};
use crate::maps::{
    DYING, HOLD_STACKS, ORPHANS, THREAD_LOCKS, TRACING, Table, WAITS, WATCHED, emit, lose, setting,
};
use crate::task::{Ids, Task, field};
use crate::window;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use aya_log_ebpf::warn;
use monitor_ebpf::events::{Header, kind};
use monitor_ebpf::holds::{SLOTS, SlotKey, ThreadLocks, mode, state};
use monitor_ebpf::settings::{Loss, PROBED};
use monitor_ebpf::tasks::LockKey;

/// Threads of a forking process whose holds are kept for the child.
const FORK_THREADS: usize = 256;

#[btf_tracepoint(function = "sched_process_fork")]
pub fn process_fork(context: BtfTracePointContext) -> i32 {
    let Some(parent) = Task::watched() else { return 0 };
    let child = Task::new(context.arg(1)).pid();
    if child == parent.pid {
        return 0;
    }
    if let Some(tracing) = TRACING.find(&parent.pid) {
        add(&mut tracing.forks, 1);
    }
    if setting!(follow_forks) == 0 {
        return 0;
    }
    if WATCHED.insert(child, PROBED, 0).is_err() {
        warn!(&context, "too many watched processes to follow pid {}", child);
        return 0;
    }
    if setting!(trace_holds) != 0 {
        orphan_holds_in_child(parent, child);
    }
    emit(|header: &mut Header| {
        *header = Header { kind: kind::FORK, pid: child, tid: child, parent: parent.pid };
    });
    0
}

#[btf_tracepoint(function = "sched_process_exec")]
pub fn process_exec(_: BtfTracePointContext) -> i32 {
    if let Some(ids) = Task::watched()
        && let Some(tracing) = TRACING.find(&ids.pid)
        && tracing.epoch != 0
    {
        // The probes stay on the files, but every lock that was known is gone.
        tracing.epoch = now();
    }
    0
}

#[btf_tracepoint(function = "sched_process_exit")]
pub fn process_exit(_: BtfTracePointContext) -> i32 {
    let Some(ids) = Task::watched() else { return 0 };
    let task = Task::current().address();
    // After a window, user space settles the waits that are left.
    if window::is_exact() {
        let _ = WAITS.remove(task);
    }
    let signal: u64 = kernel(field!(task, task_signal));
    let last_thread = kernel::<u32>(field!(signal, signal_live)) == 0;
    if setting!(trace_holds) != 0 {
        forget_thread(ids, last_thread);
    }
    if last_thread {
        // At once, so that a process that reuses the ID is not watched.
        let _ = WATCHED.remove(ids.pid);
        let _ = DYING.remove(ids.pid);
    }
    0
}

#[inline(always)]
fn forget_thread(ids: Ids, last_thread: bool) {
    let tracing = TRACING.find(&ids.pid);
    if let Some(locks) = THREAD_LOCKS.find(&ids.tid) {
        // Older kernels come here after the thread has lost its memory. User space checks the owner.
        let has_memory = read_user_prefix(
            &mut [0; 1],
            1,
            kernel(field!(Task::current().address(), task_thread_pointer)),
        );
        if has_memory {
            holds::settle(locks);
        }
        if !last_thread && tracing.as_ref().is_some_and(|tracing| tracing.epoch == locks.epoch) {
            let verify = has_memory.into();
            orphan_all(locks, &OrphanContext { from: ids, to: ids.pid, skip_reads: 0, verify });
        }
        for slot in 0..SLOTS as u32 {
            let _ = HOLD_STACKS.remove(SlotKey { tid: ids.tid, slot });
        }
        let _ = THREAD_LOCKS.remove(ids.tid);
    }
    if let Some(tracing) = tracing
        && tracing.anchor == ids.tid
    {
        (tracing.epoch, tracing.anchor) = (0, 0);
    }
}

/// The child's copy of a lock stays held by a thread that it does not have.
#[inline(always)]
fn orphan_holds_in_child(parent: Ids, child: u32) {
    let Some(tracing) = TRACING.find(&parent.pid) else { return };
    let signal: u64 = kernel(field!(Task::current().address(), task_signal));
    let head = field!(signal, signal_thread_head);
    let mut node = head;
    for _ in 0..FORK_THREADS {
        node = kernel(node);
        if node == head || node == 0 {
            return;
        }
        orphan_holds_of(node, parent.pid, parent.tid, child, tracing.epoch);
    }
}

/// A global function, so that it is verified once. Otherwise Linux 6.1 verifies it again for each
/// thread, and rejects the program as too complex.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn orphan_holds_of(node: u64, pid: u32, forker: u32, to: u32, epoch: u64) -> i32 {
    let tid = Task::new(node - u64::from(setting!(offsets.task_thread_node))).tid();
    if let Some(locks) = THREAD_LOCKS.find(&tid).filter(|locks| locks.epoch == epoch) {
        // The forking thread lives on in the child, and may unlock before it is probed there.
        let skip_reads = u32::from(tid == forker);
        orphan_all(locks, &OrphanContext { from: Ids { pid, tid }, to, skip_reads, verify: 1 });
    }
    0
}

struct OrphanContext {
    from: Ids,
    to: u32,
    skip_reads: u32,
    verify: u32,
}

#[inline(never)]
fn orphan_all(locks: &ThreadLocks, context: &OrphanContext) {
    for index in in_use(locks) {
        if locks.slots[index].address != 0 {
            orphan(locks, index, context);
        }
    }
}

#[inline(always)]
fn orphan(locks: &ThreadLocks, index: usize, context: &OrphanContext) {
    let hold = &locks.slots[index];
    if hold.state == state::TRIED || hold.mode == mode::READ && context.skip_reads != 0 {
        return;
    }
    // A thread that only waits for an exclusive lock must not displace the one that holds it.
    if context.verify != 0 && !holds::is_held(hold, locks.inner_tid) {
        return;
    }
    let Ids { pid, tid } = context.from;
    let Some(stack) = HOLD_STACKS.find(&SlotKey { tid, slot: index as u32 }) else { return };
    let Some(orphan) = ORPHANS.entry(&LockKey::of_lock(context.to, hold.address)) else {
        return lose(Loss::Hold);
    };
    (orphan.pid, orphan.tid, orphan.inner_tid) = (pid, tid, locks.inner_tid);
    (orphan.epoch, orphan.left) = (locks.epoch, now());
    copy(&mut orphan.hold, hold);
    copy(&mut orphan.stack, stack);
}
