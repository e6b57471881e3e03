//! `monitor inspect`

use super::daemon_flags::DaemonFlags;
use super::flags::Analysis;
use super::output::{Capturing, Printing, print};
use super::{Outcome, core_files, progress, say};
use crate::collect::detail::Detail;
use crate::host::core_file::Files;
use crate::probes::{self, INTERACTIVE, Level};
use crate::process::{clock, table};
use crate::render::convert::ToText;
use crate::render::types::Report;
use crate::render::{text, words};
use crate::session::Session;
use anyhow::{Result, ensure};
use monitor_core::capture::Command;
use monitor_core::engine::Pending;
use monitor_core::observation::thread::State;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// The pause between two looks starts at the first and doubles up to the second.
const PAUSES: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(80));
/// A longer inspection says why it takes its time.
const QUICK: Duration = Duration::from_secs(1);
const JOB_PAUSE: Duration = Duration::from_millis(25);
/// For sampling a job's ranks and placing their probes, before the stall starts to count.
const PROBE_ALLOWANCE: Duration = Duration::from_secs(15);
/// Up to this many are read sooner from `/proc` than BPF is loaded.
const FEW_THREADS: i64 = 200;

#[derive(clap::Args)]
pub struct Arguments {
    /// A process to explain; may be repeated
    #[arg(long, short, required_unless_present = "core", value_delimiter = ',')]
    pid: Vec<u32>,
    /// Explain core files instead, plain or compressed. This needs no root
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = ["pid", "tree", "bpf", "socket"])]
    core: Vec<PathBuf>,
    #[command(flatten)]
    files: Files,
    /// Also look at their descendants
    #[arg(long)]
    tree: bool,
    /// Read registers with BPF even where /proc gives every stack
    #[arg(long, conflicts_with = "no_bpf")]
    bpf: bool,
    #[command(flatten)]
    capturing: Capturing,
    #[command(flatten)]
    printing: Printing,
    #[command(flatten)]
    analysis: Analysis,
    #[command(flatten)]
    daemon_flags: DaemonFlags,
}

pub fn run(arguments: Arguments) -> Outcome {
    arguments.printing.check()?;
    if !arguments.core.is_empty() {
        let Arguments { core, files, analysis, capturing, printing, .. } = &arguments;
        return core_files::inspect(core, files, analysis, capturing, printing);
    }
    let descendants = if arguments.tree { table::descendants(&arguments.pid) } else { Vec::new() };
    let living = descendants.iter().filter(|pid| table::is_alive(**pid));
    let pids = arguments.pid.iter().chain(living).copied().collect();
    let may_look = rustix::process::geteuid().is_root();
    let is_tuned =
        arguments.bpf || arguments.analysis.is_tuned() || arguments.capturing.capture.is_some();
    if let Some(daemon) = arguments.daemon_flags.begin(pids, true, is_tuned)? {
        let report = daemon.verdict()?.report;
        // The daemon gives an MPI job minutes to move, and root need not wait for that.
        let knows_better = may_look && !report.jobs.is_empty() && report.findings.is_empty();
        if !knows_better {
            return print_with_history(report, &arguments.printing);
        }
    }
    let probes = probes::Options { level: Level::Look, follow_forks: false, ..INTERACTIVE };
    let threads = arguments.pid.iter().chain(&descendants).filter_map(|pid| table::stat(*pid));
    let mut analysis = arguments.analysis;
    // Where BPF cannot be had, the report is to say so.
    analysis.defers_bpf = !arguments.bpf
        && probes::support::is_at_hand()
        && threads.map(|stat| stat.num_threads).sum::<i64>() <= FEW_THREADS;
    let mut session = analysis.watch(&arguments.pid, probes, &[])?;
    descendants.into_iter().for_each(|pid| session.host.add(pid));
    arguments.capturing.start(&mut session, Command::Inspect, &arguments.printing)?;
    let report = examine(&mut session)?;
    let pids = words::list(&arguments.pid, 3);
    ensure!(
        !session.is_over(),
        "pid {pids} exited while it was being inspected; use `monitor record` to watch a process to its end"
    );
    let reports = arguments.printing.publish(vec![report])?;
    Capturing::finish(session.capture.take())?;
    super::outcome(&reports)
}

/// Looks for as long as it takes to decide about what is under way.
pub(super) fn examine(session: &mut Session) -> Result<Report> {
    if session.host.watched().any(|process| process.job.is_some()) {
        session.host.load_probes()?;
    }
    look_twice(session)?;
    if !is_conclusive(session) && session.host.load_probes()? {
        look_twice(session)?;
    }
    let stop = super::stop_flag()?;
    progress::set("watching");
    let waited = await_waits(session, &stop)? | await_jobs(session, &stop)?;
    if waited {
        session.step(Detail::AllThreads)?;
    }
    Ok(session.engine.inspection().to_text())
}

fn look_twice(session: &mut Session) -> Result<()> {
    session.step(Detail::AllThreads)?;
    std::thread::sleep(PAUSES.0);
    session.step(Detail::AllThreads).map(drop)
}

fn pending(session: &Session) -> Option<Pending> {
    session.engine.pending(|_| true)
}

/// Whether the registers that only BPF gives would add nothing.
fn is_conclusive(session: &Session) -> bool {
    let seen = &session.engine.snapshot().seen;
    session.host.has_exact_stacks()
        && seen.threads.values().all(|thread| thread.state != State::Running)
        && seen.locks.values().all(|lock| lock.unknown_holders == 0)
        && pending(session) != Some(Pending::Wait)
}

/// Returns whether there was anything to wait for.
fn await_waits(session: &mut Session, stop: &AtomicBool) -> Result<bool> {
    let (began, thresholds) = (clock::now(), session.engine.settings().thresholds);
    let (mut pause, mut waited, mut explained) = (PAUSES.0, false, false);
    while !stop.load(Ordering::Relaxed) {
        let (why, limit, change) = match pending(session) {
            Some(Pending::Wait) => {
                ("threads are waiting for a lock", thresholds.time_to_decide(), "it moves")
            }
            Some(Pending::UndatedSleep) => (
                "cannot tell how long some threads have slept",
                thresholds.time_to_date(),
                "they wake",
            ),
            Some(Pending::Job) | None => break,
        };
        if clock::now() - began > QUICK && !std::mem::replace(&mut explained, true) {
            say(format!(
                "{why}; watching for up to {} to see if {change} (Ctrl-C reports now)",
                words::duration(limit)
            ));
        }
        pause = PAUSES.1.min(pause * 2);
        std::thread::sleep(pause);
        session.step(Detail::Locks)?;
        waited = true;
    }
    Ok(waited)
}

/// Returns whether there was anything to wait for.
fn await_jobs(session: &mut Session, stop: &AtomicBool) -> Result<bool> {
    let (began, stall) = (clock::now(), session.engine.settings().thresholds.stall);
    let (waits, mut explained) = (pending(session).is_some(), false);
    while pending(session).is_some()
        && clock::now() - began < stall + PROBE_ALLOWANCE
        && !stop.load(Ordering::Relaxed)
    {
        if clock::now() - began > 2 * QUICK && !std::mem::replace(&mut explained, true) {
            say(format!("watching for about {} to see if the job moves", words::duration(stall)));
        }
        std::thread::sleep(JOB_PAUSE);
        session.step(Detail::Locks)?;
    }
    Ok(waits)
}

/// In words, the ranking follows the threads rather than taking their place.
fn print_with_history(report: Report, printing: &Printing) -> Outcome {
    let mut report = printing.prepare(report)?;
    printing.save_page(&[(&report).into()])?;
    let ranking = report.contention.take_if(|_| !printing.json);
    printing.print(&report)?;
    print(&ranking.as_ref().map(text::render_ranking).unwrap_or_default())?;
    super::outcome([&report])
}
