//! The Unix socket, through which details go to those who may see them.
//!
//! A connection carries one request and one reply, each a line of JSON.

pub(super) mod answer;
pub mod client;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzz;
pub(super) mod guests;
mod jobs;
mod limits;
pub(super) mod privacy;
pub mod protocol;
pub(super) mod server;

pub const DEFAULT_PATH: &str = "/run/lockmon/socket";
