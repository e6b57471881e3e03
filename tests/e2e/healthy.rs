//! Healthy programs, many of which look hung, raise nothing.

use lockmon_tests::*;

cases! {
    at_rest: [late, waits, live] Case::new("at_rest.c", "");
    contended_mutex: [late, waits, live] Case::new("busy.c", "");
    contended_recursive_mutex: [late, live] Case::new("busy.c", "recursive");
    contended_rwlock: [late, live] Case::new("busy.c", "write");
}

#[test]
fn threads_are_grouped_by_stack() {
    let lab = Lab::shared();
    let subject = Subject::ready(&lab, "at_rest.c", "");
    outlast_long_hold();
    for options in [String::new(), lab.no_debug_files()] {
        let report = lab.inspect(subject.pid(), &options);
        for (wait, size) in [("condition", 5), ("semaphore", 3), ("barrier", 2), ("join", 1)] {
            assert_eq!(report.group_sizes(wait), [size], "`{wait}` in {report}");
        }
        assert_eq!(report.threads.iter().map(|group| group.tids.len()).sum::<usize>(), 13);
    }
}

#[test]
fn slurm_daemons_idle_and_under_load() {
    let lab = Lab::exclusive();
    let slurm = Slurm::start(&lab);
    assert_always_healthy(&lab, &[&slurm.slurmctld, &slurm.nodes[0], &slurm.munged]);
    let _load = slurm.load();
    assert_always_healthy(&lab, &[&slurm.slurmctld, &slurm.nodes[0], &slurm.munged]);
}

#[test]
fn threaded_python() {
    let lab = Lab::exclusive();
    let script = "
import queue, threading, time
lock = threading.Lock()
def work():
    while True:
        with lock:
            sum(range(20000))
        time.sleep(0.002)
for body in [work] * 4 + [queue.Queue().get, threading.Event().wait]:
    threading.Thread(target=body).start()
print('ready', flush=True)
";
    let python = lab.start(cmd!(lab.sh, "/usr/bin/python3 -c {script}"));
    python.wait_for_line("ready");
    assert_always_healthy(&lab, &[&python]);
}

#[test]
fn sysbench_mutex() {
    let lab = Lab::exclusive();
    let options = "--threads=8 --mutex-num=2 --mutex-locks=2000000000 --mutex-loops=1000";
    let sysbench =
        lab.start(cmd!(lab.sh, "stdbuf -oL sysbench mutex").args(options.split(' ')).arg("run"));
    sysbench.wait_for_line("Threads started");
    assert_always_healthy(&lab, &[&sysbench]);
}

/// Looks `LOOKS` times, 10 by default, with and without libc's debug symbols in turn.
fn assert_always_healthy(lab: &Lab, processes: &[&Process]) {
    let looks =
        std::env::var("LOOKS").map_or(10, |looks| looks.parse().expect("LOOKS is a number"));
    let pids: Vec<_> = processes.iter().map(|process| format!("--pid={}", process.pid())).collect();
    // A healthy slurmctld may hold its locks for two seconds. Idle waits must outlast the threshold.
    let inspect = "inspect --json --long-hold=3s";
    std::thread::sleep(std::time::Duration::from_millis(3500));
    for options in [lab.no_debug_files(), String::new()].iter().cycle().take(looks) {
        let report =
            Report::of(&lab.finish(lab.monitor(&format!("{inspect} {options}")).args(&pids)));
        report.assert_no_finding();
        assert!(report.threads.len() > processes.len(), "too few threads were seen: {report}");
    }
}
