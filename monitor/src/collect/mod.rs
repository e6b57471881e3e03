//! Turns what the probes, `/proc` and memory give into an observation, one file a subject.
//!
//! It states facts and draws no conclusion. `steps` has the order of a look.

mod activity;
mod awaited_lock;
mod candidates;
pub mod cpu_use;
mod crashes;
mod daemon_work;
pub mod events;
mod file_locks;
mod labels;
pub mod look;
mod membership;
mod owners;
mod peers;
mod probing;
mod program;
mod rank_probes;
mod rank_samples;
pub mod ranks;
mod screening;
mod services;
mod stacks;
pub mod steps;
pub mod target;
mod thread_state;
mod threads;
pub mod tools;
mod traced;
pub mod uprobes;
mod waits;
