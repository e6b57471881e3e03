//! The real `slurmctld`. `healthy` looks at it under load.

use lockmon_tests::*;

const LOCKS: [&str; 5] = ["config", "job", "node", "partition", "federation"];
const ANY_LOCK: &str = "config lock|job lock|node lock|partition lock|federation lock";
const LUA_CALL_AND_CHILD: [&str; 2] = ["lua_pcall|job_submit_lua", "sleep"];

#[test]
fn idle_then_stalled() {
    let lab = Lab::exclusive();
    let slurm = Slurm::start(&lab);
    let pid = slurm.slurmctld.pid();
    outlast_long_hold();
    lab.inspect(pid, "").assert_no_finding();

    let (file, _clients) = slurm.stall();
    outlast_long_hold();
    for options in ["", "--bpf", "--no-bpf", &lab.no_debug_files()] {
        println!("monitor inspect {options}");
        assert_stall(&lab.inspect(pid, options), &file);
    }
}

#[test]
fn stall_while_recording() {
    let lab = Lab::exclusive();
    let slurm = Slurm::start(&lab);
    let recording = lab.record(slurm.slurmctld.pid(), "");
    let (file, _clients) = slurm.stall();
    watch_past_long_hold();
    assert_stall(&recording.stop(), &file);
}

#[test]
fn load_is_ranked_by_lock_and_activity() {
    let lab = Lab::exclusive();
    let slurm = Slurm::start(&lab);
    let _load = (slurm.load(), slurm.submitters(10));
    // The default threshold, since a healthy controller may hold its locks for two seconds.
    let record =
        lab.monitor(&format!("record --json --duration=6s --pid={}", slurm.slurmctld.pid()));
    let report = Report::of(&lab.finish(record));
    report.assert_no_finding();

    let contention = report.contention();
    let is_named = |name: &str| LOCKS.contains(&name.trim_end_matches(" lock"));
    assert!(contention.locks.is_sorted_by(|a, b| a.wait_seconds >= b.wait_seconds), "{report}");
    let mut named = contention.locks.iter().filter(|lock| is_named(&lock.name));
    assert!(named.any(|lock| lock.waits > 0.0 && lock.hold_seconds > Some(0.0)), "{report}");
    for sites in [&contention.blame, &contention.holds] {
        let mut activities =
            sites.iter().filter(|site| is_named(&site.lock)).map(|it| &it.activity);
        assert!(activities.any(|it| it.as_deref() == Some("REQUEST_SUBMIT_BATCH_JOB")), "{report}");
    }
    let mut requests = contention.holds.iter().filter(|site| site.uid.is_some());
    assert!(requests.clone().all(|site| site.uid == Some(0)), "only root made requests: {report}");
    assert!(requests.any(|site| site.lock.starts_with("accounting ")), "{report}");
}

#[test]
fn lua_convoy_in_a_recording_and_in_the_daemon() {
    let lab = Lab::exclusive();
    let slurm =
        Slurm::start_with(&lab, Setup { submit_hook: Some("sleep 0.1"), ..Setup::default() });
    let recording = lab.record(slurm.slurmctld.pid(), "");
    // The log line has what the looks up to the threshold showed of the slow section.
    let daemon = Daemon::start(&lab, slurm.slurmctld.pid(), "--long-hold=5s");
    let _clients = slurm.submitters(200);

    daemon.wait_for_findings("convoy", 1);
    watch_past_long_hold();
    let metrics = daemon.wait_for_findings("convoy", 1);
    assert_eq!(Daemon::total(&metrics, "lockmon_findings{"), Some(1.0), "{}", daemon.process);
    let logged = daemon.process.wait_for_line("sleep 0.1");
    assert!(logged.to_lowercase().contains("lua") && logged.contains("convoy"), "{logged}");
    recording.stop().only_finding("convoy").assert_names(&LUA_CALL_AND_CHILD);
}

#[track_caller]
fn assert_stall(report: &Report, file: &std::path::Path) {
    let finding = report.only_finding("long_hold");
    finding.assert_names(&["read_slurm_conf", &format!("opening {}", file.display()), ANY_LOCK]);
    assert_eq!(finding.culprit_tids().len(), 1, "{finding}");
    assert!(finding.victim_tids().len() >= 3, "each hung squeue has a thread: {finding}");
}
