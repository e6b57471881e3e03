//! `monitor record`

use super::flags::{self, Analysis, BY_HAND, Printing, Probing};
use super::launch::Launch;
use super::{Outcome, say};
use crate::observe::Detail;
use crate::report::files::Output;
use crate::report::{contention, finding_text, profiles};
use crate::rules::ledger::Change;
use crate::rules::words;
use crate::watch::Watch;
use anyhow::Result;
use std::ffi::OsString;
use std::io::{IsTerminal, Write};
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
    #[arg(long, value_parser = flags::duration)]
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
    let open = |path: &Option<PathBuf>| path.as_deref().map(Output::open).transpose();
    let files = [open(&arguments.output)?, open(&arguments.pprof)?, open(&arguments.folded)?];
    let launch = (!arguments.command.is_empty())
        .then(|| Launch::prepare(&arguments.command, arguments.printing.json));
    let mut launch = launch.transpose()?;
    let pids = launch.as_ref().map_or(arguments.pid, |launch| vec![launch.child.id()]);
    let stop = super::stop_flag()?;
    let mut watch = arguments.probing.watch(&pids, arguments.analysis, BY_HAND)?;
    let mut processes: Vec<_> = watch.observer.watched().cloned().collect();
    say(format!("watching pid {}; Ctrl-C ends the recording", words::list(&pids, 4)));
    launch.as_mut().map(Launch::release).transpose()?;

    let started = Instant::now();
    let mut progress = Progress {
        on_terminal: std::io::stderr().is_terminal() && launch.is_none(),
        logged: started,
    };
    let remaining =
        || arguments.duration.map_or(PAUSE, |limit| limit.saturating_sub(started.elapsed()));
    // A short command is best caught early, while its memory map can still be read.
    let mut pause = PAUSE / 32;
    while !stop.load(Ordering::Relaxed) && !watch.is_over() && !remaining().is_zero() {
        std::thread::sleep(pause.min(remaining()));
        pause = PAUSE.min(pause * 2);
        let changes = watch.step(Detail::Locks)?.changes;
        progress.show(&watch, &changes, started.elapsed());
        for process in &mut processes {
            process.clone_from(
                watch.snapshot.seen.processes.get(&process.pid).unwrap_or(&process.clone()),
            );
        }
    }
    watch.step(Detail::AllThreads)?;
    progress.erase();

    let ranking =
        contention::rank(&watch.contention, started.elapsed(), watch.observer.coverage().cost);
    let mut report = watch.report(watch.ledger.all());
    processes.retain(|process| report.processes.iter().all(|it| it.pid != process.pid));
    report.processes.extend(processes);
    report.contention = Some(ranking.clone());
    drop(watch);
    if let Some(launch) = &mut launch {
        tell_fate(launch)?;
    }
    arguments.printing.print(&report)?;
    let [output, pprof, folded] = files;
    output.map(|file| file.write(&serde_json::to_vec(&report)?)).transpose()?;
    pprof.map(|file| file.write(&profiles::pprof(&ranking)?)).transpose()?;
    folded.map(|file| file.write(&profiles::folded(&ranking))).transpose()?;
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
    fn show(&mut self, watch: &Watch, changes: &[Change], elapsed: Duration) {
        self.erase();
        for change in changes {
            if let Change::Opened(finding) = change {
                say(finding_text::headline(finding));
            }
        }
        let waits: u64 = watch.contention.locks.values().map(|lock| lock.waits.count()).sum();
        let line = format!(
            "{}: {}, {}, {} open",
            words::duration(elapsed),
            words::count(watch.snapshot.seen.threads.len(), "thread"),
            words::count(waits as usize, "contended wait"),
            words::count(watch.ledger.open().len(), "finding"),
        );
        if self.on_terminal {
            let _ = write!(std::io::stderr(), "{line}");
        } else if self.logged.elapsed() >= LOG_PERIOD {
            self.logged = Instant::now();
            say(line);
        }
    }

    fn erase(&self) {
        if self.on_terminal {
            let _ = write!(std::io::stderr(), "\r\x1b[K");
        }
    }
}
