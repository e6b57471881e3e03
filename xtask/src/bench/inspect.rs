//! How soon `inspect` answers.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lockmon_tests::{Component, Lab, Process, Slurm, Subject, python};
use xshell::{Cmd, Shell, cmd};

use super::ratio::Ratio;
use super::spread::Spread;
use crate::build;

const ROUNDS: usize = 9;

pub fn stall(_: &Shell) -> Result<()> {
    println!("explaining the stalled slurmctld");
    let lab = Lab::exclusive();
    let slurm = Slurm::start(&lab);
    let (_stall, pid) = (slurm.stall(), slurm.slurmctld.pid().to_string());
    let tools = [
        ("monitor inspect", lab.monitor(&format!("inspect --pid={pid} --long-hold=500ms"))),
        ("eu-stack", cmd!(lab.sh, "eu-stack -p {pid}")),
        ("eu-stack with lines", cmd!(lab.sh, "eu-stack -s -i -p {pid}")),
        ("gdb", cmd!(lab.sh, "gdb -batch -ex 'thread apply all bt' -p {pid}")),
    ]
    .map(|(name, command)| (name, command.ignore_status()));
    let mut times = vec![Vec::new(); tools.len()];
    for _ in 0..ROUNDS {
        // The other tools stop the threads, after which their waits look new.
        sleep(Duration::from_secs(1));
        for ((_, command), times) in tools.iter().zip(&mut times) {
            times.push(milliseconds(command, "read_slurm_conf")?);
        }
    }
    for ((name, _), each) in tools.iter().zip(&times) {
        let ratio = Ratio::of(each, &times[1]);
        println!("  {name:<20}{:>8.1} ms  {ratio} times eu-stack", Spread::of(each).median);
    }
    Ok(())
}

pub fn threads(sh: &Shell) -> Result<()> {
    println!("finding a deadlock among idle threads");
    let lab = Lab::exclusive();
    let crowds = [1000, 10_000].map(|threads| (threads, deadlocked_crowd(sh, &lab, threads)));
    sleep(Duration::from_secs(1));
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for ((_, crowd), times) in crowds.iter().zip(&mut times) {
            let inspect = lab.monitor(&format!("inspect --pid={}", crowd.pid()));
            times.push(milliseconds(&inspect.ignore_status(), "DEADLOCK")?);
        }
    }
    for ((threads, _), times) in crowds.iter().zip(&times) {
        println!("  {threads:>6} threads  {} ms", Spread::of(times));
    }
    println!("  the second takes {} times the first", Ratio::of(&times[1], &times[0]));
    Ok(())
}

pub fn descriptors(_: &Shell) -> Result<()> {
    println!("finding a deadlock over a pipe, among processes with 50 descriptors each");
    let lab = Lab::exclusive();
    let subject = Subject::ready(&lab, "pipes.c", "output");
    let script = "for _ in {1..47}; do exec {fd}< <(:); done; for _ in {1..1000}; do sleep 999 & done; echo ready; wait";
    let inspect = format!("inspect --pid={} --long-hold=500ms", subject.pid());
    let (mut crowds, mut times) = (Vec::new(), Vec::new());
    for processes in [1000, 2000] {
        crowds.push(lab.start(cmd!(lab.sh, "bash -c {script}")));
        crowds.iter().for_each(|crowd| _ = crowd.wait_for_line("ready"));
        sleep(Duration::from_secs(1));
        let command = lab.monitor(&inspect).ignore_status();
        let each: Vec<f64> =
            (0..ROUNDS).map(|_| milliseconds(&command, "DEADLOCK")).collect::<Result<_>>()?;
        let timed = cmd!(lab.sh, "/usr/bin/time --quiet --format=%M").arg(lab.monitor_path());
        let peak: f64 = lab.finish(timed.args(inspect.split(' '))).stderr.trim().parse()?;
        println!(
            "  {processes:>6} processes  {} ms, at most {:.0} MB resident",
            Spread::of(&each),
            peak / 1024.0
        );
        times.push(each);
    }
    println!("  the second takes {} times the first", Ratio::of(&times[1], &times[0]));
    Ok(())
}

pub fn python(_: &Shell) -> Result<()> {
    println!("the native and Python frames of 100 threads");
    let lab = Lab::exclusive();
    let subject = Subject::launch(&lab, python::script(&lab, &python::interpreter(), "stacks.py"));
    subject.play("crowd 100");
    let (py_spy, pid) = (Component::PySpy.require().join("bin/py-spy"), subject.pid().to_string());
    let tools = [
        ("monitor inspect", lab.monitor(&format!("inspect --threads --pid={pid}"))),
        ("py-spy dump --native", cmd!(lab.sh, "{py_spy} dump --native --pid={pid}")),
    ];
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for ((_, command), times) in tools.iter().zip(&mut times) {
            times.push(milliseconds(command, "descend")?);
        }
    }
    for ((name, _), each) in tools.iter().zip(&times) {
        let ratio = Ratio::of(each, &times[1]);
        println!("  {name:<22}{:>8.1} ms  {ratio} times py-spy", Spread::of(each).median);
    }
    Ok(())
}

pub fn deadlocked_crowd(sh: &Shell, lab: &Lab, threads: u32) -> Process {
    let program = lab.sh.cmd(build::artifact(sh, "crowd"));
    let crowd = lab.start(program.args(["1", &threads.to_string(), "1"]));
    crowd.send_line("\n");
    crowd.wait_for_line("populated");
    crowd
}

pub fn milliseconds(command: &Cmd, expected: &str) -> Result<f64> {
    let start = Instant::now();
    let output = command.output()?;
    let elapsed = start.elapsed();
    let text = String::from_utf8_lossy(&output.stdout);
    ensure!(text.contains(expected), "`{command}` did not say {expected}:\n{text}");
    Ok(elapsed.as_secs_f64() * 1e3)
}
