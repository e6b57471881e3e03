//! The task iterator: every watched thread's state and registers, without stopping it.

use crate::access::{kernel, read_kernel};
use crate::maps::{Table, WAITS, WATCHED};
use crate::saved::Saved;
use crate::task::{Task, field};
use crate::window;
use aya_ebpf::helpers::generated::bpf_seq_write;
use monitor_ebpf::tasks::TaskRecord;
use zerocopy::FromZeros;

/// The kernel's `struct bpf_iter__task`.
#[repr(C)]
pub struct Context {
    meta: *const Meta,
    task: u64,
}

/// The start of the kernel's `struct bpf_iter_meta`.
#[repr(C)]
struct Meta {
    seq: u64,
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub extern "C" fn look(context: &Context) -> i32 {
    let address = context.task;
    if address == 0 {
        return 0;
    }
    let task = Task::new(address);
    let pid = task.pid();
    if WATCHED.find(&pid).is_none() {
        return 0;
    }

    let mut record = TaskRecord::new_zeroed();
    // Read the context switch counts first: if they are unchanged at the next look, the thread did
    // not run while the other fields were read.
    record.sleeps = kernel(field!(address, task_sleeps));
    record.preemptions = kernel(field!(address, task_preemptions));
    record.on_cpu = kernel::<u8>(field!(address, task_on_cpu)).into();
    record.state = kernel::<u32>(field!(address, task_state))
        | kernel::<u32>(field!(address, task_exit_state));
    record.pid = pid;
    record.tid = task.tid();
    record.inner_tid = task.inner_tid();
    record.cpu = kernel(field!(address, task_cpu));
    record.started = kernel(field!(address, task_start));
    record.last_ran = kernel(field!(address, task_last_ran));
    record.cpu_time = kernel(field!(address, task_cpu_time));
    record.thread_pointer = kernel(field!(address, task_thread_pointer));
    // After a window, an entry may be that of an earlier wait.
    if window::is_exact() {
        record.waiting_since = WAITS.find(&address).map_or(0, |wait| wait.since);
    }
    task.name(&mut record.name);
    read_kernel(&mut record.registers, Saved::of(task).0);

    // SAFETY: the kernel gives a valid `meta`, and the length is the record's own.
    unsafe {
        bpf_seq_write(
            (*context.meta).seq as _,
            (&raw const record).cast(),
            size_of_val(&record) as u32,
        )
    };
    0
}
