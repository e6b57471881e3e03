//! The harness of the end-to-end tests.
//!
//! A test opens a [`Lab`], starts a [`Subject`] in it, asks the monitor for a [`Report`], and
//! has [`check`] compare that with the [`Truth`] that the subject stated.

mod batch_job;
mod breakpoints;
mod browser;
mod case;
mod component;
mod daemon;
mod glibc;
mod hosts;
mod lab;
mod monitor;
mod mpi;
mod namespace;
mod poll;
mod process;
mod program;
mod prometheus;
pub mod python;
mod report;
mod slurm;
mod subject;
mod terminal;
mod truth;
mod turns;

pub use batch_job::BatchJob;
pub use breakpoints::libc_code;
pub use browser::Browser;
pub use case::Case;
pub use component::{COMPONENTS, Component};
pub use daemon::Daemon;
pub use glibc::GLIBCS;
pub use hosts::Hosts;
pub use lab::Lab;
pub use monitor::{CAPTURE, LONG_HOLD, Recording, outlast_long_hold, watch_past_long_hold};
pub use mpi::{Mpi, MpiJob, STALL};
pub use namespace::{Namespace, USERS, as_user};
pub use poll::wait_for;
pub use process::{Finished, Process};
pub use program::Program;
pub use prometheus::Prometheus;
pub use report::{Finding, Report, Site};
pub use rustix::process::Signal;
pub use slurm::{Release, Setup, Slurm};
pub use subject::Subject;
pub use terminal::Terminal;
pub use truth::{Mode, Truth, check};
pub use xshell::{Cmd, cmd};
