//! Makes glibc's allocator give back what is freed. musl's does so by itself.
//!
//! Loading the probes takes tens of megabytes for a moment, on a new thread each time. Left alone,
//! the allocator keeps that much in each of its arenas, of which there are eight for each core.

/// Fixes the mmap threshold, which also stops glibc from raising its trim threshold.
pub fn keep_small() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this is called while there is only one thread, and takes no pointer.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
    }
}

/// Gives back the free pages that lie between those in use.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes each arena's lock, and touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}
