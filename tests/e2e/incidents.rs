//! What the daemon leaves on disk.

use std::time::{Duration, Instant};

use lockmon_tests::*;

const SAVING: &str = "--state-dir=incidents";

#[test]
fn a_restart_neither_loses_nor_repeats_one_but_a_recurrence_is_new() {
    let lab = Lab::shared();
    let subject = Subject::ready(&lab, "held.c", "");
    let first = Daemon::start(&lab, subject.pid(), SAVING);
    first.process.wait_for_line("saved");
    let saved = Daemon::incidents(&lab);
    drop(first);

    let second = Daemon::start(&lab, subject.pid(), SAVING);
    second.process.wait_for_line("continued");
    assert_eq!((Daemon::incidents(&lab), saved.len()), (saved, 1));

    // A stopped waiter is not blocked.
    subject.signal(Signal::STOP);
    second.wait_for_findings("long_hold", 0);
    subject.signal(Signal::CONT);
    second.process.wait_for_line("saved");
    let both = Daemon::incidents(&lab);
    let cleared = Vec::from_iter(both.iter().map(|head| head["cleared"].is_string()));
    assert_eq!(cleared, [true, false], "{both:?}");
}

#[test]
fn a_copy_is_readable_elsewhere_and_hostile_names_stay_text() {
    let lab = Lab::shared();
    let binary = lab.path("a\"\n\x1b]0;b\x07");
    std::fs::rename(Program::new("cycle.c").build(&lab), &binary).unwrap();
    let subject = Subject::launch(&lab, lab.sh.cmd(binary));
    subject.play("escapes");
    let daemon = Daemon::start(&lab, subject.pid(), &format!("{SAVING} --socket=socket"));
    daemon.process.wait_for_line("saved");
    let id = Daemon::incidents(&lab)[0]["id"].as_str().unwrap().to_owned();
    lab.run(cmd!(lab.sh, "install -m 644 incidents/{id}.json ticket.json"));

    let shown = lab.run(lab.unprivileged(lab.monitor_path()).args(["incidents", "ticket.json"]));
    assert!(shown.contains("DEADLOCK") && shown.contains(r"\u{1b}]2;oops"), "{shown}");
    let as_report = lab.finish(lab.monitor("show ticket.json")).stdout;
    let asked = lab.finish(lab.monitor("inspect --socket=socket").args(subject.pid_options()));
    assert!(as_report.contains("DEADLOCK") && asked.stdout.contains("DEADLOCK"), "{asked}");
    let (list, log) = (lab.run(lab.monitor("incidents").arg(SAVING)), daemon.process.stderr());
    assert_eq!(list.lines().count(), 1, "{list}");
    assert!(log.lines().all(|line| line.starts_with(|it: char| it.is_ascii_digit())), "{log}");
    let metrics = daemon.metrics();
    assert!(!metrics.contains("oops") && !metrics.contains("]0;"), "{metrics}");
    for text in [shown, as_report, asked.stdout, list, log, metrics] {
        assert!(!text.contains(['\x1b', '\x07']), "{text:?}");
    }
}

#[test]
fn sigkill_during_a_write_leaves_every_incident_whole() {
    let lab = Lab::exclusive();
    let subjects = [(); 2].map(|()| Subject::ready(&lab, "batch_server.c", ""));
    let both = format!("{SAVING} --pid={}", subjects[1].pid());
    let is_half_written = || {
        let files = std::fs::read_dir(lab.path("incidents")).into_iter().flatten().flatten();
        files.into_iter().any(|file| file.file_name().to_string_lossy().starts_with('.'))
    };
    let saved_both = || {
        let daemon = Daemon::start(&lab, subjects[0].pid(), &both);
        daemon.wait_for_findings("deadlock", 2);
        daemon.process.signal(Signal::TERM);
        daemon.process.finish();
        assert!(Daemon::incidents(&lab).len() == 2 && !is_half_written());
    };
    // The first round interrupts a new file, and the second the rewriting of one.
    for _ in 0..2 {
        wait_for("a kill in the middle of a write", || {
            let line = format!("daemon --web.listen-address=127.0.0.1:0 {both}");
            let daemon = lab.start(lab.monitor(&line).args(subjects[0].pid_options()));
            daemon.wait_for_line("listening");
            let start = Instant::now();
            while !is_half_written() && start.elapsed() < Duration::from_secs(3) {}
            drop(daemon);
            is_half_written().then_some(()).ok_or("the write had ended".to_owned())
        });
        assert!(Daemon::incidents(&lab).len() <= 2);
        saved_both();
    }
}

#[test]
fn a_full_disk_delays_the_incident_and_nothing_else() {
    let lab = Lab::shared();
    let namespace = Namespace::with_own_pids(&lab);
    lab.create_folder("incidents");
    lab.run(namespace.command("mount -t tmpfs -o size=1m none incidents"));
    lab.run(namespace.command("fallocate --length=1m incidents/ballast"));
    let subject =
        Subject::launch(&lab, namespace.command("").arg(Program::new("cycle.c").build(&lab)));
    subject.play("");
    let daemon =
        Daemon::searching(&lab, &namespace, &format!("--pid={}", namespace.inner_pid(&subject)));
    daemon.process.wait_for_line("No space left");
    daemon.wait_for_findings("deadlock", 1);

    lab.run(namespace.command("rm incidents/ballast"));
    daemon.wait_for_series("lockmon_incidents_saved_total", |count| count == 1.0);
}

#[test]
fn a_deleted_folder_is_made_again() {
    let lab = Lab::shared();
    let subject = Subject::start(&lab, &Program::new("cycle.c"));
    let daemon = Daemon::start(&lab, subject.pid(), SAVING);
    std::fs::remove_dir_all(lab.path("incidents")).unwrap();
    subject.play("");
    daemon.wait_for_series("lockmon_incidents_saved_total", |count| count == 1.0);
    assert_eq!(Daemon::incidents(&lab).len(), 1);
}

#[test]
fn the_cap_deletes_users_incidents_first() {
    let lab = Lab::shared();
    let namespace = Namespace::with_own_pids(&lab);
    let program = Program::new("cycle.c").build(&lab);
    let config = "[incidents]\nmax_size = '1KiB'\n[[target]]\nname = 'a'\nexecutable = '*/cycle'";
    lab.sh.write_file("lockmon.toml", config).unwrap();
    let daemon = Daemon::searching(&lab, &namespace, "--config=lockmon.toml");
    let mut subjects = Vec::new();
    for uid in [0, 4242] {
        let command = namespace.command(&format!("setpriv --reuid={uid}")).arg(&program);
        subjects.push(Subject::launch(&lab, command));
        subjects.last().unwrap().play("");
        daemon.wait_for_series("lockmon_incidents_saved_total", |it| it == subjects.len() as f64);
    }
    let kept = Daemon::incidents(&lab);
    assert!(kept.len() == 1 && kept[0]["audience"] == "admin", "{kept:?}");
}
