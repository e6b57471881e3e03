//! What watching costs a tight loop.

use anyhow::Result;
use xshell::Shell;

use super::pairs::{Pairs, Rounds};
use super::watcher::Watcher;
use crate::build;
use crate::running::Running;

const WARM_UP: f64 = 0.2;

struct Benchmark {
    name: &'static str,
    about: &'static str,
    /// A line for `programs/workload.c`: what to do, and for how many seconds.
    work: &'static str,
    /// Whether the watcher watches another, idle process.
    bystander: bool,
    /// For watchers other than the default daemon, whose ratio is resolved to 1%.
    rounds: usize,
    watchers: &'static [Watcher],
}

const WAIT_SOURCES: &[Watcher] = &[
    Watcher::DAEMON,
    Watcher::Monitor("record --probes waits --wait-source sched"),
    Watcher::Monitor("record --probes waits --wait-source futex"),
];

const BENCHMARKS: &[Benchmark] = &[
    Benchmark {
        name: "uncontended",
        about: "lock and unlock in a watched process",
        work: "lock 0.5",
        bystander: false,
        rounds: 9,
        watchers: &[Watcher::DAEMON],
    },
    Benchmark {
        name: "contended",
        about: "a turn at a mutex that four threads fight for",
        work: "contend 1",
        bystander: false,
        rounds: 9,
        watchers: &[Watcher::DAEMON, Watcher::Monitor("record"), Watcher::BpftraceWaits],
    },
    Benchmark {
        name: "handoff",
        about: "a turn at a mutex for which every turn sleeps",
        work: "handoff 1",
        bystander: false,
        rounds: 9,
        watchers: &[Watcher::DAEMON, Watcher::Monitor("record"), Watcher::BpftraceWaits],
    },
    Benchmark {
        name: "bystander-syscall",
        about: "getppid in an unwatched process",
        work: "syscall 0.5",
        bystander: true,
        rounds: 9,
        watchers: WAIT_SOURCES,
    },
    Benchmark {
        name: "bystander-switch",
        about: "a semaphore hand-off on one CPU in an unwatched process",
        work: "switch 0.5",
        bystander: true,
        rounds: 9,
        watchers: WAIT_SOURCES,
    },
    Benchmark {
        name: "deep",
        about: "lock and unlock with every call probed",
        work: "lock 0.5",
        bystander: false,
        rounds: 5,
        watchers: &[Watcher::Monitor("record --deep --budget off"), Watcher::BpftraceLocks],
    },
    Benchmark {
        name: "budget",
        about: "one request of a lock-heavy program, over ten seconds",
        work: "requests 10",
        bystander: false,
        rounds: 5,
        watchers: &[Watcher::Monitor("record --deep")],
    },
];

pub fn names() -> impl Iterator<Item = &'static str> {
    BENCHMARKS.iter().map(|benchmark| benchmark.name)
}

pub fn measure(sh: &Shell, filter: &str) -> Result<()> {
    for benchmark in BENCHMARKS.iter().filter(|benchmark| benchmark.name.contains(filter)) {
        println!("\n{}: {}", benchmark.name, benchmark.about);
        for watcher in benchmark.watchers {
            let rounds = if *watcher == Watcher::DAEMON {
                Rounds::Resolving
            } else {
                Rounds::Exactly(benchmark.rounds)
            };
            Pairs::measure(rounds, |order| benchmark.pair(sh, watcher, order))?
                .print(watcher.name(), "ns");
        }
    }
    Ok(())
}

impl Benchmark {
    /// Both run in one process, whose layout in memory would otherwise add to the noise.
    fn pair(&self, sh: &Shell, watcher: &Watcher, order: [bool; 2]) -> Result<[f64; 2]> {
        let (mut worker, idler) = (start_workload(sh)?, start_workload(sh)?);
        let target = if self.bystander { idler.pid() } else { worker.pid() };
        let (name, _) = self.work.split_once(' ').unwrap_or_default();
        let mut nanoseconds = |is_watched: bool| {
            let watching = is_watched.then(|| watcher.start(sh, &target)).transpose()?;
            // A daemon reads the symbols once in a process's life.
            if *watcher == Watcher::DAEMON {
                worker.send_line(&format!("{name} {WARM_UP}"))?;
                worker.wait_for("nanoseconds")?;
            }
            worker.send_line(self.work)?;
            let nanoseconds = worker.wait_for("nanoseconds")?.parse()?;
            watching.map(|it| watcher.stop(it)).transpose()?;
            anyhow::Ok(nanoseconds)
        };
        Ok([nanoseconds(order[0])?, nanoseconds(order[1])?])
    }
}

pub fn start_workload(sh: &Shell) -> Result<Running> {
    let command = sh.cmd(build::artifact(sh, "workload"));
    let mut workload =
        Running::start(command.env("LD_LIBRARY_PATH", build::artifact(sh, "workload-libc")))?;
    workload.wait_for("started")?;
    Ok(workload)
}
