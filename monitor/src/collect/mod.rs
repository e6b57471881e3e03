//! Turns what the probes, `/proc` and memory give into an observation, one file a subject.
//!
//! It states facts and draws no conclusion. `steps` has the order of a look.

mod activity;
mod awaited_lock;
mod candidates;
pub mod core_file;
pub mod cpu_use;
mod crashes;
mod daemon_work;
mod descriptor_waits;
pub mod detail;
mod endings;
mod endpoints;
pub mod events;
mod file_locks;
mod futex_waits;
mod interpreter;
mod labels;
mod long_waits;
pub mod look;
mod membership;
mod mount_waits;
mod owners;
mod parties;
mod peers;
mod probing;
mod program;
mod python;
mod python_state;
mod rank_probes;
mod rank_samples;
pub mod ranks;
mod resources;
mod screening;
mod services;
mod sleeps;
mod stacks;
pub mod steps;
pub mod target;
mod thread_state;
mod threads;
pub mod tools;
mod traced;
pub mod uprobes;
mod waits;
