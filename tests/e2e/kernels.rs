//! Each kernel feature is taken away, and the monitor falls back or says what it lacks.

use crate::doctor::Checkup;
use lockmon_tests::*;

/// What came with Linux 5.15, and so cannot be counted on in RHEL 8.
const RECENT: &str = "register-helper,attach-cookies";

cases! {
    old_kernel: [late, waits, live] Case::new("batch_server.c", "").without(RECENT);
    old_kernel_frame_pointers: [late]
        Case::new("batch_server.c", "").compiled_with("-O0").without(RECENT);
    old_kernel_readers: [live] Case::new("held.c", "read try").without(RECENT);
    old_kernel_exec: [live]
        Case::new("reader_history.c", "exec").compiled_with("-no-pie").without(RECENT);
    one_link_for_each_uprobe: [live] Case::new("held.c", "read try").without("uprobe-links");
    no_iterator: [live] Case::new("cycle.c", "").without("task-iterator");
    undated_lost_wakeup: [late] Case::new("ownerless.c", "lost").without("proc-sched");
    undated_full_pipe: [late, daemon] Case::new("pipes.c", "output").without("proc-sched");
    undated_chain: [late] Case::new("pipes.c", "output shell").without("proc-sched");
    undated_idle_pair: [late] Case::new("sockets.c", "idle").without("proc-sched");
    undated_slow_reader: [late] Case::new("pipes.c", "slow").without("proc-sched");
    old_kernel_futex_source: [waits]
        Case::new("cycle.c", "").options("--wait-source=futex").without(RECENT);
}

#[test]
fn without_cookies_probes_at_one_page_offset_stay_apart() {
    Case::new("page_aligned.c", "").without("attach-cookies").live();
}

#[test]
fn without_the_iterator_waits_and_holds_are_still_traced() {
    let report = record("--deep --budget=off", "task-iterator");
    assert!(!report.contention().holds.is_empty(), "{report}");
    report.assert_note("task iterator");
}

#[test]
fn without_uprobes_the_waits_remain() {
    record("--deep", "uprobes").assert_note("Cannot use uprobes");
}

#[test]
fn without_tracefs_the_scheduler_times_the_waits() {
    record("--wait-source=futex", "tracefs").assert_note("scheduler's tracepoints");
}

#[test]
fn without_the_basics_record_refuses_and_inspect_goes_on() {
    let lab = Lab::shared();
    let subject = Subject::ready(&lab, "cycle.c", "");
    for (feature, cause) in [("ring-buffer", "ring buffer"), ("btf-tracepoints", "tracepoint")] {
        let without = |command| {
            lab.monitor(command).args(subject.pid_options()).env("LOCKMON_WITHOUT", feature)
        };
        assert_refuses(&lab, without("record"), cause);
        check(&lab.report(without("inspect")), &subject.truth(Mode::Late));
    }
}

#[test]
fn without_perf_a_running_holder_is_still_named() {
    let lab = Lab::exclusive();
    let subject = Subject::ready(&lab, "activity.c", "compute");
    let inspect = lab.monitor("inspect").args(subject.pid_options());
    let report = lab.report(inspect.env("LOCKMON_WITHOUT", "perf-sampling"));
    check(&report, &subject.truth(Mode::Late).with("words", &[]));
    report.assert_note("Cannot sample running threads");
}

#[test]
fn without_recent_system_calls_inspect_works_and_the_helper_inherits_nothing() {
    let lab = Lab::shared();
    let subject = Subject::ready(&lab, "cycle.c", "");
    let lacking = || lab.monitor_lacking("bpf,close_range,openat2");
    let report = lab.report(lacking().arg("inspect").args(subject.pid_options()));
    check(&report, &subject.truth(Mode::Late));

    let record = lacking().args(["record", "--probes=look"]).args(subject.pid_options());
    let record = std::process::Command::from(record);
    let leak = cmd!(lab.sh, "sh -c").args([r#"exec "$@" 9>secret"#, "sh"]);
    let strace = lab.start(leak.arg(record.get_program()).args(record.get_args()));
    strace.wait_for_line("watching");
    let monitor = strace.first_child();
    let helper = lab.sh.read_file(format!("/proc/{monitor}/task/{monitor}/children")).unwrap();
    let files = |pid: &str| lab.run(cmd!(lab.sh, "ls -l /proc/{pid}/fd/"));
    assert!(files(&monitor.to_string()).contains("secret"));
    assert!(!files(helper.trim()).contains("secret"));
}

#[test]
fn little_locked_memory_is_enough_or_is_named() {
    let lab = Lab::shared();
    let subject = Subject::ready(&lab, "cycle.c", "");
    let limited = || lab.monitor_with_little_locked_memory();
    let checkup = Checkup::of(&lab, limited().env("LOCKMON_WITHOUT", "btf"));
    let record = limited().args(["record", "--duration=2s"]).args(subject.pid_options());
    if checkup.check("memory-accounting")["status"] == "ok" {
        check(&lab.report(record), &subject.truth(Mode::Late));
    } else {
        assert_refuses(&lab, record, "ulimit -l");
    }
}

#[test]
fn probes_that_misread_the_kernel_are_never_believed() {
    let lab = Lab::shared();
    let subject = Subject::ready(&lab, "cycle.c", "");
    // A task's state is looked for where a pointer is.
    let btf = std::fs::read("/sys/kernel/btf/vmlinux").unwrap();
    lab.sh.write_file("vmlinux", swap(btf, b"\0__state\0", b"\0ptraced\0")).unwrap();
    let misled = |arguments: &str| {
        let script = r#"mount --bind vmlinux /sys/kernel/btf/vmlinux && exec "$@""#;
        let monitor = cmd!(lab.sh, "unshare --mount sh -c {script} sh").arg(lab.monitor_path());
        monitor.args(arguments.split(' ')).args(subject.pid_options())
    };
    assert_refuses(&lab, misled("record"), "misread a wait of our own");
    for arguments in ["inspect --bpf", "record --wait-source=futex --duration=2s"] {
        let report = lab.report(misled(arguments));
        check(&report, &subject.truth(Mode::Late));
        report.assert_note("misread our own thread");
    }
}

#[test]
fn a_misspelt_feature_is_refused() {
    let lab = Lab::shared();
    let subject = Subject::ready(&lab, "at_rest.c", "");
    let inspect = lab.monitor("inspect").args(subject.pid_options());
    assert_refuses(&lab, inspect.env("LOCKMON_WITHOUT", "uprobes,cookies"), "`cookies`");
}

/// Records a contended lock, whose waits the probes must see.
fn record(options: &str, without: &str) -> Report {
    let lab = Lab::shared();
    lab.sh.set_var("LOCKMON_WITHOUT", without);
    let subject = Subject::start(&lab, &Program::new("known_blame.c"));
    let recording = lab.record(subject.pid(), options);
    subject.play("");
    let report = recording.report();
    assert!(report.contention().locks.iter().any(|it| it.name.contains("ledger")), "{report}");
    report
}

#[track_caller]
fn assert_refuses(lab: &Lab, command: Cmd, cause: &str) {
    let monitor = lab.finish(command);
    assert_eq!((monitor.status.code(), monitor.stderr.lines().count()), (Some(2), 1), "{monitor}");
    assert!(monitor.stderr.contains(cause) && monitor.stderr.contains("; "), "{monitor}");
}

fn swap<const N: usize>(mut bytes: Vec<u8>, one: &[u8; N], other: &[u8; N]) -> Vec<u8> {
    let find = |name| bytes.windows(N).rposition(|it| it == name).expect("the name is in the BTF");
    let (first, second) = (find(one), find(other));
    bytes[first..][..N].copy_from_slice(other);
    bytes[second..][..N].copy_from_slice(one);
    bytes
}
