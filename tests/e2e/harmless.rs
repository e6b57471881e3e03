//! Watching changes nothing, and leaves nothing behind.

use std::collections::BTreeSet;
use std::fs;
use std::thread::sleep;
use std::time::Duration;

use lockmon_tests::*;

#[test]
fn sigint_leaves_nothing_attached() {
    assert_clean_exit(Signal::INT);
}

#[test]
fn sigkill_leaves_nothing_attached() {
    assert_clean_exit(Signal::KILL);
}

#[test]
fn ctrl_z_takes_the_breakpoints_out_until_the_monitor_goes_on() {
    let lab = Lab::shared();
    let subject = Subject::start(&lab, &Program::new("cycle.c"));
    let code = libc_code(subject.pid());
    let recording = lab.record(subject.pid(), "--deep");
    recording.signal(Signal::TSTP);
    wait_for("the monitor to stop", || {
        let status = fs::read_to_string(format!("/proc/{}/status", recording.pid())).unwrap();
        status.contains("T (stopped)").then_some(()).ok_or(status)
    });
    assert!(libc_code(subject.pid()) == code, "a breakpoint was left");

    recording.signal(Signal::CONT);
    await_breakpoints(subject.pid(), &code, true);
    recording.stop().assert_no_finding();
}

#[test]
fn a_stopped_monitor_loses_its_breakpoints_and_trusts_no_hold_from_before() {
    for without in ["", "uprobe-links"] {
        let lab = Lab::shared();
        lab.sh.set_var("LOCKMON_WITHOUT", without);
        let subject = Subject::start(&lab, &Program::new("lapse.c"));
        let code = libc_code(subject.pid());
        let recording = lab.record(subject.pid(), "--deep --budget=off");
        subject.play("");
        recording.signal(Signal::STOP);
        await_breakpoints(subject.pid(), &code, false);
        subject.send_line("");
        subject.wait_for_line("replaced");
        sleep(Duration::from_secs(2));

        recording.signal(Signal::CONT);
        await_breakpoints(subject.pid(), &code, true);
        watch_past_long_hold();
        let report = recording.stop();
        let former: u32 = subject.wait_for_line("former ")["former ".len()..].parse().unwrap();
        assert!(
            !report
                .only_finding("long_hold|starvation|stuck_wait")
                .culprit_tids()
                .contains(&former),
            "{report}"
        );
        report.assert_note(" s in ");
        assert!(libc_code(subject.pid()) == code, "a breakpoint outlasted the monitor");
    }
}

#[test]
fn a_child_that_is_not_watched_does_not_keep_its_parents_breakpoints() {
    let lab = Lab::shared();
    let subject = Subject::start(&lab, &Program::new("lapse.c"));
    let code = libc_code(subject.pid());
    lab.sh.write_file("config", "schedulers = false\n[defaults]\nfollow_forks = false").unwrap();
    let _daemon = Daemon::start(&lab, subject.pid(), "--deep --budget=off --config=config");
    await_breakpoints(subject.pid(), &code, true);
    subject.play("fork");
    await_breakpoints(subject.first_child(), &code, false);
    assert!(libc_code(subject.pid()) != code, "the parent lost its own");
}

#[test]
fn futex_tracepoints_leave_the_mounts_alone() {
    let lab = Lab::shared();
    let subject = Subject::ready(&lab, "busy.c", "");
    // A stand-in for a host, with shared mounts as under systemd, so that any leak shows.
    let host = Namespace::new(&lab);
    lab.run(host.command("mount --make-rshared /"));
    let mounts = || lab.run(host.command("cat /proc/self/mountinfo"));
    let before = mounts();

    let record = host.command("").arg(lab.monitor_path()).args(["record", "--wait-source=futex"]);
    let recording = lab.start(record.args(subject.pid_options()));
    recording.wait_for_line("watching");
    assert_eq!(mounts(), before);
    recording.signal(Signal::KILL);
    recording.finish();
    assert_eq!(mounts(), before);
}

#[test]
fn exceptions_and_cancellation_behave_the_same() {
    let lab = Lab::shared();
    let binary = Program::new("unwinding.cpp").build(&lab);
    let [unwatched, watched] = [false, true].map(|watch| {
        let subject = Subject::launch(&lab, lab.sh.cmd(&binary));
        let recording = watch.then(|| lab.record(subject.pid(), "--deep --budget=off"));
        subject.send_line("");
        let finished = subject.finish();
        assert!(finished.status.success(), "{finished}");
        if let Some(recording) = recording {
            recording.report().assert_no_finding();
        }
        finished.stdout
    });
    assert_eq!(unwatched.matches("destructor ran").count(), 2);
    assert_eq!(watched, unwatched);
}

#[test]
fn inspect_wakes_no_thread() {
    let lab = Lab::shared();
    let subject = Subject::ready(&lab, "cycle.c", "");
    outlast_long_hold();
    let script = format!("cat /proc/{}/task/*/status | grep ctxt_switches", subject.pid());
    let switches = || lab.run(cmd!(lab.sh, "sh -c {script}"));
    let before = switches();
    for options in ["", "--no-bpf"] {
        lab.inspect(subject.pid(), options).only_finding("deadlock");
    }
    assert_eq!(switches(), before);
}

/// `CYCLES=200 cargo xtask test cycles_of` is the long form.
#[test]
fn cycles_of_attach_and_sigkill_leave_the_target_sound() {
    const PROBES: [&str; 3] = ["--deep --budget=off", "--deep", "--wait-source=futex"];
    let cycles = std::env::var("CYCLES").map_or(6, |count| count.parse().unwrap());
    let lab = Lab::shared();
    let subject = Subject::ready(&lab, "self_check.c", "");
    let code = libc_code(subject.pid());
    for cycle in 0..cycles {
        let probes = PROBES[cycle % PROBES.len()];
        let monitor =
            lab.start(lab.monitor(&format!("record {probes}")).args(subject.pid_options()));
        // Every other kill comes while the probes are still being attached.
        if cycle % 2 == 0 {
            monitor.wait_for_line("watching");
            assert!(!probes.contains("off") || libc_code(subject.pid()) != code, "no breakpoint");
            sleep(Duration::from_millis(cycle as u64 * 37 % 300));
        } else {
            while bpf_programs(monitor.pid()).is_empty() {
                assert!(monitor.is_running(), "{monitor}");
                sleep(Duration::from_millis(1));
            }
            sleep(Duration::from_millis(cycle as u64 * 37 % 600));
        }
        let programs = bpf_programs(monitor.pid());
        monitor.signal(Signal::KILL);
        assert_eq!(monitor.finish().status.code(), None, "{monitor}");
        assert_left_alone(&lab, &subject, &code, programs);
    }
    assert!(!subject.stdout().contains("failed"), "{}", *subject);
}

fn assert_clean_exit(signal: Signal) {
    let lab = Lab::shared();
    let subject = Subject::ready(&lab, "busy.c", "");
    let code = libc_code(subject.pid());
    let recording = lab.record(subject.pid(), "--deep --budget=off");
    let programs = bpf_programs(recording.pid());
    assert!(!programs.is_empty(), "the monitor holds no BPF program");
    assert!(libc_code(subject.pid()) != code, "no breakpoint was placed");

    recording.signal(signal);
    recording.finish();
    assert_left_alone(&lab, &subject, &code, programs);
}

fn assert_left_alone(lab: &Lab, subject: &Subject, code: &[u8], programs: BTreeSet<String>) {
    await_breakpoints(subject.pid(), code, false);
    for id in programs {
        wait_for("a BPF program to go", || {
            let shown = lab.finish(cmd!(lab.sh, "bpftool prog show id {id}"));
            shown.stderr.contains("No such file").then_some(()).ok_or(shown.to_string())
        });
    }
    let turns = subject.stdout().len();
    wait_for("the program to go on", || {
        (subject.stdout().len() > turns).then_some(()).ok_or("it is silent".into())
    });
    assert!(subject.is_running());
}

#[track_caller]
fn await_breakpoints(pid: u32, original: &[u8], present: bool) {
    wait_for(if present { "breakpoints" } else { "the breakpoints to go" }, || {
        ((libc_code(pid) != original) == present).then_some(()).ok_or("libc has not changed".into())
    });
}

fn bpf_programs(pid: u32) -> BTreeSet<String> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap().flatten();
    let infos: String = descriptors.flat_map(|entry| fs::read_to_string(entry.path())).collect();
    infos.lines().filter_map(|line| line.strip_prefix("prog_id:\t")).map(String::from).collect()
}

/// An allocator can turn them off for a process, and its children inherit that.
#[test]
fn a_command_that_is_started_keeps_its_huge_pages() {
    let lab = Lab::shared();
    let script = "grep THP_enabled /proc/self/status >setting";
    let record = lab.monitor("record -- sh -c").arg(script).env("MIMALLOC_ALLOW_THP", "0");
    lab.finish(record);
    assert_eq!(lab.sh.read_file("setting").unwrap(), "THP_enabled:\t1\n");
}
