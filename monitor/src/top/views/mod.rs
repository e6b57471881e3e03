//! One file for each view: a picture goes in, a table comes out.

pub mod blame;
pub mod findings;
pub mod locks;
mod node;
pub mod ranks;
mod threads;
mod waits;

use super::picture::Picture;
use super::sheet::Sheet;
use crate::render::stack_text;
use crate::top::link::RankBy;
use monitor_core::observation::stack::Stack;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum View {
    Locks,
    Threads,
    Blame,
    Waits,
    Ranks,
    Findings,
    #[value(skip)]
    Node,
}

impl View {
    pub const TABS: [View; 6] =
        [View::Locks, View::Threads, View::Blame, View::Waits, View::Ranks, View::Findings];

    /// The most relevant view for this picture.
    pub fn fitting(picture: &Picture) -> View {
        match picture.report.findings.first() {
            _ if !ranks::jobs(picture).is_empty() => View::Ranks,
            Some(worst) if worst.locks.is_empty() => View::Findings,
            _ => View::Locks,
        }
    }

    pub fn sheet(self, picture: &Picture, basis: RankBy) -> Sheet {
        match self {
            View::Locks => locks::sheet(picture),
            View::Threads => threads::sheet(picture),
            View::Blame => blame::sheet(picture, basis),
            View::Waits => waits::sheet(picture),
            View::Ranks => ranks::sheet(picture),
            View::Findings => findings::sheet(picture),
            View::Node => node::sheet(picture),
        }
    }
}

/// The program's own innermost frames, on one line.
pub fn place(stack: Option<&Stack>) -> String {
    stack.map(|stack| stack_text::line(stack, 4)).unwrap_or_default()
}
