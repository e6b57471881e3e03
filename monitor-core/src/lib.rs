//! lockmon's core: observations go in, and findings and reports come out.
//!
//! It does no I/O, reads no clock and holds no English, so the same observations give the same
//! findings on any machine. `docs/architecture.md` has the code map. The crate is internal.

#![forbid(unsafe_code)]

pub mod capture;
pub mod engine;
pub mod form;
mod graph;
pub mod history;
pub mod job_record;
pub mod ledger;
pub mod merge;
pub mod mpi;
pub mod observation;
pub mod outlook;
pub mod plan;
pub mod primitives;
pub mod redact;
pub mod report;
pub mod rules;
pub mod scene;
pub mod thresholds;

/// A moment on the monotonic clock of the machine that was observed.
pub type Time = std::time::Duration;
