//! Tries for a file lock that fail without blocking, of which the kernel keeps no record.
//!
//! The request comes from the call's arguments, since `struct file_lock` differs between kernels.

use crate::access::{kernel, now, user};
use crate::maps::{FAILED_TRIES, Table};
use crate::saved::Saved;
use crate::task::{Task, field};
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use core::mem::offset_of;
use monitor_ebpf::registers::{SYS_FCNTL, SYS_FLOCK, SavedRegisters, SyscallNumber, offset};
use monitor_ebpf::tasks::FileRequest;

const EAGAIN: i32 = 11;
const EACCES: i32 = 13;

#[btf_tracepoint(function = "fcntl_setlk")]
pub fn fcntl_setlk(context: BtfTracePointContext) -> i32 {
    record(&context, SYS_FCNTL)
}

#[btf_tracepoint(function = "flock_lock_inode")]
pub fn flock_lock_inode(context: BtfTracePointContext) -> i32 {
    record(&context, SYS_FLOCK)
}

#[inline(always)]
fn record(context: &BtfTracePointContext, call: u32) -> i32 {
    let Some(ids) = Task::watched() else { return 0 };
    let saved = Saved::of(Task::current());
    // Closing a file gets here too, as a loop that opens it for each try does.
    if saved.get::<SyscallNumber>(offset_of!(SavedRegisters, syscall)) != call as SyscallNumber {
        return 0;
    }
    let result = context.arg::<u64>(2) as i32;
    if result != -EAGAIN && result != -EACCES {
        let _ = FAILED_TRIES.remove(ids.tid);
        return 0;
    }
    let argument = |index: usize| saved.get::<u64>(offset::SYSCALL_ARGUMENTS[index]);
    // Copied through a helper, since the verifier allows no arithmetic on a pointer that may be null.
    let pointer: u64 = context.arg(0);
    let inode: u64 = kernel(&raw const pointer as u64);
    let [kinds, start, length]: [u64; 3] =
        if call == SYS_FCNTL { user(argument(2)) } else { [0; 3] };
    let request = FileRequest {
        inode: kernel(field!(inode, inode_number)),
        device: kernel(field!(kernel::<u64>(field!(inode, inode_filesystem)), filesystem_device)),
        call: call as u16,
        command: argument(1) as u16,
        kinds: kinds & u64::from(u32::MAX),
        start,
        length,
    };
    let Some(tries) = FAILED_TRIES.entry(&ids.tid) else { return 0 };
    let now = now();
    if tries.request != request || tries.pid != ids.pid {
        (tries.request, tries.pid, tries.first, tries.last) = (request, ids.pid, now, now);
    }
    (tries.previous, tries.last, tries.fd) = (tries.last, now, argument(0) as i32);
    0
}
