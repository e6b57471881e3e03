//! What the daemons have saved about a job.

use crate::cli::output::{self, Printing};
use crate::cli::{Outcome, say};
use crate::cluster::gather::is_root;
use crate::daemon::incidents::{self, SavedVerdict, shared_folder, store, text};
use crate::daemon::socket::protocol::Request;
use crate::daemon::socket::{DEFAULT_PATH, client};
use crate::render::escape::json_line;
use crate::render::html::Part;
use anyhow::{Context, Error, bail};
use itertools::Itertools;
use monitor_core::job_record::{Ending, Occasion};
use std::path::{Path, PathBuf};

/// The latest are printed.
const MAX_SHOWN: usize = 8;

#[derive(clap::Args)]
pub struct Folders {
    /// Where this machine has the daemons' verdict_dir
    #[arg(long, default_value = shared_folder::DEFAULT_FOLDER, value_name = "FOLDER")]
    verdict_dir: PathBuf,
    /// Where this machine's daemon keeps incidents. Root reads them there if it does not answer
    #[arg(long, default_value = incidents::DEFAULT_FOLDER, value_name = "FOLDER")]
    state_dir: PathBuf,
}

pub struct Places<'a> {
    pub socket: Option<&'a Path>,
    pub folders: &'a Folders,
}

impl Places<'_> {
    pub fn show(&self, id: &str, printing: &Printing) -> Outcome {
        let job = id.parse().ok().with_context(|| {
            format!("verdicts are saved under a Slurm job's plain number, which `{id}` is not; `sacct -o JobIDRaw` gives it")
        })?;
        let verdicts = self.find(job);
        if verdicts.is_empty() {
            bail!(
                "this machine has no saved verdict on job {id} that you may read; ask on the node \
                 that the job's output names, or give --verdict-dir"
            );
        }
        print(&verdicts, printing)
    }

    /// For a job that cannot be looked at. With nothing saved, `error` stands.
    pub fn show_instead(&self, id: &str, error: Error, printing: &Printing) -> Outcome {
        let verdicts = id.parse().map(|job| self.find(job)).unwrap_or_default();
        if verdicts.is_empty() {
            bail!("{error:#}. This machine has no saved verdict on it that you may read");
        }
        say(format!("the scheduler does not show job {id} as running; this was saved earlier"));
        print(&verdicts, printing)
    }

    /// The oldest first.
    fn find(&self, job: u32) -> Vec<SavedVerdict> {
        let socket = self.socket.unwrap_or(DEFAULT_PATH.as_ref());
        let own = client::verdicts(socket, &Request::Saved { job }).unwrap_or_else(|error| {
            if self.socket.is_some() {
                say(format!("monitor: {error}"));
            }
            if is_root() { read(&self.folders.state_dir, job) } else { Vec::new() }
        });
        let copies = read(&shared_folder::of_job(&self.folders.verdict_dir, job), job);
        let all = own.into_iter().chain(copies).unique_by(|it| it.head.id.clone());
        all.sorted_by(|a, b| a.head.opened.cmp(&b.head.opened)).tail(MAX_SHOWN).collect()
    }
}

/// Those that we may not read are another user's.
fn read(folder: &Path, job: u32) -> Vec<SavedVerdict> {
    let paths = store::list(folder).unwrap_or_default().into_iter();
    let paths = paths.filter(|path| store::load_head(path).is_ok_and(|it| it.is_about_job(job)));
    paths.filter_map(|path| SavedVerdict::load(&path).ok()).collect()
}

/// JSON is one report, so it has the latest that shows trouble, or else the latest.
fn print(verdicts: &[SavedVerdict], printing: &Printing) -> Outcome {
    let verdicts = &printing.prepare(verdicts.to_vec())?;
    let parts = verdicts
        .iter()
        .rev()
        .map(|it| Part { heading: text::heading(&it.head), ..Part::from(&it.report) });
    printing.save_page(&parts.collect_vec())?;
    let in_trouble = verdicts.iter().rfind(|it| shows_trouble(it));
    let text = match in_trouble.or(verdicts.last()) {
        Some(verdict) if printing.json => json_line(&verdict.to_incident())?,
        _ => verdicts
            .iter()
            .map(|it| text::of_job(&it.head, &it.report, printing.threads))
            .join("\n"),
    };
    output::print(&text).map(|()| in_trouble.is_some())
}

fn shows_trouble(verdict: &SavedVerdict) -> bool {
    verdict.head.job.as_ref().is_some_and(|job| {
        job.occasion == Occasion::UnkillableStep
            || !verdict.report.findings.is_empty() && job.ending != Some(Ending::Resumed)
    })
}
