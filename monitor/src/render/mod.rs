//! All the English of a report.
//!
//! `convert` turns a typed report into the `Text` form, which is what JSON holds. The `*_text`
//! modules lay that form out for a terminal, so a saved report prints like a new one.

mod activity;
pub mod convert;
mod core_text;
mod daemon_verdict;
pub mod escape;
pub mod finding_text;
pub mod html;
pub mod job_record;
pub mod job_text;
mod job_verdict;
mod lock_verdict;
pub mod locks;
mod notes;
pub mod profiles;
mod ranking_text;
mod resources;
pub mod stack_text;
pub mod subjects;
pub mod text;
pub mod types;
pub mod verdict;
mod wait_verdict;
pub mod words;
