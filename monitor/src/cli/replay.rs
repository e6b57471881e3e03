//! `monitor replay`

use super::flags::Printing;
use super::{Outcome, say};
use crate::render::convert::ToText;
use crate::session;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// A capture, saved by `inspect --capture` or `record --capture`
    #[arg(value_name = "FILE")]
    file: PathBuf,
    #[command(flatten)]
    printing: Printing,
}

pub fn run(arguments: Arguments) -> Outcome {
    let (report, ended_at_limit) = session::replay(&arguments.file)?;
    if ended_at_limit {
        say("this capture reached its size limit, and lacks what the command saw after that");
    }
    let report = report.to_text();
    arguments.printing.print(&report)?;
    super::outcome([&report])
}
