//! Batch jobs and MPI ranks: who they are, and whether they make progress.

pub mod calls;
pub mod groups;
pub mod identity;
pub mod progress;
pub mod runs;
pub mod standard;
