//! What the daemon watches, and its configuration. Each test has its own PID namespace.

use lockmon_tests::*;

const AS_USER: &str = "setpriv --reuid=4242 --regid=4242 --clear-groups";

fn processes(target: &str) -> String {
    format!("lockmon_target_processes{{target=\"{target}\"}}")
}

#[test]
fn slurm_is_found_with_its_jobs_and_a_crash_leaves_an_incident_and_a_watched_successor() {
    let lab = Lab::exclusive();
    let slurm = Slurm::start_in(&lab, Namespace::with_own_pids(&lab), Default::default());
    let daemon = Daemon::searching(&lab, &slurm.namespace, "");
    for target in ["slurmctld", "slurmd", "munged"] {
        daemon.wait_for_series(&processes(target), |count| count >= 1.0);
    }

    let program = Program::new("cycle.c").build(&lab);
    let job = lab.start(slurm.command(&format!("srun --uid=65534 {}", program.display())));
    job.send_line("");
    let owned =
        r#"lockmon_user_findings{kind="deadlock",target="job",audience="user",uid="65534"}"#;
    let metrics = daemon.wait_for_series(owned, |count| count == 1.0);
    assert_eq!(Daemon::total(&metrics, "lockmon_findings{"), Some(1.0), "{metrics}");
    daemon.wait_for_series(&processes("slurmstepd"), |count| count >= 1.0);
    assert!(!metrics.contains("north_lock") && !metrics.contains("cycle"), "{metrics}");

    slurm.namespace.signal(&slurm.slurmctld, Signal::ABORT);
    slurm.slurmctld.finish();
    let successor = lab.start(slurm.command("slurmctld -D"));
    let pid = slurm.namespace.inner_pid(&successor);
    daemon.process.wait_for_line(&format!("target=\"slurmctld\" pid={pid}"));
    daemon.wait_for_series("lockmon_target_restarts_total{", |count| count == 1.0);
    daemon.wait_for_series("lockmon_target_crashes_total{target=\"slurmctld\"}", |it| it == 1.0);
    daemon.wait_for_series("lockmon_incidents_saved_total", |count| count == 2.0);
    let crash = Daemon::incidents(&lab).into_iter().find(|head| head["kind"] == "crash").unwrap();
    assert!(crash["target"] == "slurmctld" && crash["audience"] == "admin", "{crash}");
    let id = crash["id"].as_str().unwrap();
    let shown = lab.run(lab.monitor(&format!("incidents {id} --state-dir=incidents")));
    assert!(shown.contains("SIGABRT") && shown.contains("main"), "{shown}");

    wait_for("the successor", || {
        lab.finish(slurm.command("squeue")).status.success().then_some(()).ok_or(String::new())
    });
    slurm.namespace.signal(&successor, Signal::STOP);
    daemon
        .wait_for_series("lockmon_findings{kind=\"stalled\",target=\"slurmctld\"", |it| it == 1.0);
}

#[test]
fn a_name_does_not_make_a_scheduler() {
    let lab = Lab::shared();
    let namespace = Namespace::with_own_pids(&lab);
    let script = "install -D /bin/sleep safe/slurmctld && install -D /bin/sleep safe/slurmdbd \
                  && install -D /bin/sleep open/slurmd && chmod 777 open \
                  && install -D -o 4242 /bin/sleep safe/munged";
    lab.run(cmd!(lab.sh, "sh -c {script}"));
    let lines =
        [&format!("{AS_USER} safe/slurmctld"), "open/slurmd", "safe/munged", "safe/slurmdbd"];
    let _running = lines.map(|line| lab.start(namespace.command(line).arg("100")));
    let daemon = Daemon::searching(&lab, &namespace, "");
    for name in ["slurmd", "munged"] {
        daemon.process.wait_for_line(&format!("{name} is not taken for a scheduler daemon"));
    }
    daemon.process.wait_for_line("user 4242 runs it");
    let metrics = daemon.wait_for_series(&processes("slurmdbd"), |count| count == 1.0);
    assert_eq!(Daemon::total(&metrics, "lockmon_target_processes{"), Some(1.0), "{metrics}");
}

#[test]
fn a_reload_applies_a_good_file_and_survives_a_bad_one() {
    let lab = Lab::shared();
    let namespace = Namespace::with_own_pids(&lab);
    let _sleeper = lab.start(namespace.command(&format!("{AS_USER} sleep 100")));
    lab.sh.write_file("lockmon.toml", "").unwrap();
    let daemon = Daemon::searching(&lab, &namespace, "--config=lockmon.toml");
    let reload = |text: &str| {
        lab.sh.write_file("lockmon.toml", text).unwrap();
        namespace.signal(&daemon.process, Signal::HUP);
    };

    reload("[[target]]\nname = 'naps'\nuser = 4242\nexecutable = '*/sleep'\n");
    daemon.wait_for_series(&processes("naps"), |count| count == 1.0);

    reload("[defaults]\nlong_hodl = '1s'\n");
    daemon.process.wait_for_line("line 2: `long_hodl` is unknown; did you mean `long_hold`?");
    let metrics = daemon.wait_for_series("lockmon_config_last_reload_successful", |it| it == 0.0);
    assert_eq!(Daemon::total(&metrics, &processes("naps")), Some(1.0));
    let checked = lab.finish(lab.monitor("daemon --config=lockmon.toml --check-config"));
    assert!(checked.status.code() == Some(2) && checked.stderr.contains("line 2"), "{checked}");

    reload("");
    daemon.wait_for_series(&processes("naps"), |count| count == 0.0);
    lab.run(lab.monitor("daemon --config=lockmon.toml --check-config"));
}

#[test]
fn inspect_uses_the_usual_socket_if_it_can() {
    let lab = Lab::shared();
    let namespace = Namespace::with_own_pids(&lab);
    let program = Program::new("busy.c").build(&lab);
    let subject = Subject::launch(&lab, namespace.command("").arg(program));
    subject.play("");
    lab.sh.write_file("lockmon.toml", "[[target]]\nname = 'bank'\nexecutable = '*/busy'").unwrap();
    let daemon = Daemon::searching(&lab, &namespace, "--config=lockmon.toml --log.format=json");
    daemon.wait_for_series("lockmon_lock_wait_seconds_count{target=\"bank\"", |it| it > 0.0);
    assert!(daemon.process.stderr().lines().all(|line| line.starts_with('{')));
    let inspect = |pid: u32| {
        let monitor = namespace.command("").arg(lab.monitor_path());
        lab.run(monitor.args(["inspect", "--pid", &pid.to_string()]))
    };
    let watched = inspect(namespace.inner_pid(&subject));
    assert!(watched.contains("Locks, over") && watched.contains("ledger_lock"), "{watched}");
    assert!(inspect(1).starts_with("NO LOCK IS AT FAULT"));
}
