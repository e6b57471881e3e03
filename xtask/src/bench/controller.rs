//! What the daemon costs the real `slurmctld`.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lockmon_tests::{Daemon, Lab, Slurm};
use xshell::Shell;

use super::pairs::{Pairs, Rounds};
use super::spread::Spread;
use super::usage::{self, Load, Usage};

const LEVELS: [&str; 2] = ["waits", "locks"];
const ROUNDS: usize = 9;
const CLIENTS: usize = 4;
const CLIENT: &str = "for turn in $(seq 40); do
    for job in 1 2 3; do sbatch --hold --output=/dev/null --wrap=true || exit; done
    squeue || exit
done >/dev/null";

pub fn throughput(_: &Shell) -> Result<()> {
    println!("480 sbatch and 160 squeue from {CLIENTS} clients, on a new cluster each time");
    for (level, rounds) in LEVELS.into_iter().zip([Rounds::Resolving, Rounds::Exactly(ROUNDS)]) {
        let time = |is_watched: bool| anyhow::Ok(serve(is_watched.then_some(level), 1)?.0 * 1e3);
        Pairs::measure(rounds, |[first, second]| Ok([time(first)?, time(second)?]))?
            .print(&format!("daemon --probes {level}"), "ms");
    }
    Ok(())
}

/// Apart from `throughput`, because timing a program costs about as much as running it.
pub fn share(_: &Shell) -> Result<()> {
    println!("what the daemon uses while clients keep every core busy with slurmctld");
    let (_timing, cores) = (usage::time_programs()?, std::thread::available_parallelism()?.get());
    // A first batch lasts seconds, so reading the symbols for its first waits is much of its cost.
    for (level, batch) in LEVELS.into_iter().flat_map(|level| [(level, 1), (level, 3)]) {
        let loads = (0..3).filter_map(|_| serve(Some(level), batch).map(|it| it.1).transpose());
        let loads: Vec<Load> = loads.collect::<Result<_>>()?;
        let spread = |of: &dyn Fn(&Load) -> f64| Spread::of(&Vec::from_iter(loads.iter().map(of)));
        println!(
            "  {level}, batch {batch}  {}% of the machine. Of one core: the daemon {}%, kernel programs {}% in {:.0} runs a second",
            spread(&|it| (it.processes + it.programs) / cores as f64),
            spread(&|it| it.processes),
            spread(&|it| it.programs),
            spread(&|it| it.runs_a_second).median,
        );
    }
    Ok(())
}

/// The seconds that the clients took over the last of the batches, and what the daemon used meanwhile.
fn serve(level: Option<&str>, batches: usize) -> Result<(f64, Option<Load>)> {
    let lab = Lab::exclusive();
    let slurm = Slurm::start(&lab);
    let watch = |level| Daemon::start(&lab, slurm.slurmctld.pid(), &format!("--probes={level}"));
    let daemon = level.map(watch);
    // Lets the daemon read the symbols, which it does once.
    sleep(Duration::from_secs(1));
    let used = || daemon.as_ref().map(|daemon| Usage::of(daemon.process.pid()));
    (1..batches).try_for_each(|_| run_clients(&slurm))?;
    let (before, start) = (used(), Instant::now());
    run_clients(&slurm)?;
    let seconds = start.elapsed().as_secs_f64();
    Ok((seconds, used().zip(before).map(|(after, before)| after.since(&before))))
}

fn run_clients(slurm: &Slurm) -> Result<()> {
    let clients = [(); CLIENTS].map(|()| {
        let mut client = std::process::Command::from(slurm.command("sh -c").arg(CLIENT));
        client.spawn()
    });
    for client in clients {
        ensure!(client?.wait()?.success(), "a client failed");
    }
    Ok(())
}
