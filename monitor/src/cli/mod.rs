//! The command line: one file for each command, wiring only.

mod core_files;
mod daemon;
mod daemon_flags;
mod doctor;
mod examples;
mod flags;
mod generate;
mod incidents;
mod inspect;
mod job;
mod launch;
mod output;
mod progress;
mod record;
mod replay;
mod show;
mod top;

use crate::probes::keeper;
use crate::render::escape::printable;
use crate::render::types::Report;
use anyhow::{Result, bail};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// Who holds the lock, since when, taken where, doing what, and who waits.
///
/// The watched process is never stopped. inspect, record, job, show and replay exit with 0 if
/// there is no finding, 1 if there is one, and 2 on trouble.
#[derive(Parser)]
#[command(name = "monitor", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The least severe messages to log on stderr
    #[arg(long = "log.level", global = true, default_value = "info", value_name = "LEVEL")]
    log_level: tracing::Level,
    /// How to write them
    #[arg(long = "log.format", global = true, default_value = "text", value_name = "FORMAT")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    #[value(alias = "logfmt")]
    Text,
    Json,
}

#[derive(Subcommand)]
enum Command {
    /// Explain a process as it is now, even one that hung last night, or from its core file
    Inspect(inspect::Arguments),
    /// Watch for a while, then report findings and who causes contention
    Record(record::Arguments),
    /// Show locks, holders and waiters live
    Top(top::Arguments),
    /// Keep watching the scheduler, with metrics, alerts and incidents
    Daemon(daemon::Arguments),
    /// Give one verdict on a batch job or MPI run, from all its nodes
    Job(job::Arguments),
    /// List or show what the daemon has saved
    Incidents(incidents::Arguments),
    /// Print saved reports, merging those of one MPI job
    Show(show::Arguments),
    /// Diagnose again from a capture, on any machine and without root
    Replay(replay::Arguments),
    /// Try what works on this machine, and say how to get what does not
    Doctor(doctor::Arguments),
    #[command(hide = true)]
    SymbolHelper {
        /// The command that it serves answers once
        #[arg(long)]
        brief: bool,
    },
    #[command(hide = true)]
    ProbeKeeper,
    /// Write the manual pages and the shell completions
    #[command(hide = true)]
    Generate(generate::Arguments),
}

impl Command {
    fn answers_once(&self) -> bool {
        matches!(
            self,
            Self::Inspect(_) | Self::Show(_) | Self::Replay(_) | Self::SymbolHelper { brief: true }
        )
    }
    /// What a terminal shows if the command takes long.
    fn status(&self) -> Option<&'static str> {
        match self {
            Self::Inspect(_) | Self::Record(_) => Some("reading threads and symbols"),
            Self::Job(_) => Some("asking the scheduler"),
            Self::Incidents(_) | Self::Show(_) | Self::Replay(_) => Some("reading"),
            Self::Doctor(_) => Some("trying each feature"),
            Self::Top(_)
            | Self::Daemon(_)
            | Self::SymbolHelper { .. }
            | Self::ProbeKeeper
            | Self::Generate(_) => None,
        }
    }
}

/// Whether anything was found.
type Outcome = Result<bool>;

pub fn main() -> ExitCode {
    let parsed = Cli::from_arg_matches(&definition().get_matches());
    let Cli { command, log_level, log_format } = parsed.unwrap_or_else(|error| error.exit());
    if command.answers_once() {
        crate::heap::prefer_speed();
    }
    if !matches!(command, Command::SymbolHelper { .. } | Command::Top(_)) {
        let logs = tracing_subscriber::fmt().with_max_level(log_level).with_writer(std::io::stderr);
        // Reporting a failed write would panic, as when stderr is on a full disk.
        let logs = logs.with_ansi(false).with_target(false).log_internal_errors(false);
        match log_format {
            LogFormat::Text => logs.init(),
            LogFormat::Json => logs.json().flatten_event(true).init(),
        }
    }
    command.status().into_iter().for_each(progress::set);
    let outcome = match command {
        Command::Inspect(arguments) => inspect::run(arguments),
        Command::Record(arguments) => record::run(arguments),
        Command::Top(arguments) => top::run(arguments),
        Command::Daemon(arguments) => daemon::run(arguments),
        Command::Job(arguments) => job::run(arguments),
        Command::Incidents(arguments) => incidents::run(arguments),
        Command::Show(arguments) => show::run(arguments),
        Command::Replay(arguments) => replay::run(arguments),
        Command::Doctor(arguments) => doctor::run(arguments),
        Command::SymbolHelper { .. } => crate::symbols::serve().map(|()| false),
        Command::ProbeKeeper => keeper::serve().map(|()| false),
        Command::Generate(arguments) => generate::run(arguments),
    };
    keeper::finish();
    progress::end();
    match outcome {
        Ok(found) => ExitCode::from(u8::from(found)),
        Err(error) => {
            say(format!("monitor: {error:#}"));
            ExitCode::from(2)
        }
    }
}

/// The one source of the parser, `--help`, the manual pages and the completions.
fn definition() -> clap::Command {
    let with_examples = |command: clap::Command| {
        let text = examples::text(command.get_name());
        if command.is_hide_set() { command } else { command.after_help(text) }
    };
    with_examples(Cli::command()).max_term_width(100).mut_subcommands(with_examples)
}

/// Progress goes to stderr, and is not worth failing over.
fn say(line: impl AsRef<str>) {
    let _ = progress::hidden(|| writeln!(std::io::stderr(), "{}", printable(line.as_ref())));
}

/// Set once the user or the system asks us to stop.
fn stop_flag() -> Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        signal_hook::flag::register(signal, flag.clone())?;
    }
    Ok(flag)
}

/// Each mapped file and each uprobe takes descriptors.
fn raise_descriptor_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // With the usual limit, only a very large target runs out, and its report says so.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// The lack of a finding is no success if something could not be seen.
fn outcome<'a>(reports: impl IntoIterator<Item = &'a Report>) -> Outcome {
    use monitor_core::report::Outcome::*;
    match reports.into_iter().map(Report::outcome).min() {
        Some(Found) => Ok(true),
        Some(Unreadable(pid)) => bail!(
            "reading the memory of pid {pid} blocks, so there is no verdict; check its file \
             systems, and try again"
        ),
        Some(RanksUnknown) => bail!(
            "cannot tell whether MPI calls complete; that needs BPF and root, or else \
             `monitor daemon --allow-users` on each node"
        ),
        Some(NoFinding) | None => Ok(false),
    }
}
