//! What the daemon costs a healthy MPI job, and how fast the reports of a large one merge.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xshell::{Shell, cmd};

use super::pairs::{Pairs, Rounds};
use super::spread::Spread;
use super::watcher::Watcher;
use crate::build;
use crate::running::Running;

pub const NAMES: [&str; 2] = ["mpi-ping-pong", "mpi-merge"];
/// The second probes thirty times as often as the first.
const DAEMONS: [Watcher; 2] =
    [Watcher::DAEMON, Watcher::Monitor("daemon --web.listen-address 127.0.0.1:0 --stall 10s")];
const ROUNDS: usize = 7;
const NODES: usize = 100;
const RANKS_PER_NODE: usize = 100;

pub fn prepare(sh: &Shell) -> Result<()> {
    let binary = build::artifact(sh, "ping-pong");
    Ok(cmd!(sh, "mpicc.mpich -O2 -g -Wall -Werror xtask/programs/ping_pong.c -o {binary}").run()?)
}

pub fn measure(sh: &Shell, filter: &str) -> Result<()> {
    for (name, benchmark) in NAMES.into_iter().zip([ping_pong, merge]) {
        if name.contains(filter) {
            let binary = build::artifact(sh, "ping-pong");
            let private = r#"ip link set lo up && ip address add 127.0.0.2/8 dev lo && exec "$@""#;
            let launch = cmd!(sh, "unshare --net sh -c {private} sh mpiexec.mpich -bind-to core");
            let mut job = Running::start(launch.args(["-n", "2"]).arg(binary))?;
            let pids = job.wait_for("pids")?;
            print!("\n{name}: ");
            benchmark(sh, job, &pids)?;
        }
    }
    Ok(())
}

fn ping_pong(sh: &Shell, mut job: Running, pids: &str) -> Result<()> {
    println!("a round trip between two MPICH ranks");
    let mut time = || -> Result<f64> {
        job.send_line("1.5")?;
        Ok(job.wait_for("nanoseconds")?.parse()?)
    };
    for daemon in &DAEMONS {
        let mut nanoseconds = |is_watched: bool| {
            let watching = is_watched.then(|| daemon.start(sh, pids)).transpose()?;
            // Reading the symbols happens once in a job's life.
            std::thread::sleep(std::time::Duration::from_secs(is_watched.into()));
            let nanoseconds = time()?;
            watching.map(|it| daemon.stop(it)).transpose()?;
            anyhow::Ok(nanoseconds)
        };
        let rounds =
            if *daemon == Watcher::DAEMON { Rounds::Resolving } else { Rounds::Exactly(ROUNDS) };
        Pairs::measure(rounds, |[first, second]| Ok([nanoseconds(first)?, nanoseconds(second)?]))?
            .print(daemon.name(), "ns");
    }
    stop(job)
}

/// Each generated rank is a copy of a real one, with its process and its whole stacks.
fn merge(sh: &Shell, job: Running, pids: &str) -> Result<()> {
    println!("`monitor show` on the reports of {NODES} nodes with {RANKS_PER_NODE} ranks each");
    let monitor = build::artifact(sh, "monitor");
    let pid = pids.split(',').next().context("the job has no ranks")?;
    let real = cmd!(sh, "{monitor} inspect --no-daemon --json --pid {pid}").read()?;
    stop(job)?;
    let real: Value = serde_json::from_str(&real)?;
    let folder = sh.create_temp_dir()?;
    let files: Vec<_> = (0..NODES).map(|node| folder.path().join(format!("{node}.json"))).collect();
    for (node, file) in files.iter().enumerate() {
        sh.write_file(file, report_of(node, &real)?.to_string())?;
    }
    let (mut seconds, mut text) = (Vec::new(), String::new());
    for _ in 0..ROUNDS {
        let (start, files) = (Instant::now(), &files);
        text = cmd!(sh, "{monitor} show {files...}").ignore_status().read()?;
        seconds.push(start.elapsed().as_secs_f64());
    }
    ensure!(
        text.starts_with("MPI HANG") && text.contains("cycle"),
        "the merge found no cycle:\n{text}"
    );
    println!("  {} s, into {} lines:\n\n{text}", Spread::of(&seconds), text.lines().count());
    Ok(())
}

fn report_of(node: usize, real: &Value) -> Result<Value> {
    let mut report = real.clone();
    for list in ["processes", "threads"] {
        let items = real[list].as_array().context("the report lacks a list")?;
        report[list] = items.iter().cycle().take(items.len() * RANKS_PER_NODE).cloned().collect();
    }
    let ranks = (node * RANKS_PER_NODE..).take(RANKS_PER_NODE).map(|number| {
        let mut rank = real["jobs"][0]["ranks"][0].clone();
        rank["threads"] = json!([thread_of(number)]);
        (rank["rank"], rank["node"]) = (number.into(), format!("n{node}").into());
        (rank["state"], rank["quiet_seconds"]) = ("waiting".into(), 10.into());
        rank
    });
    report["jobs"][0]["ranks"] = ranks.collect();
    report["jobs"][0]["size"] = (NODES * RANKS_PER_NODE).into();
    Ok(report)
}

/// Each rank receives from the next and sends to the next node, so all are in cycles.
fn thread_of(rank: usize) -> Value {
    const SIZE: usize = NODES * RANKS_PER_NODE;
    let transfer = |direction: &str, peer: usize, tag: u32| json!({"direction": direction, "peer": peer % SIZE, "tag": tag, "communicator": {"world": true}});
    let mut thread = transfer("receive", rank + 1, 7);
    thread["transfers"] = json!([thread, transfer("send", rank + RANKS_PER_NODE, 9)]);
    thread["call"] = "MPI_Waitall".into();
    thread["path"] = json!([{"function": "MPI_Waitall"}, {"function": "main"}]);
    thread
}

/// Killing the launcher would leave the ranks spinning.
fn stop(mut job: Running) -> Result<()> {
    job.send_line("stop")?;
    while job.is_alive()? {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    Ok(())
}
