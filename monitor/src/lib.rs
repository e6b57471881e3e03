//! lockmon: who holds a lock, since when, taken where, doing what, and who waits.
//!
//! `docs/architecture.md` maps the modules and states what each must not know.

pub mod cli;
pub mod cluster;
pub mod daemon;
pub mod doctor;
pub mod features;
#[cfg(test)]
mod fuzz;
pub mod jobs;
mod mistakes;
pub mod model;
pub mod observe;
pub mod primitives;
pub mod probes;
pub mod process;
pub mod report;
pub mod rules;
pub mod symbols;
pub mod top;
pub mod watch;
pub mod workloads;
