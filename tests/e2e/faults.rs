//! Things that happen to the monitor, or to its target, and must not mislead it.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use lockmon_tests::*;

const OPENED: &str = "lockmon_findings_opened_total";

#[test]
fn a_reused_pid_is_watched_only_if_it_is_a_fork() {
    let lab = Lab::shared();
    let namespace = Namespace::with_own_pids(&lab);
    let program = Program::new("reused_pid.c").build(&lab);
    let parent = Subject::launch(&lab, namespace.command("").arg(program));
    let record = |pid: u32| {
        let command = namespace.command("").arg(lab.monitor_path());
        let recording = lab.start(command.args(["record", "--json", &format!("--pid={pid}")]));
        recording.wait_for_line("watching");
        recording
    };
    let of_family = record(namespace.inner_pid(&parent));
    parent.play("");
    let child = parent.truth(Mode::Late).number("pid") as u32;
    let of_child = record(child);
    let daemon = Daemon::searching(&lab, &namespace, &format!("--pid={child}"));
    daemon.wait_for_series("lockmon_target_processes", |count| count == 1.0);

    // So that none of them sees the PID while it is free.
    let monitors = [&of_family, &of_child, &daemon.process];
    monitors.iter().for_each(|monitor| namespace.freeze(monitor));
    parent.send_line("");
    parent.wait_for_line("replaced");
    monitors.iter().for_each(|monitor| namespace.thaw(monitor));

    Report::of(&of_child.finish()).assert_no_finding();
    of_family.wait_for_line("DEADLOCK");
    namespace.signal(&of_family, Signal::INT);
    check(&Report::of(&of_family.finish()), &parent.truth(Mode::Late));
    let metrics = daemon.wait_for_series("lockmon_target_processes", |count| count == 0.0);
    assert_eq!(Daemon::total(&metrics, OPENED), Some(0.0), "{}", daemon.process);
}

#[test]
fn a_wedged_target_is_unknown_and_hides_no_other() {
    let lab = Lab::shared();
    let wedged = Subject::ready(&lab, "wedged.c", "");
    let inspect = |options: &str| {
        let ended = lab.finish(lab.monitor(options).args(wedged.pid_options()));
        assert!(ended.status.code() == Some(2) && ended.stderr.contains("no verdict"), "{ended}");
        ended.stdout
    };
    let report = Report::parse(&inspect("inspect --json"));
    report.assert_no_finding();
    report.assert_note("blocks in the kernel");
    assert_eq!(report.json["processes"][0]["unreadable"], true, "{report}");
    let text = inspect("inspect");
    assert!(text.starts_with("UNKNOWN"), "{text}");
    let frame = lab.run(lab.monitor("top -n1").args(wedged.pid_options()));
    assert!(frame.contains("Unknown:") && !frame.contains("No finding"), "{frame}");

    let other = Subject::start(&lab, &Program::new("cycle.c"));
    let daemon = Daemon::start(&lab, wedged.pid(), &format!("--pid={}", other.pid()));
    let recording = lab.record(wedged.pid(), "--deep");
    daemon.process.wait_for_line("blocks in the kernel");
    let failed = "lockmon_probe_state{target=\"process\",state=\"failed\"}";
    daemon.wait_for_series(failed, |value| value == 1.0);
    other.play("");
    daemon.wait_for_findings("deadlock", 1);

    wedged.send_line("");
    daemon.wait_for_findings("deadlock", 2);
    daemon.wait_for_series(failed, |value| value == 0.0);
    recording.wait_for_line("DEADLOCK");
    check(&recording.stop(), &wedged.truth(Mode::Late));
}

#[test]
fn a_stop_of_the_monitor_opens_and_clears_nothing() {
    let lab = Lab::shared();
    let (busy, held) = (Subject::ready(&lab, "busy.c", ""), Subject::ready(&lab, "held.c", ""));
    let recording = lab.record(busy.pid(), "--deep --budget=off");
    let daemon = Daemon::start(&lab, busy.pid(), &format!("--pid={}", held.pid()));
    daemon.wait_for_findings("long_hold", 1);
    for _ in 0..2 {
        [&*recording, &daemon.process].iter().for_each(|it| it.signal(Signal::STOP));
        watch_past_long_hold();
        [&*recording, &daemon.process].iter().for_each(|it| it.signal(Signal::CONT));
        daemon.wait_for_a_look();
    }
    let report = recording.stop();
    report.assert_no_finding();
    assert!(!report.notes.concat().contains("blocks"), "{:?}", report.notes);
    assert_eq!(Daemon::total(&daemon.metrics(), OPENED), Some(1.0), "{}", daemon.process);
    assert!(!daemon.process.stderr().contains("cleared"), "{}", daemon.process);
}

#[test]
fn a_stop_in_the_middle_of_unwinding_costs_no_names() {
    let lab = Lab::shared();
    let subject = Subject::start(&lab, &Program::new("cycle.c"));
    let recording = lab.record(subject.pid(), "--probes=waits");
    let helper = recording.first_child().to_string();
    let signal_helper =
        |name: &str| lab.run(cmd!(lab.sh, "sh -c").arg(format!("kill -{name} {helper}")));
    signal_helper("STOP");
    subject.play("");
    sleep(Duration::from_secs(1));
    recording.signal(Signal::STOP);
    // Longer than the helper is given for a request.
    sleep(Duration::from_secs(10));
    recording.signal(Signal::CONT);
    sleep(Duration::from_millis(200));
    signal_helper("CONT");

    recording.wait_for_line("DEADLOCK");
    let report = recording.stop();
    check(&report, &subject.truth(Mode::Late));
    assert!(!report.notes.concat().contains("helper"), "{:?}", report.notes);
}

#[test]
fn a_clock_step_neither_pages_nor_holds_up_a_page() {
    const DAY: i64 = 86_400;
    const ATTEMPTS: &str = "lockmon_alert_deliver";
    let lab = Lab::shared();
    let namespace = Namespace::with_own_pids(&lab);
    let shim = Program::new("clock_step.c").flags("-shared -fPIC").build(&lab);
    let [held, cycle] = ["held.c", "cycle.c"].map(|file| {
        Subject::launch(&lab, namespace.command("").arg(Program::new(file).build(&lab)))
    });
    // Nothing listens in this network, and an attempt is all that counts.
    let config = "alertmanager = {urls = ['http://127.0.0.1:9093'], page_after = '1h'}";
    lab.sh.write_file("lockmon.toml", config).unwrap();
    let daemon = {
        let _preload = lab.sh.push_env("LD_PRELOAD", shim);
        let _file = lab.sh.push_env("CLOCK_STEP_FILE", lab.path("step"));
        let [held, cycle] = [&held, &cycle].map(|subject| namespace.inner_pid(subject));
        let options = format!("daemon {LONG_HOLD} --config=lockmon.toml --pid={held},{cycle}");
        // The static binary loads no library.
        let monitor = namespace.command("").arg(lab.dynamic_monitor_path());
        Daemon::launch(
            &lab,
            Some(&namespace),
            monitor.args(options.split(' ')).arg("--state-dir=incidents"),
        )
    };
    held.play("");
    daemon.wait_for_findings("long_hold", 1);

    for step in [DAY, -DAY] {
        lab.sh.write_file("next", step.to_string()).unwrap();
        std::fs::rename(lab.path("next"), lab.path("step")).unwrap();
        let stepped = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() + step as f64;
        daemon.wait_for_series("lockmon_last_look_timestamp", |at| (at - stepped).abs() < 3600.0);
        daemon.wait_for_a_look();
        let metrics = daemon.wait_for_a_look();
        let counts = [OPENED, ATTEMPTS].map(|series| Daemon::total(&metrics, series));
        assert_eq!(counts, [Some(1.0), Some(0.0)], "{}", daemon.process);
        let oldest = Daemon::total(&metrics, "lockmon_oldest_wait_seconds").unwrap();
        assert!((1.0..3600.0).contains(&oldest), "{metrics}");
    }
    cycle.play("");
    daemon.wait_for_series(ATTEMPTS, |count| count > 0.0);
}

#[test]
fn monitors_of_one_target_agree_and_outlive_each_other() {
    let lab = Lab::shared();
    let subject = Subject::start(&lab, &Program::new("cycle.c"));
    let [first, killed, last] = [(); 3].map(|()| lab.record(subject.pid(), "--deep --budget=off"));
    let daemon = Daemon::start(&lab, subject.pid(), "");
    killed.signal(Signal::KILL);
    killed.finish();
    subject.play("");

    daemon.wait_for_findings("deadlock", 1);
    watch_past_long_hold();
    let reports = [first.stop(), last.stop()];
    reports.iter().for_each(|report| check(report, &subject.truth(Mode::Live)));
    assert_eq!(reports[0].findings[0].id, reports[1].findings[0].id);
}
