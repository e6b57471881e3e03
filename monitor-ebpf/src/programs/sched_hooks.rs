//! Waits, as the scheduler's tracepoints show them. These cost nothing on a system call.

use crate::access::kernel;
use crate::maps::{Table, WAITS};
use crate::task::{Task, field};
use crate::waits::{self, Ending};
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use monitor_ebpf::futex;

const TASK_INTERRUPTIBLE: u32 = 1;

#[btf_tracepoint(function = "sched_switch")]
pub fn sched_switch(context: BtfTracePointContext) -> i32 {
    let next = Task::new(context.arg(2));
    if let Some(wait) = WAITS.find(&next.address()) {
        // The wait is still open only if the wake-up came before the thread was switched out.
        waits::finish(next, wait, Ending::Void);
        waits::resume(next, wait);
    }

    let preempted = context.arg::<u64>(0) as u8 != 0;
    if !preempted && let Some(ids) = Task::watched() {
        let task = Task::current();
        if let Some(call) = task.futex_call()
            && futex::sleeps(call.op)
            && kernel::<u32>(field!(task.address(), task_state)) & TASK_INTERRUPTIBLE != 0
        {
            waits::begin(task, ids, &call);
        }
    }
    0
}

#[btf_tracepoint(function = "sched_waking")]
pub fn sched_waking(context: BtfTracePointContext) -> i32 {
    let waiter = Task::new(context.arg(0));
    let Some(wait) = WAITS.find(&waiter.address()).filter(|wait| wait.open != 0) else { return 0 };
    let Some(waker) = Task::watched() else {
        waits::finish(waiter, wait, Ending::OutOfReach);
        return 0;
    };
    // A timeout wakes from an interrupt, under whichever task happens to be running.
    let same_process = waker.pid == wait.lock.pid;
    if let Some(call) = Task::current().futex_call()
        && futex::wakes(call.op)
        && if same_process {
            call.address == wait.lock.address
        } else {
            call.op & futex::PRIVATE == 0
        }
    {
        waits::release(&wait.lock);
    }
    waits::finish(waiter, wait, if same_process { Ending::InReach } else { Ending::OutOfReach });
    0
}
