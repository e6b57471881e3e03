//! Reads a `task_struct` through offsets from the running kernel.

use crate::access::{kernel, opaque, read_kernel, read_user_prefix};
use crate::maps::{Table, WATCHED, setting};
use crate::saved::Saved;
use aya_ebpf::helpers::generated as helper;
use core::mem::offset_of;
use monitor_ebpf::registers::{
    RawStack, STACK_BYTES, SYS_FUTEX, SYS_RESTART, SavedRegisters, SyscallNumber, is_64_bit, offset,
};
use monitor_ebpf::settings::{INITIAL_PID_NAMESPACE, PROBED};

/// The address of a field of a kernel structure.
macro_rules! field {
    ($base:expr, $offset:ident) => {
        $base + u64::from($crate::maps::setting!(offsets.$offset))
    };
}
pub(crate) use field;

const PAGE: u64 = 4096;
/// How deep the monitor's own PID namespace may be nested.
const NAMESPACE_LEVELS: u32 = 4;

#[derive(Clone, Copy)]
pub struct Task {
    /// The pointer as the verifier knows it, which some helpers ask for.
    typed: u64,
}

#[derive(Clone, Copy)]
pub struct Ids {
    pub pid: u32,
    pub tid: u32,
}

/// The arguments of a futex call.
pub struct FutexCall {
    pub address: u64,
    pub op: u32,
    pub value: u32,
}

impl Task {
    pub fn new(pointer: u64) -> Self {
        Self { typed: pointer }
    }

    #[inline(always)]
    pub fn current() -> Self {
        // Only `bpf_task_pt_regs` needs the typed pointer, which old kernels cannot give either.
        if setting!(has_register_helper) == 0 {
            // SAFETY: the helper takes no arguments.
            return Self::new(unsafe { helper::bpf_get_current_task() });
        }
        // SAFETY: the helper takes no arguments.
        Self::new(unsafe { helper::bpf_get_current_task_btf() } as u64)
    }

    /// The current thread, if its process is watched. Other processes pay only for this check.
    #[inline(always)]
    pub fn watched() -> Option<Ids> {
        let ids = Self::current_ids();
        WATCHED.find(&ids.pid).filter(|watch| **watch == PROBED).map(|_| ids)
    }

    #[inline(always)]
    pub fn current_ids() -> Ids {
        if setting!(pid_namespace) != INITIAL_PID_NAMESPACE {
            return Self::current().ids();
        }
        let both = aya_ebpf::helpers::bpf_get_current_pid_tgid();
        Ids { pid: (both >> 32) as u32, tid: both as u32 }
    }

    pub fn address(self) -> u64 {
        self.typed
    }

    /// Zero for a task outside the monitor's PID namespace.
    #[inline(always)]
    pub fn ids(self) -> Ids {
        Ids { pid: self.pid(), tid: self.tid() }
    }

    #[inline(always)]
    pub fn pid(self) -> u32 {
        if setting!(pid_namespace) == INITIAL_PID_NAMESPACE {
            return kernel(field!(self.typed, task_tgid));
        }
        id_in_our_namespace(self.leader().typed)
    }

    #[inline(always)]
    pub fn tid(self) -> u32 {
        if setting!(pid_namespace) == INITIAL_PID_NAMESPACE {
            return kernel(field!(self.typed, task_pid));
        }
        id_in_our_namespace(self.typed)
    }

    pub fn leader(self) -> Self {
        Self::new(kernel(field!(self.typed, task_leader)))
    }

    pub fn inner_tid(self) -> u32 {
        let pid: u64 = kernel(field!(self.typed, task_thread_pid));
        kernel(upid(pid, kernel(field!(pid, pid_level))))
    }

    pub fn name(self, into: &mut [u8; 16]) {
        read_kernel(into, field!(self.typed, task_comm));
    }

    /// The futex call that the task is in. A restarted sleep looks the same, so check the operation.
    #[inline(always)]
    pub fn futex_call(self) -> Option<FutexCall> {
        self.futex_arguments().filter(|_| self.is_64_bit())
    }

    /// As `futex_call`, but a 32-bit task may be in another call of the same number.
    #[inline(always)]
    pub fn futex_arguments(self) -> Option<FutexCall> {
        let saved = Saved::of(self);
        let number = saved.get::<SyscallNumber>(offset_of!(SavedRegisters, syscall));
        if number != SYS_FUTEX as SyscallNumber && number != SYS_RESTART as SyscallNumber {
            return None;
        }
        let argument = |index: usize| saved.get::<u64>(offset::SYSCALL_ARGUMENTS[index]);
        let (address, op) = (argument(0), argument(1));
        if number != SYS_FUTEX as SyscallNumber && (op >> 16 != 0 || address < PAGE) {
            return None;
        }
        Some(FutexCall { address, op: op as u32, value: argument(2) as u32 })
    }

    #[inline(always)]
    pub fn is_64_bit(self) -> bool {
        is_64_bit(kernel(Saved::of(self).0 + offset_of!(SavedRegisters, mode) as u64))
    }

    /// Copies the registers and stack of a thread of the current process.
    #[inline(always)]
    pub fn capture(self, into: &mut RawStack) {
        read_kernel(&mut into.registers, Saved::of(self).0);
        copy_stack(into, self.typed);
    }
}

#[inline(never)]
fn copy_stack(into: &mut RawStack, task: u64) {
    let sp = into.registers.sp;
    // The main thread's frames end at its arguments, and any other's at glibc's descriptor of it.
    // Stopping there saves most of the copy, and a fault.
    let arguments: u64 = kernel(field!(kernel::<u64>(field!(task, task_mm)), mm_start_stack));
    let descriptor: u64 = kernel(field!(task, task_thread_pointer));
    let mut len = arguments.wrapping_sub(sp).min(descriptor.wrapping_sub(sp));
    len = len.min(STACK_BYTES as u64);
    for _ in 0..3 {
        if read_user_prefix(&mut into.bytes, len, sp) {
            into.len = len;
            return;
        }
        len = (sp.wrapping_add(len).wrapping_sub(1) & !(PAGE - 1)).saturating_sub(sp);
    }
    into.len = 0;
}

#[inline(always)]
fn id_in_our_namespace(task: u64) -> u32 {
    number_in_our_namespace(kernel(field!(task, task_thread_pid)))
}

/// Exported, so that it is verified once.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn number_in_our_namespace(pid: u64) -> u32 {
    let deepest: u32 = kernel(field!(pid, pid_level));
    for level in 1..NAMESPACE_LEVELS + 1 {
        // Without `opaque`, the compiler merges the two bounds checks into one that the Linux 6.1
        // verifier cannot follow.
        if u64::from(level) > opaque(deepest.into()) {
            break;
        }
        let namespace: u64 = kernel(field!(upid(pid, level), upid_namespace));
        if kernel::<u32>(field!(namespace, namespace_inode)) == setting!(pid_namespace) {
            return kernel(upid(pid, level));
        }
    }
    0
}

/// The address of a `struct upid`, which starts with the number.
fn upid(pid: u64, level: u32) -> u64 {
    field!(pid, pid_numbers) + u64::from(level) * u64::from(setting!(offsets.upid_size))
}
