//! Waits, as the scheduler's tracepoints show them. These cost nothing on a system call.

use crate::access::kernel;
use crate::maps::{Table, WAITS};
use crate::task::{FutexCall, Ids, Task, field};
use crate::waits::{self, Ending};
use crate::window;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use monitor_ebpf::futex;

const TASK_INTERRUPTIBLE: u32 = 1;

#[btf_tracepoint(function = "sched_switch")]
pub fn sched_switch(context: BtfTracePointContext) -> i32 {
    window::timed(|| {
        let is_preempted = context.arg::<u64>(0) as u8 != 0;
        switch_in(Task::new(context.arg(2))) | (!is_preempted && switch_out(Task::current()))
    });
    0
}

#[btf_tracepoint(function = "sched_waking")]
pub fn sched_waking(context: BtfTracePointContext) -> i32 {
    window::timed(|| wake(Task::new(context.arg(0))));
    0
}

#[inline(always)]
fn switch_in(task: Task) -> bool {
    let Some(wait) = WAITS.find(&task.address()) else { return false };
    // The wait is still open only if the wake-up came before the thread was switched out.
    if wait.open != 0 {
        let Some(moment) = window::moment() else { return true };
        waits::finish(task, wait, Ending::Void, &moment);
    }
    waits::resume(task, wait);
    true
}

#[inline(always)]
fn switch_out(task: Task) -> bool {
    let Some((ids, call)) = watched_sleep(task) else { return false };
    if let Some(moment) = window::moment() {
        waits::begin(task, ids, &call, &moment);
    }
    true
}

/// The tests are in order of cost: most switches end at the first, which reads one register.
#[inline(always)]
fn watched_sleep(task: Task) -> Option<(Ids, FutexCall)> {
    let call = task.futex_arguments().filter(waits::matters)?;
    let ids = Task::watched()?;
    let is_asleep = kernel::<u32>(field!(task.address(), task_state)) & TASK_INTERRUPTIBLE != 0;
    (is_asleep && task.is_64_bit()).then_some((ids, call))
}

#[inline(always)]
fn wake(waiter: Task) -> bool {
    let Some(wait) = WAITS.find(&waiter.address()).filter(|wait| wait.open != 0) else {
        return false;
    };
    let Some(moment) = window::moment() else { return true };
    let waker = Task::current();
    // A timeout wakes from an interrupt, under whichever task happens to be running.
    let same_process = Task::current_ids().pid == wait.lock.pid;
    if let Some(call) = waker.futex_arguments()
        && futex::wakes(call.op)
        && if same_process {
            call.address == wait.lock.address
        } else {
            call.op & futex::PRIVATE == 0 && Task::watched().is_some() && waker.is_64_bit()
        }
    {
        waits::release(&wait.lock, &moment);
    }
    let ending = if same_process { Ending::InReach } else { Ending::OutOfReach };
    waits::finish(waiter, wait, ending, &moment);
    true
}
