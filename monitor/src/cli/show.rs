//! `monitor show`

use super::Outcome;
use super::output::Printing;
use crate::render::verdict::wording;
use crate::report_file;
use anyhow::Result;
use monitor_core::merge;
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
        arguments.files.iter().map(|file| report_file::load(file)).collect::<Result<Vec<_>>>()?;
    if merge::belong_together(&reports) {
        reports = vec![merge::merge(reports, Vec::new(), wording)];
    }
    super::outcome(&arguments.printing.publish(reports)?)
}
