//! The live view.
//!
//! A worker in `source` makes pictures. `state` takes those and keys, `views` and `pages` turn a
//! picture into tables and text, and `screen` lays them out. Only `source`, `interactive`,
//! `terminal` and `batch` do I/O.

pub mod batch;
mod header;
pub mod interactive;
mod link;
mod pages;
mod paint;
mod pane;
mod picture;
mod screen;
mod sheet;
pub mod source;
mod state;
pub mod subject;
mod terminal;
#[cfg(test)]
mod tests;
mod text;
mod views;

pub use paint::Theme;
use std::time::Duration;
pub use views::View;

pub enum Start {
    Live(subject::Subject),
    Saved(Box<picture::Picture>),
}

#[derive(Clone, Copy)]
pub struct Options {
    /// None for the one with most to see.
    pub view: Option<View>,
    /// Between two pictures.
    pub delay: Duration,
    /// How many frames a batch prints.
    pub iterations: Option<u64>,
    pub theme: Theme,
}
