//! What is known about the watched processes. Pure: observations go in, a snapshot comes out.

pub mod contention;
pub mod cpus;
pub mod crash;
pub mod daemon;
pub mod distribution;
pub mod history;
pub mod job;
pub mod libc;
pub mod lock;
pub mod names;
pub mod observation;
pub mod orders;
#[cfg(test)]
pub mod scene;
pub mod snapshot;
pub mod stack;
pub mod thread;

/// A moment on the monotonic clock.
pub type Time = std::time::Duration;
