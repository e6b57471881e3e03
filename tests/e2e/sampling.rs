//! Past their budget, the wait probes are attached in windows, and their figures are estimates.

use std::thread::sleep;
use std::time::Duration;

use lockmon_tests::*;

const DETACHED: &str = "lockmon_wait_probe_detached_seconds_total";
/// So small that any switching uses it up, and nearly no wait is seen.
const STARVED: &str = "--wait-budget=0.001";

/// The benchmark `wait-estimate` holds it to 10% over a minute.
#[test]
fn estimates_agree_with_exact_figures_and_are_marked() {
    let lab = Lab::exclusive();
    let subject = Subject::ready(&lab, "mixed_waits.c", "");
    let recordings = ["", "--wait-budget=0.5"]
        .map(|budget| lab.record(subject.pid(), &format!("--duration=8s {budget}")));
    let [exact, sampled] = recordings.map(|recording| recording.report());
    sampled.assert_no_finding();
    for name in ["brief_lock", "slow_lock"] {
        let row = |report: &Report| {
            let rows = report.json["contention"]["locks"].as_array().unwrap();
            let row =
                rows.iter().find(|row| row["name"] == name).unwrap_or_else(|| panic!("{report}"));
            (row["wait_seconds"].as_f64().unwrap(), row["estimated"].as_bool().unwrap())
        };
        let ((truth, is_marked), (estimate, is_also_marked)) = (row(&exact), row(&sampled));
        assert!((0.7..1.3).contains(&(estimate / truth)), "{name}: {estimate} for {truth}");
        assert_eq!((is_marked, is_also_marked), (false, true));
    }
    lab.sh.write_file("sampled.json", sampled.json.to_string()).unwrap();
    let text = lab.run(lab.monitor("show sampled.json"));
    assert!(text.contains("slow_lock (estimated)") && text.contains("--wait-budget"), "{text}");
}

#[test]
fn the_daemon_samples_under_load_and_counts_every_wait_again_after_it() {
    let lab = Lab::exclusive();
    let subject = Subject::ready(&lab, "mixed_waits.c", "saturate");
    // Enough for whatever else the machine is doing.
    let daemon = Daemon::start(&lab, subject.pid(), "--wait-budget=3");
    daemon.wait_for_series(DETACHED, |seconds| seconds > 0.0);
    subject.send_line("");
    let detached = || Daemon::total(&daemon.metrics(), DETACHED);
    wait_for("the probes to stay attached", || {
        let before = detached();
        sleep(Duration::from_secs(3));
        (detached() == before).then_some(()).ok_or(daemon.metrics())
    });
    assert!(scheduler_hooks(daemon.process.pid()) == 2, "they are gone for good");
}

#[test]
fn hangs_and_convoys_are_found_while_the_probes_are_off() {
    let lab = Lab::shared();
    let _load = Subject::ready(&lab, "busy.c", "");
    for (file, kind) in [("cycle.c", "deadlock"), ("held.c", "long_hold"), ("convoy.c", "convoy")] {
        let subject = Subject::start(&lab, &Program::new(file));
        let daemon = Daemon::start(&lab, subject.pid(), STARVED);
        wait_for("the probes to leave", || {
            (scheduler_hooks(daemon.process.pid()) == 0)
                .then_some(())
                .ok_or("they are attached".into())
        });
        subject.play("");
        let metrics = daemon.wait_for_findings(kind, 1);
        assert_eq!(Daemon::total(&metrics, "lockmon_findings{"), Some(1.0), "{metrics}");
    }
}

/// A lock whose time of release stands still only because nobody was looking.
#[test]
fn a_lock_that_changes_hands_unseen_is_no_long_hold() {
    let lab = Lab::shared();
    let subject = Subject::ready(&lab, "busy.c", "");
    let recording = lab.record(subject.pid(), STARVED);
    watch_past_long_hold();
    let report = recording.stop();
    report.assert_no_finding();
    assert!(report.json["contention"]["locks"][0]["estimated"] == true, "{report}");
}

#[test]
fn the_budget_applies_again_once_no_process_has_uprobes() {
    let lab = Lab::shared();
    let traced = Subject::ready(&lab, "busy.c", "");
    let untraceable = Subject::start(&lab, &Program::new("musl_mutex.c"));
    let _load = Subject::ready(&lab, "busy.c", "");
    let recording =
        lab.record(traced.pid(), &format!("--pid={} --deep {STARVED}", untraceable.pid()));
    sleep(Duration::from_secs(1));
    assert_eq!(scheduler_hooks(recording.pid()), 2);
    traced.signal(Signal::KILL);
    wait_for("the probes to leave", || {
        (scheduler_hooks(recording.pid()) == 0).then_some(()).ok_or("they are attached".into())
    });
}

fn scheduler_hooks(pid: u32) -> usize {
    let descriptors = std::fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap().flatten();
    let infos = Vec::from_iter(descriptors.flat_map(|it| std::fs::read_to_string(it.path())));
    let name_of = |info: &String| {
        let id = info.lines().find_map(|line| line.strip_prefix("prog_id:\t"))?;
        let shown = std::process::Command::new("bpftool").args(["prog", "show", "id", id]).output();
        Some(String::from_utf8_lossy(&shown.unwrap().stdout).into_owned())
    };
    let links = infos.iter().filter(|info| info.contains("link_type:"));
    links.filter_map(name_of).filter(|name| name.contains("name sched_")).count()
}
