//! `monitor inspect`

use super::asking::Asking;
use super::flags::{Analysis, BY_HAND, Printing, print};
use super::{Outcome, say};
use crate::model::thread::State;
use crate::observe::Detail;
use crate::probes::{self, Level};
use crate::process::{clock, table};
use crate::report::{Report, text};
use crate::rules::{self, words};
use crate::watch::Watch;
use anyhow::{Result, ensure};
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
    #[arg(long, short, required = true, value_delimiter = ',')]
    pid: Vec<u32>,
    /// Also look at their descendants
    #[arg(long)]
    tree: bool,
    /// Read registers with BPF even where /proc gives every stack
    #[arg(long, conflicts_with = "no_bpf")]
    bpf: bool,
    #[command(flatten)]
    printing: Printing,
    #[command(flatten)]
    analysis: Analysis,
    #[command(flatten)]
    asking: Asking,
}

pub fn run(arguments: Arguments) -> Outcome {
    let descendants = if arguments.tree { table::descendants(&arguments.pid) } else { Vec::new() };
    let living = descendants.iter().filter(|pid| table::is_alive(**pid));
    let pids = arguments.pid.iter().chain(living).copied().collect();
    let may_look = rustix::process::geteuid().is_root();
    let is_tuned = arguments.bpf || arguments.analysis.is_tuned();
    if let Some(daemon) = arguments.asking.begin(pids, true, is_tuned)? {
        let report = daemon.verdict()?.report;
        // The daemon gives an MPI job minutes to move, and root need not wait for that.
        let knows_better = may_look && !report.jobs.is_empty() && report.findings.is_empty();
        if !knows_better {
            return print_with_history(report, &arguments.printing);
        }
    }
    let probes = probes::Options { level: Level::Look, follow_forks: false, ..BY_HAND };
    let threads = arguments.pid.iter().chain(&descendants).filter_map(|pid| table::stat(*pid));
    let mut analysis = arguments.analysis;
    // Where BPF cannot be had, the report is to say so.
    analysis.defers_bpf = !arguments.bpf
        && probes::support::is_at_hand()
        && threads.map(|stat| stat.num_threads).sum::<i64>() <= FEW_THREADS;
    let mut watch = analysis.watch(&arguments.pid, probes, &[])?;
    descendants.into_iter().for_each(|pid| watch.observer.add(pid));
    let report = examine(&mut watch)?;
    let pids = words::list(&arguments.pid, 3);
    ensure!(
        !watch.is_over(),
        "pid {pids} exited while it was being inspected; use `monitor record` to watch a process to its end"
    );
    arguments.printing.print(&report)?;
    super::outcome([&report])
}

/// Looks for as long as it takes to judge what is under way.
pub(super) fn examine(watch: &mut Watch) -> Result<Report> {
    let (mut pause, limit) = (PAUSES.0, watch.thresholds.time_to_decide());
    if watch.observer.watched().any(|process| process.job.is_some()) {
        watch.observer.load_probes()?;
    }
    look_twice(watch)?;
    if !is_conclusive(watch) && watch.observer.load_probes()? {
        watch.start_over();
        look_twice(watch)?;
    }

    // Waits that are under way get the time to clear, or to prove that they do not.
    let (begun_by, mut explained) = (watch.snapshot.seen.at, false);
    let (mut watched_on, stop) = (false, super::stop_flag()?);
    while rules::is_undecided(&watch.snapshot, watch.thresholds, &watch.findings, begun_by)
        && !stop.load(Ordering::Relaxed)
        && clock::now() - begun_by < limit
    {
        if clock::now() - begun_by > QUICK && !std::mem::replace(&mut explained, true) {
            say(format!(
                "threads are waiting for a lock; watching for up to {} to see if it moves (Ctrl-C reports now)",
                words::duration(limit)
            ));
        }
        pause = PAUSES.1.min(pause * 2);
        std::thread::sleep(pause);
        watch.look(Detail::Locks)?;
        watched_on = true;
    }
    watched_on |= await_jobs(watch, &stop)?;
    if watched_on {
        watch.look(Detail::AllThreads)?;
    }
    // A waiter that wakes now and then can be missing from any one look.
    let findings =
        if watch.findings.is_empty() { watch.ledger.open() } else { watch.findings.clone() };
    Ok(watch.report(findings))
}

fn look_twice(watch: &mut Watch) -> Result<()> {
    watch.look(Detail::AllThreads)?;
    std::thread::sleep(PAUSES.0);
    watch.look(Detail::AllThreads).map(drop)
}

/// Whether the registers that only BPF gives would add nothing.
fn is_conclusive(watch: &Watch) -> bool {
    let seen = &watch.snapshot.seen;
    watch.observer.has_exact_stacks()
        && seen.threads.values().all(|thread| thread.state != State::Running)
        && seen.locks.values().all(|lock| lock.unknown_holders == 0)
        && !rules::is_undecided(&watch.snapshot, watch.thresholds, &watch.findings, seen.at)
}

/// Returns whether there was anything to wait for.
fn await_jobs(watch: &mut Watch, stop: &AtomicBool) -> Result<bool> {
    let (began, stall) = (clock::now(), watch.thresholds.stall);
    let (waits, mut explained) = (watch.has_undecided_job(), false);
    while watch.has_undecided_job()
        && clock::now() - began < stall + PROBE_ALLOWANCE
        && !stop.load(Ordering::Relaxed)
    {
        if clock::now() - began > 2 * QUICK && !std::mem::replace(&mut explained, true) {
            say(format!("watching for about {} to see if the job moves", words::duration(stall)));
        }
        std::thread::sleep(JOB_PAUSE);
        watch.look(Detail::Locks)?;
    }
    Ok(waits)
}

/// In words, the ranking follows the threads rather than taking their place.
fn print_with_history(mut report: Report, printing: &Printing) -> Outcome {
    let ranking = report.contention.take_if(|_| !printing.json);
    printing.print(&report)?;
    print(&ranking.as_ref().map(text::render_ranking).unwrap_or_default())?;
    super::outcome([&report])
}
