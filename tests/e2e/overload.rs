//! More than the probes can take: a deadlock is still found, and no false one.

use lockmon_tests::*;

#[test]
fn with_the_ring_buffer_and_the_maps_full() {
    let lab = Lab::exclusive();
    let subject = Subject::start(&lab, &Program::new("storm.c"));
    let recordings =
        ["--probes=waits", "--deep --budget=off"].map(|probes| lab.record(subject.pid(), probes));
    // A stopped monitor loses its uprobes, so only this one sees the holds.
    let running = lab.record(subject.pid(), "--deep --budget=off");
    let daemon = Daemon::start(&lab, subject.pid(), "");
    let monitors = [&*recordings[0], &*recordings[1], &daemon.process];

    // With nobody to empty them, they are still full when the cycle forms.
    monitors.iter().for_each(|monitor| monitor.signal(Signal::STOP));
    subject.play("locks");
    outlast_long_hold();
    subject.send_line("");
    subject.wait_for_line("stuck");
    monitors.iter().for_each(|monitor| monitor.signal(Signal::CONT));

    daemon.wait_for_series("lockmon_map_full_total{map=\"waits\"", |count| count > 0.0);
    assert_only_a_deadlock_opened(&daemon);
    let reports = recordings.each_ref().map(|recording| {
        recording.wait_for_line("DEADLOCK");
        recording.stop()
    });
    for report in &reports {
        check(report, &subject.truth(Mode::Late));
        report.assert_note("the ring buffer was full");
        report.assert_note("waits: too many locks");
    }
    reports[1].assert_note("too many to rank");
    reports[1].assert_note("while the monitor was held up");
    running.wait_for_line("DEADLOCK");
    let report = running.stop();
    check(&report, &subject.truth(Mode::Late));
    report.assert_note("holds: too many locks");
}

#[test]
fn in_a_storm_of_forks_and_threads() {
    let lab = Lab::exclusive();
    let subject = Subject::start(&lab, &Program::new("storm.c"));
    let recording = lab.record(subject.pid(), "--deep");
    let daemon = Daemon::start(&lab, subject.pid(), "");
    subject.play("forks threads");
    outlast_long_hold();
    subject.send_line("");
    subject.wait_for_line("stuck");

    assert_only_a_deadlock_opened(&daemon);
    recording.wait_for_line("DEADLOCK");
    let truth = subject.truth(Mode::Late);
    check(&recording.stop(), &truth);
    check(&lab.inspect(subject.pid(), "--tree"), &truth);
    check(&lab.inspect(subject.pid(), "--no-bpf"), &truth);
    assert!(subject.is_running(), "the program died: {}", *subject);
    subject.signal(Signal::KILL);
    daemon.wait_for_series("lockmon_target_processes", |count| count == 0.0);
}

#[track_caller]
fn assert_only_a_deadlock_opened(daemon: &Daemon) {
    let metrics = daemon.wait_for_findings("deadlock", 1);
    let opened = Daemon::total(&metrics, "lockmon_findings_opened_total");
    assert_eq!(opened, Some(1.0), "{}", daemon.process);
}
