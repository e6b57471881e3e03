//! The kernel programs, one file for each family of hooks. They only ever read the target.

#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "the BPF target has no other way to add atomically")]

mod access;
mod cookies;
mod crashes;
mod file_locks;
mod futex_hooks;
mod holds;
mod lifecycle;
mod look;
mod maps;
mod orders;
mod progress;
mod sampling;
mod saved;
mod sched_hooks;
mod task;
mod uprobes;
mod waits;
mod window;

/// The kernel allows only GPL-compatible programs to call its tracing helpers.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}
