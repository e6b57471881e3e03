//! lockmon: who holds a lock, since when, taken where, doing what, and who waits.
//!
//! `docs/architecture.md` maps the modules and states what each must not know. The crate is internal.

pub mod anonymize;
pub mod cli;
pub mod cluster;
pub mod collect;
pub mod daemon;
pub mod doctor;
pub mod error;
pub mod features;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
pub mod heap;
pub mod host;
pub mod probes;
pub mod process;
pub mod render;
pub mod report_file;
pub mod session;
pub mod symbols;
mod toml_errors;
pub mod top;
mod units;
mod wire;
pub mod workloads;
