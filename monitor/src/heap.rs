//! Sets how the allocator trades memory for speed.
//!
//! A command that answers once spends much of its time in page faults, so it keeps what it frees, in
//! huge pages where there are any. The daemon stays for months, so it and its helpers give memory back.

use mimalloc::sys::{mi_option_arena_purge_min_size, mi_option_arena_reserve};
use rustix::thread::{disable_transparent_huge_pages, transparent_huge_pages_are_disabled};
use std::sync::atomic::{AtomicBool, Ordering};

/// The default of 1 GiB is most of the address space that some login nodes allow.
const RESERVED_KIB: i64 = 128 << 10;
const LEAST_RETURNED_KIB: i64 = 4;

static IS_KEPT_SMALL: AtomicBool = AtomicBool::new(false);

/// Call it before the first allocation. The daemon's helpers inherit its ban on huge pages.
pub fn init() {
    mimalloc::option_set(mi_option_arena_reserve, RESERVED_KIB);
    if transparent_huge_pages_are_disabled() == Ok(true) {
        keep_small();
    }
}

pub fn keep_small() {
    let _ = disable_transparent_huge_pages(true);
    mimalloc::option_set(mi_option_arena_purge_min_size, LEAST_RETURNED_KIB);
    IS_KEPT_SMALL.store(true, Ordering::Relaxed);
}

/// After a burst of work, gives back what this thread has freed.
pub fn trim() {
    if IS_KEPT_SMALL.load(Ordering::Relaxed) {
        mimalloc::collect(true);
    }
}
