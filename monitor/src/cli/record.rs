//! `monitor record`

use super::flags::{Analysis, Probing};
use super::launch::Launch;
use super::output::{Capturing, Printing};
use super::{Outcome, progress, say};
use crate::collect::detail::Detail;
use crate::probes::INTERACTIVE;
use crate::render::convert::ToText;
use crate::render::{finding_text, profiles, words};
use crate::report_file::Output;
use crate::session::Session;
use crate::units;
use anyhow::Result;
use monitor_core::capture::Command;
use monitor_core::ledger::Change;
use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_millis(100);
/// Where stderr is no terminal, progress is a new line this often.
const LOG_PERIOD: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Arguments {
    /// A process to watch, with its future children; may be repeated
    #[arg(
        long,
        short,
        value_delimiter = ',',
        required_unless_present = "command",
        conflicts_with = "command"
    )]
    pid: Vec<u32>,
    /// Stop after this long, rather than at Ctrl-C or the target's exit
    #[arg(long, value_parser = units::duration)]
    duration: Option<Duration>,
    /// Save the report, for `monitor show`
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Save the blame as a pprof profile
    #[arg(long, value_name = "FILE")]
    pprof: Option<PathBuf>,
    /// Save the blame as folded stacks, for a flame graph
    #[arg(long, value_name = "FILE")]
    folded: Option<PathBuf>,
    #[command(flatten)]
    capturing: Capturing,
    #[command(flatten)]
    printing: Printing,
    #[command(flatten)]
    probing: Probing,
    #[command(flatten)]
    analysis: Analysis,
    /// A command to start and watch
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn run(arguments: Arguments) -> Outcome {
    arguments.printing.check()?;
    let open = |path: &Option<PathBuf>| path.as_deref().map(Output::open).transpose();
    let files = [open(&arguments.output)?, open(&arguments.pprof)?, open(&arguments.folded)?];
    let launch = (!arguments.command.is_empty())
        .then(|| Launch::prepare(&arguments.command, arguments.printing.json));
    let mut launch = launch.transpose()?;
    let pids = launch.as_ref().map_or(arguments.pid, |launch| vec![launch.child.id()]);
    let stop = super::stop_flag()?;
    let mut session = arguments.probing.watch(&pids, arguments.analysis, INTERACTIVE)?;
    arguments.capturing.start(&mut session, Command::Record, &arguments.printing)?;
    // Before the command runs, so that the report names it however soon it exits.
    let first_changes = session.step(Detail::Locks)?;
    say(format!("watching pid {}; Ctrl-C ends the recording", words::list(&pids, 4)));
    // A command that we start has the terminal to itself.
    launch.iter().for_each(|_| progress::end());
    launch.as_mut().map(Launch::release).transpose()?;

    let started = Instant::now();
    let mut progress = Progress {
        on_terminal: std::io::stderr().is_terminal() && launch.is_none(),
        logged: started,
    };
    progress.show(&session, &first_changes, Duration::ZERO);
    let remaining =
        || arguments.duration.map_or(PAUSE, |limit| limit.saturating_sub(started.elapsed()));
    // A short command is best caught early, while its memory map can still be read.
    let mut pause = PAUSE / 32;
    while !stop.load(Ordering::Relaxed) && !session.is_over() && !remaining().is_zero() {
        std::thread::sleep(pause.min(remaining()));
        pause = PAUSE.min(pause * 2);
        let changes = session.step(Detail::Locks)?;
        progress.show(&session, &changes, started.elapsed());
    }
    session.step(Detail::AllThreads)?;

    let report = arguments.printing.prepare(session.engine.recording().to_text())?;
    let capture = session.capture.take();
    if progress.on_terminal {
        progress::set("removing the probes");
    }
    let ranking = report.contention.clone().unwrap_or_default();
    drop(session);
    if let Some(launch) = &mut launch {
        tell_fate(launch)?;
    }
    arguments.printing.print(&report)?;
    arguments.printing.save_page(&[(&report).into()])?;
    let [output, pprof, folded] = files;
    output.map(|file| file.write(&serde_json::to_vec(&report)?)).transpose()?;
    pprof.map(|file| file.write(&profiles::pprof(&ranking)?)).transpose()?;
    folded.map(|file| file.write(&profiles::folded(&ranking))).transpose()?;
    Capturing::finish(capture)?;
    super::outcome([&report])
}

fn tell_fate(launch: &mut Launch) -> Result<()> {
    match launch.child.try_wait()? {
        Some(status) if status.success() => {}
        Some(status) => say(format!("the command ended with {status}")),
        None => say(format!("the command is still running, as pid {}", launch.child.id())),
    }
    Ok(())
}

struct Progress {
    /// One line is rewritten in place.
    on_terminal: bool,
    logged: Instant,
}

impl Progress {
    fn show(&mut self, session: &Session, changes: &[Change], elapsed: Duration) {
        for change in changes {
            if let Change::Opened(finding) = change {
                say(finding_text::headline(&finding.to_text()));
            }
        }
        let waits: u64 =
            session.engine.contention().locks.values().map(|lock| lock.waits.count()).sum();
        let line = format!(
            "{}, {}, {} open",
            words::count(session.engine.snapshot().seen.threads.len(), "thread"),
            words::count(waits as usize, "contended wait"),
            words::count(session.engine.ledger().open().len(), "finding"),
        );
        if self.on_terminal {
            progress::set(line);
        } else if self.logged.elapsed() >= LOG_PERIOD {
            self.logged = Instant::now();
            say(format!("{}: {line}", words::duration(elapsed)));
        }
    }
}
