//! `monitor doctor` tells what is there from what has been taken away.

use lockmon_tests::*;
use serde_json::Value;

pub struct Checkup(Vec<Value>);

#[test]
fn root_has_every_probe() {
    let lab = Lab::shared();
    let checkup = Checkup::of(&lab, lab.monitor(""));
    let probes = "bpf btf ring-buffer task-iterator wait-probes futex-probes uprobes perf-sampling";
    checkup.assert("ok", probes);
    checkup.assert("ok", "memory other-users symbol-helper stacks lock-functions");
}

#[test]
fn a_user_is_told_what_root_would_add() {
    let lab = Lab::shared();
    let checkup = Checkup::of(&lab, lab.unprivileged(lab.monitor_path()));
    checkup.assert("ok", "memory proc-syscall symbol-helper stacks");
    checkup.assert("missing", "bpf other-users");
    checkup.assert("untried", "ring-buffer task-iterator wait-probes uprobes");
    assert!(checkup.check("bpf")["remedy"].as_str().unwrap().contains("root"));
}

#[test]
fn without_btf_no_probe_is_tried() {
    let lab = Lab::shared();
    let checkup = Checkup::of(&lab, lab.monitor_without_btf());
    checkup.assert("missing", "btf");
    checkup.assert("untried", "task-iterator wait-probes futex-probes uprobes");
    checkup.assert("ok", "bpf stacks");
}

#[test]
fn each_feature_that_is_switched_off_shows() {
    let lab = Lab::shared();
    let without = |features| Checkup::of(&lab, lab.monitor("").env("LOCKMON_WITHOUT", features));
    let checkup = without("register-helper,attach-cookies,tracefs,perf-sampling");
    checkup.assert("fallback", "register-helper attach-cookies");
    checkup.assert("optional", "futex-probes");
    checkup.assert("missing", "perf-sampling");
    checkup.assert("ok", "task-iterator wait-probes uprobes");

    without("task-iterator,uprobes").assert("missing", "task-iterator uprobes");
    without("btf-tracepoints").assert("missing", "wait-probes");
    without("ring-buffer").assert("missing", "ring-buffer");
}

#[test]
fn a_low_limit_matters_only_where_maps_are_locked_memory() {
    let lab = Lab::shared();
    let limited =
        |features| lab.monitor_with_little_locked_memory().env("LOCKMON_WITHOUT", features);
    Checkup::of(&lab, limited("btf")).assert("ok", "memory-accounting");
    Checkup::of(&lab, limited("btf,memory-accounting")).assert("missing", "memory-accounting");
}

#[test]
fn system_calls_that_fail_are_named() {
    let lab = Lab::shared();
    let checkup = Checkup::of(&lab, lab.monitor_lacking("bpf,perf_event_open,openat2"));
    checkup.assert("missing", "bpf perf-sampling");
    checkup.assert("optional", "container-debug-files");

    let checkup = Checkup::of(&lab, lab.monitor_lacking("bpf,process_vm_readv"));
    checkup.assert("missing", "memory");
    checkup.assert("untried", "stacks");
}

#[test]
fn symbol_sources_come_and_go() {
    let lab = Lab::shared();
    // Only named, never asked.
    let named = lab.monitor_without_btf().env("DEBUGINFOD_URLS", "file:///nonexistent");
    Checkup::of(&lab, named).assert("ok", "libc-symbols debuginfod");
    let hide = r#"mount -t tmpfs none /usr/lib/debug && LOCKMON_WITHOUT=btf exec "$@""#;
    let hidden = cmd!(lab.sh, "unshare --mount sh -c {hide} sh").arg(lab.monitor_path());
    Checkup::of(&lab, hidden).assert("optional", "libc-symbols debuginfod");
}

#[test]
fn without_proc_the_remedy_is_to_mount_it() {
    let lab = Lab::shared();
    let hide = r#"mount -t tmpfs none /proc && exec "$@" doctor"#;
    let hidden = cmd!(lab.sh, "unshare --mount sh -c {hide} sh").arg(lab.monitor_path());
    let doctor = lab.finish(hidden);
    assert_eq!(doctor.status.code(), Some(2), "{doctor}");
    assert!(doctor.stderr.contains("check that /proc is mounted"), "{doctor}");
}

#[test]
fn the_verdict_comes_first_and_fits_a_terminal() {
    let lab = Lab::shared();
    let doctor = lab.finish(lab.monitor("doctor").env("LOCKMON_WITHOUT", "btf"));
    let verdict = doctor.stdout.split("\n\n").next().unwrap();
    assert!(verdict.contains("Missing: btf"), "{doctor}");
    for text in ["  MISSING   btf: ", "Cost: Only inspect", "Fix: Boot a kernel"] {
        assert!(doctor.stdout.contains(text), "no `{text}` in {doctor}");
    }
    assert!(doctor.stdout.lines().all(|line| line.len() <= 80), "{doctor}");
}

impl Checkup {
    /// Also checks the exit status, and that whatever is absent has its cause, cost and remedy.
    #[track_caller]
    pub fn of(lab: &Lab, monitor: Cmd) -> Self {
        let doctor = lab.finish(monitor.args(["doctor", "--json"]));
        let json: Value =
            serde_json::from_str(&doctor.stdout).unwrap_or_else(|why| panic!("{why}: {doctor}"));
        let checks = json["checks"].as_array().unwrap().clone();
        let is_missing = checks.iter().any(|check| check["status"] == "missing");
        assert_eq!(doctor.status.code(), Some(is_missing.into()), "{doctor}");
        for check in checks.iter().filter(|it| it["status"] != "ok" && it["status"] != "untried") {
            assert!(["cause", "cost", "remedy"].iter().all(|it| check[it].is_string()), "{check}");
        }
        Self(checks)
    }

    pub fn check(&self, name: &str) -> &Value {
        self.0.iter().find(|check| check["name"] == name).unwrap_or_else(|| panic!("no {name}"))
    }

    #[track_caller]
    pub fn assert(&self, status: &str, names: &str) {
        for check in names.split(' ').map(|name| self.check(name)) {
            assert_eq!(check["status"], status, "{check}");
        }
    }
}

#[test]
fn it_ends_with_what_is_watched_and_one_next_step() {
    let lab = Lab::shared();
    let ending = || {
        lab.finish(lab.monitor("doctor --socket=socket"))
            .stdout
            .rsplit("\n\n")
            .next()
            .unwrap()
            .to_owned()
    };
    let before = ending();
    assert!(
        before.starts_with("Watching: nothing") && before.contains("\nNext: start the daemon"),
        "{before}"
    );
    let subject = Subject::ready(&lab, "at_rest.c", "");
    let daemon = Daemon::start(&lab, subject.pid(), "--socket=socket");
    daemon.wait_for_a_look();
    let after = ending();
    assert!(after.contains("(1 process).\nNext: see its locks"), "{after}");
    assert_eq!(Daemon::total(&daemon.metrics(), "lockmon_socket_refusals_total"), Some(0.0));
}

#[test]
fn a_terminal_shows_progress_during_a_long_wait() {
    let lab = Lab::shared();
    lab.run(cmd!(lab.sh, "mkfifo report.json"));
    Terminal::start(&lab, lab.monitor("show report.json")).wait_for_screen(&[" s: reading"]);
}
