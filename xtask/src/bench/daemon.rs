//! What the daemon uses, and how soon it notices.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lockmon_tests::{Daemon, Lab, Namespace, Process, Slurm};
use xshell::Shell;

use super::spread::Spread;
use super::usage::{self, Usage};
use crate::build;

const ROUNDS: u32 = 9;

pub fn latency(sh: &Shell) -> Result<()> {
    println!("from a cycle forming to the metric");
    let mut seconds = Vec::new();
    for round in 0..ROUNDS {
        let lab = Lab::exclusive();
        let (crowd, daemon) = watched_crowd(sh, &lab, ["1", "20", "1"]);
        // Spreads the rounds over the pause between two looks.
        sleep(Duration::from_secs(1) * (ROUNDS + round) / ROUNDS);
        seconds.push(seconds_to_notice(&crowd, &daemon));
    }
    println!("  {} s", Spread::of(&seconds));
    Ok(())
}

pub fn idle(_: &Shell) -> Result<()> {
    println!("watching an idle slurmctld, slurmd and munged, which it found by itself");
    let lab = Lab::exclusive();
    let slurm = Slurm::start_in(&lab, Namespace::with_own_pids(&lab), Default::default());
    let daemon = Daemon::searching(&lab, &slurm.namespace, "");
    daemon.wait_for_series("lockmon_target_processes{", |count| count >= 3.0);
    sleep(Duration::from_secs(5));
    print_usage(slurm.namespace.outer_pid(&daemon.process))
}

pub fn scale(sh: &Shell) -> Result<()> {
    println!("256 processes, 10,240 threads, a million locks, and 256 new ones contended a second");
    let lab = Lab::exclusive();
    let (crowd, daemon) = watched_crowd(sh, &lab, ["256", "40", "4096"]);
    daemon.wait_for_series("lockmon_target_processes{", |count| count == 256.0);
    sleep(Duration::from_secs(30));
    print_usage(daemon.process.pid())?;
    let scrape = || {
        let url = format!("http://{}/metrics", daemon.address);
        let curl = lab.sh.cmd("curl").args(["-fsS", "-o/dev/null", "-w%{time_total}", &url]);
        lab.run(curl).parse().map(|seconds: f64| seconds * 1e3)
    };
    let scrapes = (0..ROUNDS).map(|_| scrape()).collect::<Result<Vec<_>, _>>()?;
    println!("  a scrape takes {} ms", Spread::of(&scrapes));
    ensure!(Daemon::total(&daemon.metrics(), "lockmon_findings{") == Some(0.0), "a false finding");
    println!("  a deadlock shows after {:.2} s", seconds_to_notice(&crowd, &daemon));
    Ok(())
}

pub fn login_node(sh: &Shell) -> Result<()> {
    println!("an idle Slurm among 2,000 mostly idle processes");
    let lab = Lab::exclusive();
    let slurm = Slurm::start_in(&lab, Namespace::with_own_pids(&lab), Default::default());
    let logins =
        lab.start(slurm.namespace.command("").arg(build::artifact(sh, "logins")).arg("2000"));
    logins.wait_for_line("populated");
    lab.sh.write_file("all.toml", "[[target]]\nname = 'logins'\nexecutable = '*/logins'")?;
    for (what, options, watched) in
        [("the scheduler", "", 3.0), ("all of them", "--config=all.toml", 2003.0)]
    {
        println!("  watching {what}");
        let daemon =
            Daemon::searching(&lab, &slurm.namespace, &format!("--long-hold=5s {options}"));
        daemon.wait_for_series("lockmon_target_processes{", |count| count >= watched);
        sleep(Duration::from_secs(10));
        print_usage(slurm.namespace.outer_pid(&daemon.process))?;
        ensure!(
            Daemon::total(&daemon.metrics(), "lockmon_findings{") == Some(0.0),
            "a false finding"
        );
    }
    Ok(())
}

fn watched_crowd<'a>(sh: &Shell, lab: &'a Lab, size: [&str; 3]) -> (Process, Daemon<'a>) {
    let crowd = lab.start(lab.sh.cmd(build::artifact(sh, "crowd")).args(size));
    let daemon = Daemon::start(lab, crowd.pid(), "");
    crowd.send_line("");
    crowd.wait_for_line("populated");
    (crowd, daemon)
}

fn seconds_to_notice(crowd: &Process, daemon: &Daemon) -> f64 {
    let start = Instant::now();
    crowd.send_line("");
    daemon.wait_for_findings("deadlock", 1);
    start.elapsed().as_secs_f64()
}

fn print_usage(daemon: u32) -> Result<()> {
    let _timing = usage::time_programs()?;
    let before = Usage::of(daemon);
    sleep(Duration::from_secs(30));
    let after = Usage::of(daemon);
    let load = after.since(&before);
    let [processes, maps] = [after.process_memory, after.map_memory].map(|it| it as f64 / 1e6);
    println!(
        "  {:.3}% of a core in its processes; {:.3}% in kernel programs, the look's counted twice",
        load.processes, load.programs
    );
    println!("  {:.1} MB: {processes:.1} in its processes, {maps:.1} in maps", processes + maps);
    Ok(())
}
