//! `monitor top`

use super::Outcome;
use super::daemon_flags::DaemonFlags;
use super::flags::{Analysis, Probing};
use crate::daemon::incidents::DEFAULT_FOLDER;
use crate::probes::{self, INTERACTIVE, Level};
use crate::process::table;
use crate::render::words;
use crate::session::Session;
use crate::top::source::{Depth, Remote, process_scan, saved};
use crate::top::subject::Subject;
use crate::top::{self, Start, Theme, View, source};
use crate::units;
use anyhow::{Result, bail, ensure};
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Arguments {
    /// A job's ID, a process's name, a saved report or incident, an incident's ID, or `last`.
    /// Without it or --pid, the daemons and jobs on this node are listed
    #[arg(conflicts_with = "pid")]
    what: Option<String>,
    /// A process to watch, with its future children; may be repeated
    #[arg(long, short, value_delimiter = ',')]
    pid: Vec<u32>,
    /// Also watch the descendants that they have already
    #[arg(long)]
    tree: bool,
    /// The view to start with [default: the one with most to see]
    #[arg(long)]
    view: Option<View>,
    /// The time between two pictures
    #[arg(long, short, default_value = "1s", value_name = "DURATION", value_parser = delay)]
    delay: Duration,
    /// Print plain frames, as is done anyway into a pipe
    #[arg(long, short)]
    batch: bool,
    /// Stop after this many frames; implies --batch
    #[arg(long, short = 'n', value_name = "COUNT", value_parser = clap::value_parser!(u64).range(1..))]
    iterations: Option<u64>,
    /// Draw with ASCII only, as is done anyway outside a UTF-8 locale
    #[arg(long)]
    ascii: bool,
    /// Where the daemon keeps incidents, or a copy of that folder
    #[arg(long, default_value = DEFAULT_FOLDER, value_name = "FOLDER")]
    state_dir: PathBuf,
    #[command(flatten)]
    access: Access,
}

#[derive(clap::Args)]
struct Access {
    #[command(flatten)]
    probing: Probing,
    #[command(flatten)]
    analysis: Analysis,
    #[command(flatten)]
    daemon_flags: DaemonFlags,
}

pub fn run(arguments: Arguments) -> Outcome {
    let Arguments { tree, view, delay, iterations, .. } = arguments;
    let start = match &arguments.what {
        Some(what) => find(what, tree, &arguments.state_dir)?,
        None if arguments.pid.is_empty() => Start::Live(Subject::Node),
        None => Start::Live(Subject::Processes { pids: arguments.pid, tree }),
    };
    arguments.access.analysis.check_profiles()?;
    let stop = super::stop_flag()?;
    signal_hook::flag::register(libc::SIGQUIT, stop.clone())?;
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    let is_batch =
        arguments.batch || iterations.is_some() || is_dumb || !std::io::stdout().is_terminal();
    let run = if is_batch { top::batch::run } else { top::interactive::run };
    let theme = Theme::from_environment(arguments.ascii);
    let options = top::Options { view, delay, iterations, theme };
    run(start, Arc::new(arguments.access), options, &stop).map(|()| false)
}

/// What runs goes before a file of the same name, which is often its executable.
fn find(what: &str, tree: bool, state_dir: &Path) -> Result<Start> {
    let load = |path: &Path| Ok(Start::Saved(saved::load(path)?.into()));
    if what.contains('/') || what.ends_with(".json") {
        return load(what.as_ref());
    }
    match &process_scan::jobs_called(what)[..] {
        [] => {}
        [job] => return Ok(Start::Live(Subject::Job(job.clone()))),
        jobs => bail!(
            "users {} all have processes that claim to be job {what}; choose from `monitor top`",
            words::list(jobs.iter().map(|job| job.uid), 3)
        ),
    }
    let mut pids = process_scan::processes_called(what);
    if pids.is_empty() {
        pids.extend(what.parse().ok().filter(|pid| table::is_alive(*pid)));
    }
    if !pids.is_empty() {
        return Ok(Start::Live(Subject::Processes { pids, tree }));
    }
    if Path::new(what).is_file() {
        return load(what.as_ref());
    }
    match super::incidents::find(what, state_dir) {
        Ok(path) => load(&path),
        Err(error) if what == "last" => Err(error),
        Err(_) => bail!(
            "`{what}` is no job or process on this node, no file, and no incident in {}; \
             `monitor top` lists what is here, and `monitor job ID` asks a job's own nodes",
            state_dir.display()
        ),
    }
}

fn delay(text: &str) -> Result<Duration> {
    let delay = units::duration(text)?;
    ensure!(delay >= Duration::from_millis(100), "it must be at least 100ms");
    Ok(delay)
}

impl source::Access for Access {
    fn watch(&self, pids: &[u32], depth: Depth) -> Result<(Session, Level)> {
        let asked = self.probing.overrides(&self.analysis).probes.unwrap_or(INTERACTIVE.level);
        let level = match depth {
            Depth::Overview => Level::Look,
            Depth::AsAsked => asked,
            Depth::Deep => Level::Deep,
            Depth::Shallow => asked.min(Level::Locks),
        };
        ensure!(level == Level::Look || !self.analysis.no_bpf, "it needs BPF; drop --no-bpf");
        let defaults = probes::Options { follow_forks: depth != Depth::Overview, ..INTERACTIVE };
        Ok((self.probing.at(level).watch(pids, self.analysis.clone(), defaults)?, level))
    }

    fn daemon(&self, pids: &[u32], notes: &mut Vec<String>) -> Result<Option<Remote>> {
        let is_tuned = self.probing.is_tuned(&self.analysis);
        let note = |reason| notes.push(format!("This is {reason}."));
        let daemon = self.daemon_flags.clone().begin_telling(pids.into(), true, is_tuned, note)?;
        Ok(daemon.map(|it| Remote::new(it.socket, it.request, it.answer)))
    }
}
