//! The layouts that the kernel programs and user space share.
//!
//! Every type is `repr(C)` and has no padding, which deriving `IntoBytes` checks. Process and
//! thread IDs are as the monitor's PID namespace sees them, and times are `CLOCK_MONOTONIC`
//! nanoseconds.

#![no_std]

/// Declares types whose bytes cross the kernel boundary.
macro_rules! shared {
    ($($item:item)*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, zerocopy::FromBytes, zerocopy::IntoBytes)]
        #[derive(zerocopy::Immutable, zerocopy::KnownLayout)]
        $item
    )*};
}

pub mod cookies;
pub mod events;
pub mod futex;
pub mod glibc;
pub mod holds;
pub mod progress;
pub mod registers;
pub mod settings;
pub mod tasks;
pub mod timing;
pub mod window;
