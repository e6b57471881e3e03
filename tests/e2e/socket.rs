//! Asking the daemon, as root and as ordinary users.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use lockmon_tests::*;

const OPEN: &str = "--socket=socket --allow-users";

fn as_user(lab: &Lab, uid: u32) -> Cmd<'_> {
    let uid = uid.to_string();
    cmd!(lab.sh, "setpriv --reuid={uid} --regid={uid} --clear-groups --pdeathsig=keep")
}

/// A command of the monitor's that goes through the socket.
fn ask<'lab>(lab: &'lab Lab, uid: u32, command: &str, pid: u32) -> Cmd<'lab> {
    let (monitor, copy) = (lab.monitor_path(), lab.path("monitor"));
    if !copy.exists() {
        lab.run(cmd!(lab.sh, "install {monitor} {copy}"));
    }
    let line = format!("{command} --pid={pid} --socket={}", lab.path("socket").display());
    as_user(lab, uid).arg(copy).args(line.split(' '))
}

#[track_caller]
fn assert_refused(asked: &Finished, reason: &str) {
    assert_eq!((asked.status.code(), &*asked.stdout), (Some(2), ""), "{asked}");
    assert!(asked.stderr.contains(reason), "{asked}");
}

#[test]
fn a_user_sees_their_own_stacks_and_nobody_elses() {
    let lab = Lab::shared();
    let program = Program::new("cycle.c").build(&lab);
    lab.run(cmd!(lab.sh, "install -m 711 {program} unreadable"));
    let [mine, theirs] =
        [4242, 4243].map(|uid| Subject::launch(&lab, as_user(&lab, uid).arg(&program)));
    // Running a file that it cannot read makes a process non-dumpable.
    let sealed = Subject::launch(&lab, as_user(&lab, 4242).args(["env", "./unreadable"]));
    [&mine, &theirs, &sealed].iter().for_each(|subject| subject.play(""));
    let daemon = Daemon::start(&lab, theirs.pid(), OPEN);
    daemon.wait_for_findings("deadlock", 1);

    let report = Report::of(&lab.finish(ask(&lab, 4242, "inspect --json", mine.pid())));
    report.only_finding("deadlock").assert_names(&["north_lock"]);
    assert!(!report.to_string().contains("withheld"), "{report}");
    assert_eq!(report.json["processes"].as_array().unwrap().len(), 1, "{report}");
    for pid in [theirs.pid(), sealed.pid(), daemon.process.pid(), 4_200_000] {
        assert_refused(&lab.finish(ask(&lab, 4242, "inspect", pid)), "wholly yours");
    }
    for uid in [4243, 0] {
        Report::of(&lab.finish(ask(&lab, uid, "inspect --json", theirs.pid())))
            .only_finding("deadlock");
    }
    let terminal = Terminal::start(&lab, ask(&lab, 4242, "top", mine.pid()));
    terminal.wait_for_screen(&["DEADLOCK", "north_lock", "from the daemon"]);
    // What a user asks about pages nobody.
    assert_eq!(Daemon::total(&daemon.metrics(), "lockmon_findings{"), Some(1.0));
}

#[test]
fn a_lock_or_a_child_reveals_no_other_process() {
    let lab = Lab::shared();
    lab.run(cmd!(lab.sh, "sh -c 'umask 0; touch lock'"));
    let holder =
        lab.start(as_user(&lab, 4243).args(["flock", "lock", "sh", "-c", "echo held; read _"]));
    holder.wait_for_line("held");
    let waiter = lab.start(as_user(&lab, 4242).args(["flock", "lock", "true"]));
    let daemon = Daemon::start(&lab, waiter.pid(), OPEN);
    daemon.wait_for_findings("long_hold", 1);
    let report = Report::of(&lab.finish(ask(&lab, 4242, "inspect --json", waiter.pid())));
    let finding = report.only_finding("long_hold");
    finding.assert_names(&["another user's process"]);
    assert_eq!(finding.victim_tids(), [waiter.pid()].into());
    assert!(
        finding.culprit_tids().is_empty() && !finding.names(&holder.pid().to_string()),
        "{finding}"
    );

    let parent = lab.start(as_user(&lab, 4242).args(["sh", "-c", "sleep 77; true"]));
    let names_child = |uid, pid| lab.run(ask(&lab, uid, "inspect", pid)).contains("sleep 77");
    wait_for("the child", || names_child(0, parent.pid()).then_some(()).ok_or(String::new()));
    assert!(names_child(4242, parent.pid()));
    let script = "setpriv --reuid=4243 sleep 77 & exec setpriv --reuid=4242 --regid=4242 --clear-groups perl -e wait";
    let parent = lab.start(cmd!(lab.sh, "sh -c {script}"));
    wait_for("the child", || names_child(0, parent.pid()).then_some(()).ok_or(String::new()));
    assert!(!names_child(4242, parent.pid()));
}

#[test]
fn a_users_own_text_is_whole_and_reaches_no_metric() {
    let lab = Lab::shared();
    let path = lab.path("hunter2 shared with friends");
    lab.run(cmd!(lab.sh, "install -m 666 /dev/null {path}"));
    lab.run(cmd!(lab.sh, "install /usr/bin/flock hunter2"));
    let flock =
        || as_user(&lab, 4242).args(["env", "SLURM_JOB_ID=hunter2", "./hunter2"]).arg(&path);
    let holder = lab.start(flock().args(["sh", "-c", "echo held; read _"]));
    holder.wait_for_line("held");
    let waiter = lab.start(flock().arg("true"));
    let daemon = Daemon::start(&lab, waiter.pid(), OPEN);
    assert!(!daemon.wait_for_findings("long_hold", 1).contains("hunter2"));
    let report = Report::of(&lab.finish(ask(&lab, 4242, "inspect --json", waiter.pid())));
    let summary = &report.only_finding("long_hold").summary;
    assert!(summary.contains("shared with friends") && summary.contains("has waited"), "{summary}");
}

#[test]
fn users_need_permission_and_have_a_limit() {
    let lab = Lab::shared();
    let subject = Subject::ready(&lab, "at_rest.c", "");
    let closed = Daemon::start(&lab, subject.pid(), "--socket=socket");
    assert_refused(&lab.finish(ask(&lab, 4242, "inspect", subject.pid())), "Permission denied");
    drop(closed);

    let _open = Daemon::start(&lab, subject.pid(), OPEN);
    let crowd =
        Vec::from_iter((0..40).map(|_| lab.start(ask(&lab, 4242, "inspect", subject.pid()))));
    assert!(crowd.iter().any(|client| client.finish().stderr.contains("too many requests")));
    assert_refused(&lab.finish(ask(&lab, 4243, "inspect", subject.pid())), "wholly yours");
}

#[test]
fn bad_requests_are_refused_and_root_gets_the_history() {
    let lab = Lab::shared();
    let subject = Subject::ready(&lab, "busy.c", "");
    let daemon = Daemon::start(&lab, subject.pid(), "--socket=socket");
    let _silent = UnixStream::connect(lab.path("socket")).unwrap();
    let future = "{\"version\":99,\"pid_namespace\":0,\"body\":0}\n";
    for (request, reason) in [("hello\n", "not a request"), (future, "version 1")] {
        let (mut stream, mut reply) =
            (UnixStream::connect(lab.path("socket")).unwrap(), String::new());
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        assert!(reply.contains(reason), "{reply}");
    }
    daemon.wait_for_series("lockmon_lock_wait_seconds_count{", |count| count > 0.0);
    let report = Report::of(&lab.finish(ask(&lab, 0, "inspect --json", subject.pid())));
    assert!(report.contention().locks.iter().any(|lock| lock.name == "ledger_lock"), "{report}");
}
