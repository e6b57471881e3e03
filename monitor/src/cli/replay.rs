//! `monitor replay`

use super::output::{Capturing, Printing};
use super::{Outcome, say};
use crate::render::convert::ToText;
use crate::session::Session;
use anyhow::ensure;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// A capture, saved by `inspect --capture` or `record --capture`
    #[arg(value_name = "FILE")]
    file: PathBuf,
    #[command(flatten)]
    capturing: Capturing,
    #[command(flatten)]
    printing: Printing,
}

pub fn run(Arguments { file, capturing, printing }: Arguments) -> Outcome {
    let is_same = |copy: &PathBuf| {
        copy.canonicalize().is_ok_and(|it| file.canonicalize().is_ok_and(|own| own == it))
    };
    ensure!(
        !capturing.capture.as_ref().is_some_and(is_same),
        "that would overwrite {}; give --capture another path",
        file.display()
    );
    let mut session = Session::replay(&file)?;
    let command = session.host.header.command;
    capturing.start(&mut session, command, &printing)?;
    let report = session.finish()?.to_text();
    if session.host.ended_at_limit {
        say("this capture reached its size limit, and lacks what the command saw after that");
    }
    let reports = printing.publish(vec![report])?;
    Capturing::finish(session.capture.take())?;
    super::outcome(&reports)
}
