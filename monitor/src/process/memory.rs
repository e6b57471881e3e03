//! Reads another process's memory without stopping it, or from its core file.

use super::core_file::{self, Core, Handle};
use super::guarded::guarded;
use super::table;
use std::path::PathBuf;
use std::sync::Arc;

/// Lengths may come from a corrupt target.
const MAX_READ: usize = 64 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub pid: u32,
    /// Any live thread: a leader that has exited has no memory.
    pub tid: u32,
}

impl Memory {
    pub fn of_core(handle: &Handle) -> Self {
        Self { pid: handle.id, tid: handle.id }
    }

    pub fn core(&self) -> Option<Arc<Core>> {
        core_file::by_id(self.tid)
    }

    pub fn executable(&self) -> Option<PathBuf> {
        match self.core() {
            Some(core) => core.executable().map(PathBuf::from),
            None => table::executable(self.tid),
        }
    }

    /// It was forked, and has not called exec since.
    pub fn is_fork(&self) -> bool {
        self.core().map_or_else(|| table::is_fork(self.pid), |core| core.notes.is_fork)
    }

    /// The readable prefix of the range; empty if there is none.
    pub fn read(&self, address: u64, len: usize) -> Vec<u8> {
        let tid = self.tid;
        guarded(self.pid, move || read_prefix(tid, address, len)).unwrap_or_default()
    }

    /// Whether the kernel refuses us this process's memory, wherever we read.
    pub fn is_forbidden(&self) -> bool {
        let tid = self.tid;
        let refused = move || {
            read_prefix(tid, 0, 1).is_empty()
                && std::io::Error::last_os_error().raw_os_error() == Some(libc::EPERM)
        };
        guarded(self.pid, refused).unwrap_or(false)
    }

    /// For a job that makes many small reads, with one hand-off to a worker.
    pub fn with_reader<T: Send + 'static>(
        &self,
        job: impl FnOnce(&dyn Fn(u64, usize) -> Vec<u8>) -> T + Send + 'static,
    ) -> Option<T> {
        let tid = self.tid;
        guarded(self.pid, move || job(&|address, len| read_prefix(tid, address, len))).ok()
    }

    /// Like `read` for each range, with one hand-off to a worker.
    pub fn read_many(&self, ranges: &[(u64, usize)]) -> Vec<Vec<u8>> {
        let (tid, wanted) = (self.tid, ranges.to_vec());
        let read_all =
            move || wanted.into_iter().map(|(at, len)| read_prefix(tid, at, len)).collect();
        guarded(self.pid, read_all).unwrap_or_else(|_| vec![Vec::new(); ranges.len()])
    }
}

fn read_prefix(tid: u32, address: u64, len: usize) -> Vec<u8> {
    if let Some(core) = core_file::by_id(tid) {
        return core.read(address, len.min(MAX_READ));
    }
    let len = len.min(MAX_READ);
    let mut bytes = Vec::<u8>::with_capacity(len);
    let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: len };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: len };
    // SAFETY: `local` lies within the capacity of `bytes`, which outlives the call. The kernel checks `remote`.
    let count = unsafe { libc::process_vm_readv(tid as libc::pid_t, &local, 1, &remote, 1, 0) };
    // SAFETY: the kernel has written that many bytes, and no more than `len`.
    unsafe { bytes.set_len(usize::try_from(count).unwrap_or(0)) };
    bytes
}
