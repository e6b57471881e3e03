//! What successive observations prove together.

pub mod contention;
pub mod ending;
pub mod lock;
pub mod notes;
pub mod orders;
pub mod overload;
pub mod snapshot;
pub mod timeline;
