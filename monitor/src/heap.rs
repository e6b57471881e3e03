//! The allocator: the C library's, or mimalloc for a command that answers once.
//!
//! musl's keeps a daemon several megabytes smaller than mimalloc does. But it maps and unmaps memory
//! so often that page faults take half of a large inspection.

use mimalloc::{Arena, Heap, ReserveOptions};
use rustix::process::{Resource, getrlimit};
use std::alloc::{GlobalAlloc, Layout, System};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

/// Beyond this, the C library's allocator takes over again.
const FAST_BYTES: usize = 256 << 20;
/// Clearing a huge page costs more than a small command saves by it.
const BYTES_IN_SMALL_PAGES: usize = 8 << 20;

static FAST: OnceLock<Fast> = OnceLock::new();

struct Fast {
    heap: Heap,
    area: Range<usize>,
    is_full: AtomicBool,
}

pub struct Allocator;

// SAFETY: a block goes back to the allocator that made it, since the fast heap makes all the blocks
// in its area and no others. Neither allocator unwinds.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller vouches for the layout.
        fast_block(|heap| heap.alloc(layout)).unwrap_or_else(|| unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let block = fast_block(|heap| heap.alloc_zeroed(layout));
        // SAFETY: the caller vouches for the layout.
        block.unwrap_or_else(|| unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller vouches for the block, and it goes to its maker.
        unsafe {
            match fast_heap_of(block) {
                Some(heap) => heap.dealloc(block, layout),
                None => System.dealloc(block, layout),
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller vouches for the block and the size. A new block is apart from the old
        // one, and no more is copied than both hold.
        unsafe {
            let Some(heap) = fast_heap_of(block) else {
                return System.realloc(block, layout, size);
            };
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                heap.dealloc(block, layout);
            }
            moved
        }
    }
}

fn fast_block(allocate: impl FnOnce(&Heap) -> *mut u8) -> Option<*mut u8> {
    let fast = FAST.get().filter(|fast| !fast.is_full.load(Ordering::Relaxed))?;
    let block = allocate(&fast.heap);
    // A try that fails is slow.
    if block.is_null() {
        fast.is_full.store(true, Ordering::Relaxed);
        return None;
    }
    Some(block)
}

fn fast_heap_of(block: *mut u8) -> Option<&'static Heap> {
    FAST.get().filter(|fast| fast.area.contains(&block.addr())).map(|fast| &fast.heap)
}

/// From now on, trades memory for speed, unless the address space is too limited for that.
pub fn prefer_speed() {
    let limits = [Resource::As, Resource::Data].map(|it| getrlimit(it).current);
    if limits.into_iter().flatten().any(|limit| limit < 16 * FAST_BYTES as u64) {
        return;
    }
    let options = ReserveOptions { exclusive: true, commit: true, allow_large_pages: false };
    let Some(arena) = Arena::reserve_from_os(FAST_BYTES, options) else { return };
    let Some(heap) = Heap::try_new_in_arena(arena) else { return };
    let (start, size) = (arena.area().addr().get(), arena.area().len());
    let (rest, rest_size) = (start + BYTES_IN_SMALL_PAGES, size - BYTES_IN_SMALL_PAGES);
    // SAFETY: this advice changes no contents.
    unsafe { libc::madvise(rest as *mut _, rest_size, libc::MADV_HUGEPAGE) };
    let _ = FAST.set(Fast { heap, area: start..start + size, is_full: false.into() });
}

pub fn prefers_speed() -> bool {
    FAST.get().is_some()
}

/// Makes glibc give back what is freed, as musl does by itself. Loading the probes takes tens of
/// megabytes for a moment, on a new thread each time, and glibc would keep that much in each arena.
pub fn keep_small() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this is called while there is only one thread, and takes no pointer.
    unsafe {
        // A fixed threshold also stops it from raising its trim threshold.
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

#[test]
fn blocks_keep_their_contents_from_before_the_fast_heap_until_after_it_is_full() {
    let layout = |size| Layout::from_size_align(size, 8).unwrap();
    // SAFETY: each block is used within its size, and handed back once, with its layout.
    unsafe {
        let early = Allocator.alloc(layout(8));
        early.write(1);
        prefer_speed();
        let fast = Allocator.alloc_zeroed(layout(8));
        assert!(fast_heap_of(early).is_none() && fast_heap_of(fast).is_some() && *fast == 0);
        fast.write(2);
        let [early, fast] = [early, fast].map(|it| Allocator.realloc(it, layout(8), 4096));
        assert!(fast_heap_of(fast).is_some());
        let huge = Allocator.realloc(fast, layout(4096), FAST_BYTES);
        assert!(fast_heap_of(huge).is_none());
        assert_eq!((*early, *huge), (1, 2));
        Allocator.dealloc(early, layout(4096));
        Allocator.dealloc(huge, layout(FAST_BYTES));
    }
}
