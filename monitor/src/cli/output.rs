//! The flags that say where a report goes, and in what form.

use super::progress;
use crate::anonymize::Anonymizer;
use crate::host::capture::Writer;
use crate::render::escape::json_line;
use crate::render::html::{self, Part};
use crate::render::text;
use crate::render::types::Report;
use crate::report_file::Output;
use crate::session::Session;
use anyhow::{Context, Result};
use clap::Args;
use itertools::Itertools;
use monitor_core::capture::Command;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

#[derive(Args)]
pub struct Printing {
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
    /// List every thread with its whole stack
    #[arg(long)]
    pub threads: bool,
    /// Also save the report as one web page that works offline
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Replace the names of users, hosts and jobs, arguments, addresses and private paths in all output
    #[arg(long)]
    anonymize: bool,
    #[arg(skip)]
    anonymizer: Anonymizer,
}

#[derive(Args)]
pub struct Capturing {
    /// Also save every observation, so that `monitor replay` gives the same report anywhere
    #[arg(long, value_name = "FILE")]
    pub capture: Option<PathBuf>,
}

impl Printing {
    /// For a command that takes long, so that a bad path does not waste it.
    pub fn check(&self) -> Result<()> {
        self.html.as_deref().map_or(Ok(()), Output::check)
    }

    /// Everything that is printed or saved passes through this once.
    pub fn prepare<T: Serialize + DeserializeOwned>(&self, value: T) -> Result<T> {
        if self.anonymize { self.anonymizer.apply(&value) } else { Ok(value) }
    }

    /// Returns the reports as they were printed.
    pub fn publish(&self, reports: Vec<Report>) -> Result<Vec<Report>> {
        let reports = self.prepare(reports)?;
        for (index, report) in reports.iter().enumerate() {
            print(if index == 0 || self.json { "" } else { "\n" })?;
            self.print(report)?;
        }
        self.save_page(&reports.iter().map(Part::from).collect_vec())?;
        Ok(reports)
    }

    pub fn print(&self, report: &Report) -> Result<()> {
        let text = if self.json { json_line(report)? } else { text::render(report, self.threads) };
        print(&text)
    }

    pub fn save_page(&self, parts: &[Part]) -> Result<()> {
        let save = |path| Output::open(path)?.write(html::page(parts).as_bytes());
        self.html.as_deref().map_or(Ok(()), save)
    }
}

impl Capturing {
    pub fn start<H>(
        &self,
        session: &mut Session<H>,
        command: Command,
        printing: &Printing,
    ) -> Result<()> {
        let anonymizer = printing.anonymize.then(|| printing.anonymizer.clone());
        let create = |path| Writer::create(path, command, session.engine.settings(), anonymizer);
        session.capture = self.capture.as_deref().map(create).transpose()?;
        Ok(())
    }

    pub fn finish(capture: Option<Writer>) -> Result<()> {
        if capture.map(Writer::finish).transpose()? == Some(true) {
            super::say("the capture reached its size limit, so it ends before the report does");
        }
        Ok(())
    }
}

pub fn print(text: &str) -> Result<()> {
    progress::end();
    match std::io::stdout().write_all(text.as_bytes()) {
        // The reader has had enough, as `head` does.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot print the report"),
    }
}
