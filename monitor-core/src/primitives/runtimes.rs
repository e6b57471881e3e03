//! Layouts and stacks of the runtimes' own primitives: barriers, libgomp and the dynamic loader.

use super::{FutexCall, Meaning};
use crate::observation::activity::IdleWait;
use crate::observation::libc::Libc;
use crate::observation::lock_name::{ForeignLock, LoaderLock};
use crate::observation::stack::{Frame, Stack};
use monitor_ebpf::events::FutexMemory;
use monitor_ebpf::glibc::mutex;

/// A larger count is taken for corrupt memory.
const MAX_BARRIER: u32 = 1 << 16;
pub const MUTEX_BYTES: usize = if cfg!(target_arch = "aarch64") { 48 } else { 40 };

/// A wait in libgomp, which distributions strip, so that only the call and the memory tell.
pub fn libgomp(call: &FutexCall, memory: &FutexMemory, stack: &Stack) -> Option<Meaning> {
    stack.frames.iter().find(|it| !it.is_library_or_wrapper()).filter(|it| is_libgomp(it))?;
    if call.value == u32::MAX {
        return Some(Meaning::Foreign(ForeignLock::OpenMp));
    }
    // A barrier starts with its size, and its generation follows. libgomp's semaphores wait for the top bit.
    let is_barrier = call.address % 16 == 4
        && call.value != 1 << 31
        && (2..MAX_BARRIER).contains(&memory.before[3]);
    let is_spare = stack.frames.iter().all(|it| it.is_library_or_wrapper() || is_libgomp(it));
    is_barrier.then_some(Meaning::Idle(if is_spare {
        IdleWait::OpenMpPool
    } else {
        IdleWait::Barrier
    }))
}

/// How many threads the barrier needs that this stack waits at.
pub fn barrier_size(memory: &FutexMemory, stack: &Stack, libc: Libc) -> Option<u32> {
    const REWRITTEN_IN: u32 = 23;
    let size = match libc {
        _ if stack.frames.iter().take(2).any(is_libgomp) => memory.before[3],
        Libc::Glibc { minor: Some(..REWRITTEN_IN) } => memory.from[3],
        Libc::Glibc { .. } => memory.from[1],
        Libc::Other => return None,
    };
    Some(size).filter(|size| (2..MAX_BARRIER).contains(size))
}

/// Which of the loader's locks a mutex is. `bytes` hold two mutexes before it, itself, and one after.
/// Their offset differs between releases, but they always lie side by side.
pub fn loader_lock(bytes: &[u8]) -> Option<LoaderLock> {
    let is_recursive = |index: usize| {
        let kind = bytes.get(index * MUTEX_BYTES + mutex::KIND * 4..).and_then(<[u8]>::first_chunk);
        kind.is_some_and(|kind| u32::from_ne_bytes(*kind) == mutex::RECURSIVE)
    };
    match [0, 1, 2, 3].map(is_recursive) {
        [_, false, true, true] => Some(LoaderLock::Load),
        [false, true, true, _] => Some(LoaderLock::LoadWrite),
        [true, true, true, _] => Some(LoaderLock::LoadTls),
        _ => None,
    }
}

fn is_libgomp(frame: &Frame) -> bool {
    frame.module.as_ref().is_some_and(|module| module.starts_with("libgomp"))
        || frame
            .function
            .as_ref()
            .is_some_and(|it| it.starts_with("gomp_") || it.starts_with("GOMP_"))
}
