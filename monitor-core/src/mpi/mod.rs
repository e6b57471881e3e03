//! Batch jobs and MPI ranks: who they are, and whether they make progress.

pub mod calls;
pub mod causes;
pub mod groups;
pub mod identity;
mod mismatches;
pub mod progress;
pub mod runs;
pub mod signatures;
pub mod standard;
pub mod torch;
pub mod waits;
