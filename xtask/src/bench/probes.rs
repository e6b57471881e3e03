//! How well sampled waits are estimated, and how soon uprobes leave.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lockmon_tests::{Daemon, Lab, Report, Signal, Subject, libc_code};
use xshell::Shell;

use super::spread::Spread;

const ROUNDS: usize = 5;
const POLL: Duration = Duration::from_millis(2);

pub fn estimate(_: &Shell) -> Result<()> {
    println!("the default daemon's last minute, against an exact recording of the same minute");
    let lab = Lab::exclusive();
    let subject = Subject::ready(&lab, "mixed_waits.c", "");
    let daemon = Daemon::start(&lab, subject.pid(), "--socket=socket --long-hold=5s");
    sleep(Duration::from_secs(3));
    let exact = lab.record(subject.pid(), "--duration=1m");
    sleep(Duration::from_secs(59));
    let exact = waiters(&exact.report())?;
    let inspect = lab.monitor(&format!("inspect --socket=socket --json --pid={}", subject.pid()));
    let sampled = waiters(&Report::of(&lab.finish(inspect)))?;
    let detached = Daemon::total(&daemon.metrics(), "lockmon_wait_probe_detached_seconds_total");
    ensure!(
        detached > Some(30.0),
        "the daemon hardly sampled: the probes were off for {detached:?} s"
    );
    println!(
        "  the probes were off for {:.1} of 64 s. Threads waiting on average:",
        detached.unwrap_or(0.0)
    );
    let total =
        |locks: &[(String, f64)]| ("all".to_owned(), locks.iter().map(|it| it.1).sum::<f64>());
    let sampled = [sampled.clone(), vec![total(&sampled)]].concat();
    for (name, truth) in exact.iter().chain([&total(&exact)]) {
        let estimate = sampled.iter().find(|it| it.0 == *name).map_or(0.0, |it| it.1);
        println!(
            "  {name:<14}{truth:>7.3} exact {estimate:>7.3} sampled  {:.2} times",
            estimate / truth
        );
    }
    let top = |locks: &[(String, f64)]| Vec::from_iter(locks.iter().take(3).map(|it| it.0.clone()));
    println!(
        "  the top three are {}",
        if top(&exact) == top(&sampled) { "the same" } else { "DIFFERENT" }
    );
    Ok(())
}

/// Each lock's name and mean number of waiters, the worst first.
fn waiters(report: &Report) -> Result<Vec<(String, f64)>> {
    let ranking = &report.json["contention"];
    let row = |row: &serde_json::Value| {
        Some((
            row["name"].as_str()?.to_owned(),
            row["wait_seconds"].as_f64()? / ranking["recorded_seconds"].as_f64()?,
        ))
    };
    ranking["locks"]
        .as_array()
        .and_then(|rows| rows.iter().map(row).collect())
        .context("the report has no ranking")
}

pub fn exit(_: &Shell) -> Result<()> {
    println!("from a signal to `record --deep` until its exit, or until its breakpoints have gone");
    for (how, without) in [("one link", ""), ("a link for each probe", "uprobe-links")] {
        let lab = Lab::exclusive();
        lab.sh.set_var("LOCKMON_WITHOUT", without);
        let subject = Subject::ready(&lab, "busy.c", "");
        let original = libc_code(subject.pid());
        let seconds = |signal: Signal| {
            let recording = lab.record(subject.pid(), "--deep --budget=off");
            sleep(Duration::from_millis(500));
            ensure!(libc_code(subject.pid()) != original, "no breakpoint was placed");
            let start = Instant::now();
            recording.signal(signal);
            while libc_code(subject.pid()) != original
                || signal == Signal::INT && recording.is_running()
            {
                sleep(POLL);
            }
            Ok(start.elapsed().as_secs_f64())
        };
        for (name, signal) in [("SIGINT", Signal::INT), ("SIGSTOP", Signal::STOP)] {
            let times: Vec<f64> = (0..ROUNDS).map(|_| seconds(signal)).collect::<Result<_>>()?;
            println!("  {how:<24}{name:<9}{} s", Spread::of(&times));
        }
    }
    Ok(())
}
