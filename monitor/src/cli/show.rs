//! `monitor show`

use super::Outcome;
use super::flags::Printing;
use crate::jobs::merge;
use crate::report::files;
use anyhow::Result;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// Reports saved by `record --output` or `--json`
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    printing: Printing,
}

pub fn run(arguments: Arguments) -> Outcome {
    let mut reports =
        arguments.files.iter().map(|file| files::load(file)).collect::<Result<Vec<_>>>()?;
    if merge::belong_together(&reports) {
        reports = vec![merge::merge(reports, Vec::new())];
    }
    for report in &reports {
        arguments.printing.print(report)?;
    }
    super::outcome(&reports)
}
