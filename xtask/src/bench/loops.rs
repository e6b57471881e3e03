//! What watching costs a tight loop.

use anyhow::Result;
use xshell::Shell;

use super::pairs::{Pairs, Rounds};
use super::watcher::Watcher;
use crate::build;
use crate::running::Running;

/// How a loop is timed under the default daemon.
#[derive(Clone, Copy)]
struct Timing {
    warm_up: f64,
    repeats: u32,
}

/// It takes in the daemon's first look at waiting threads, which reads their symbols.
const AT_ONCE: Timing = Timing { warm_up: 0.2, repeats: 1 };

struct Benchmark {
    name: &'static str,
    about: &'static str,
    /// A line for `programs/workload.c`: what to do, and for how many seconds.
    work: &'static str,
    /// Whether the watcher watches another, idle process.
    bystander: bool,
    /// For watchers other than the default daemon, whose ratio is resolved to 1%.
    rounds: usize,
    timing: Timing,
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
        timing: AT_ONCE,
        watchers: &[Watcher::DAEMON],
    },
    Benchmark {
        name: "contended",
        about: "a turn at a mutex that four threads fight for",
        work: "contend 1",
        bystander: false,
        rounds: 9,
        timing: AT_ONCE,
        watchers: &[Watcher::DAEMON, Watcher::Monitor("record"), Watcher::BpftraceWaits],
    },
    Benchmark {
        name: "handoff",
        about: "a turn at a mutex for which every turn sleeps",
        work: "handoff 1",
        bystander: false,
        rounds: 9,
        timing: AT_ONCE,
        watchers: &[Watcher::DAEMON, Watcher::Monitor("record"), Watcher::BpftraceWaits],
    },
    // Each set of threads falls into one of two rhythms, some 7% apart, so many sets are timed.
    Benchmark {
        name: "handoff-settled",
        about: "the same, once the daemon has read the symbols",
        work: "handoff 0.1",
        bystander: false,
        rounds: 9,
        timing: Timing { warm_up: 1.5, repeats: 20 },
        watchers: &[Watcher::DAEMON],
    },
    Benchmark {
        name: "bystander-syscall",
        about: "getppid in an unwatched process",
        work: "syscall 0.5",
        bystander: true,
        rounds: 9,
        timing: AT_ONCE,
        watchers: WAIT_SOURCES,
    },
    Benchmark {
        name: "bystander-switch",
        about: "a semaphore hand-off on one CPU in an unwatched process",
        work: "switch 0.5",
        bystander: true,
        rounds: 9,
        timing: AT_ONCE,
        watchers: WAIT_SOURCES,
    },
    Benchmark {
        name: "deep",
        about: "lock and unlock with every call probed",
        work: "lock 0.5",
        bystander: false,
        rounds: 5,
        timing: AT_ONCE,
        watchers: &[Watcher::Monitor("record --deep --budget off"), Watcher::BpftraceLocks],
    },
    Benchmark {
        name: "budget",
        about: "one request of a lock-heavy program, over ten seconds",
        work: "requests 10",
        bystander: false,
        rounds: 5,
        timing: AT_ONCE,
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
        let Timing { warm_up, repeats } = self.timing;
        let mut nanoseconds = |is_watched: bool| {
            let watching = is_watched.then(|| watcher.start(sh, &target)).transpose()?;
            let mut time = |work: &str| -> Result<f64> {
                worker.send_line(work)?;
                Ok(worker.wait_for("nanoseconds")?.parse()?)
            };
            if *watcher == Watcher::DAEMON {
                time(&format!("{name} {warm_up}"))?;
            }
            let total = (0..repeats).map(|_| time(self.work)).sum::<Result<f64>>()?;
            watching.map(|it| watcher.stop(it)).transpose()?;
            anyhow::Ok(total / f64::from(repeats))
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
