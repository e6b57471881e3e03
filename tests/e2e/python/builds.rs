//! The ways in which an interpreter is built, installed and run.

use lockmon_tests::*;

fn play_cycle(lab: &Lab, command: Cmd) -> Subject {
    let subject = Subject::launch(lab, command.arg("-B").arg(python::copy(lab, "locks.py")));
    subject.play("cycle");
    outlast_long_hold();
    subject
}

#[test]
fn embedded_as_a_shared_library() {
    let lab = Lab::shared();
    let program = Program::new("embedded_python.c")
        .flags("-Wl,--no-as-needed -l:libpython3.11.so.1.0")
        .build(&lab);
    let subject = play_cycle(&lab, lab.sh.cmd(program).env("PYTHONHOME", "/usr"));
    check(&lab.inspect(subject.pid(), ""), &subject.truth(Mode::Late));
}

#[test]
fn in_a_virtual_environment_whose_interpreter_is_gone() {
    let lab = Lab::shared();
    lab.run(
        lab.sh.cmd(python::interpreter()).args("-m venv --without-pip --copies env".split(' ')),
    );
    let subject = play_cycle(&lab, lab.sh.cmd(lab.path("env/bin/python")));
    lab.sh.remove_path("env").unwrap();
    check(&lab.inspect(subject.pid(), ""), &subject.truth(Mode::Late));
}

#[test]
fn in_a_container() {
    let lab = Lab::shared();
    let inside = r#"mount -t tmpfs none /mnt && cp "$0" /mnt/python && exec /mnt/python "$@""#;
    let unshare = cmd!(lab.sh, "unshare --pid --mount-proc --kill-child sh -c {inside}");
    let subject = play_cycle(&lab, unshare.arg(python::DEBIANS).env("PYTHONHOME", "/usr"));
    let report = lab.inspect(subject.first_child(), "");
    let finding = report.only_finding("deadlock");
    finding.assert_names(&["cache_lock", "index_lock", "saver"]);
    assert_eq!(finding.culprit_tids().len(), 2);
}

#[test]
fn a_user_asks_about_their_own_script() {
    let lab = Lab::shared();
    let as_nobody =
        cmd!(lab.sh, "setpriv --reuid=65534 --regid=65534 --clear-groups --pdeathsig=keep");
    let subject = play_cycle(&lab, as_nobody.arg(python::interpreter()));
    let ask = |options: &str| {
        let line = format!("inspect --json --pid={} {options}", subject.pid());
        let report =
            Report::of(&lab.finish(lab.unprivileged(lab.monitor_path()).args(line.split(' '))));
        check(&report, &subject.truth(Mode::Late));
    };
    ask(LONG_HOLD);
    let daemon = Daemon::start(&lab, subject.pid(), "--socket=socket --allow-users");
    daemon.wait_for_findings("deadlock", 1);
    ask("--socket=socket");
    let metrics = daemon.metrics();
    assert!(!metrics.contains("cache_lock") && !metrics.contains("locks.py"), "{metrics}");
}
