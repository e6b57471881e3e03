//! Captures and their replay.
//!
//! With `SAVE_CAPTURES=1`, the tests in `kinds` also rewrite the captures that the core is tested on.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use lockmon_tests::*;

mod kinds {
    use super::*;

    #[test]
    fn deadlock() {
        inspect("deadlock", "deadlock", "cycle.c", "");
    }

    #[test]
    fn deadlock_across_processes() {
        inspect("deadlock_across_processes", "deadlock", "shared_mutex.c", "cycle");
    }

    #[test]
    fn long_hold_on_a_file() {
        inspect("long_hold_on_a_file", "long_hold", "file_lock.c", "flock");
    }

    #[test]
    fn long_hold_behind_a_child() {
        inspect("long_hold_behind_a_child", "long_hold", "activity.c", "child");
    }

    #[test]
    fn long_hold_behind_a_socket() {
        inspect("long_hold_behind_a_socket", "long_hold", "activity.c", "socket");
    }

    #[test]
    fn deadlock_over_a_pipe() {
        inspect("deadlock_over_a_pipe", "deadlock", "pipes.c", "output");
    }

    #[test]
    fn deadlock_at_a_barrier() {
        inspect("deadlock_at_a_barrier", "deadlock", "ownerless.c", "barrier");
    }

    #[test]
    fn lost_wakeup() {
        inspect("lost_wakeup", "stuck_wait", "ownerless.c", "lost");
    }

    #[test]
    fn pool_used_up() {
        inspect("pool_used_up", "stalled", "sockets.c", "pool");
    }

    #[test]
    fn stopped_reader() {
        inspect("stopped_reader", "stalled", "pipes.c", "stopped");
    }

    #[test]
    fn fault_handler() {
        inspect("fault_handler", "stalled", "ending.c", "fault");
    }

    #[test]
    fn stuck_wait() {
        inspect("stuck_wait", "stuck_wait", "held.c", "read");
    }

    #[test]
    fn abandoned_lock() {
        record("abandoned_lock", "abandoned.c", "forked");
    }

    #[test]
    fn convoy() {
        record("convoy", "convoy.c", "");
    }

    #[test]
    fn starvation() {
        record("starvation", "starved_writer.c", "");
    }

    #[test]
    fn lock_order() {
        record("lock_order", "order.c", "");
    }

    #[test]
    fn crash() {
        let lab = Lab::shared();
        let subject = Subject::start(&lab, &Program::new("crash.c"));
        let recording = lab.record(subject.pid(), &format!("--deep {CAPTURE}"));
        subject.play("");
        keep(&lab, "crash", "crash", &recording.report());
    }

    #[test]
    fn stalled() {
        let lab = Lab::shared();
        let namespace = Namespace::new(&lab);
        let program = Program::new("connected.c").build(&lab);
        let [comm, mom] =
            [("pbs_comm", "17001"), ("pbs_mom", "15002 17001")].map(|(name, ports)| {
                lab.run(cmd!(lab.sh, "install -D {program} sbin/{name}"));
                let process = lab.start(namespace.command(&format!("sbin/{name} {ports}")));
                process.wait_for_line("ready");
                process
            });
        comm.signal(Signal::STOP);
        outlast_long_hold();
        keep(&lab, "stalled", "stalled", &lab.inspect(mom.pid(), CAPTURE));
    }

    #[test]
    fn cpu_confinement() {
        let lab = Lab::exclusive();
        let program = Program::new("crunch.c").build(&lab);
        let process = lab.start(cmd!(lab.sh, "env NCPUS=4 taskset -c 0 {program} 4"));
        process.wait_for_line("ready");
        keep(&lab, "cpu_confinement", "cpu_confinement", &lab.inspect(process.pid(), CAPTURE));
    }

    #[test]
    fn mpi_hang() {
        let lab = Lab::exclusive();
        keep(&lab, "mpi_hang", "mpi_hang", &Mpi::Mpich4.start(&lab, 3, "hook").inspect());
    }

    fn inspect(name: &str, kind: &str, file: &str, variant: &str) {
        let lab = Lab::shared();
        let subject = Subject::ready(&lab, file, variant);
        outlast_long_hold();
        let command = lab.monitor("inspect").arg(CAPTURE).args(subject.pid_options());
        keep(&lab, name, kind, &lab.report(command));
    }

    fn record(kind: &str, file: &str, variant: &str) {
        let lab = Lab::shared();
        let subject = Subject::start(&lab, &Program::new(file));
        let recording = lab.record(subject.pid(), &format!("--deep --budget=off {CAPTURE}"));
        subject.play(variant);
        watch_past_long_hold();
        keep(&lab, kind, kind, &recording.stop());
    }

    #[track_caller]
    fn keep(lab: &Lab, name: &str, kind: &str, report: &Report) {
        report.only_finding(kind);
        lab.assert_replays(report);
        if std::env::var_os("SAVE_CAPTURES").is_none() {
            return;
        }
        let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
        let text = unpack(lab)
            .replace(&format!("{}/", workspace.display()), "/src/")
            .replace(lab.path("").to_str().unwrap(), "/scratch/")
            .replace(report.json["node"].as_str().unwrap(), "node1");
        let packed = cmd!(lab.sh, "gzip --best --no-name").stdin(text).output().unwrap().stdout;
        let path = workspace.join(format!("monitor-core/tests/captures/{name}.capture"));
        fs::write(path, packed).unwrap();
    }
}

fn unpack(lab: &Lab) -> String {
    lab.run(cmd!(lab.sh, "sh -c 'gunzip <capture'"))
}

#[test]
fn a_capture_is_private_and_replays_without_root_or_the_program() {
    let lab = Lab::shared();
    let program = Program::new("cycle.c").build(&lab);
    let subject = Subject::launch(&lab, cmd!(lab.sh, "env TOKEN=hunter2 {program}"));
    subject.play("");
    outlast_long_hold();
    lab.sh.write_file("capture", "readable by all").unwrap();
    let live =
        lab.finish(lab.monitor("inspect").args([CAPTURE, LONG_HOLD]).args(subject.pid_options()));
    assert_eq!(fs::metadata(lab.path("capture")).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!unpack(&lab).contains("hunter2"));

    drop(subject);
    fs::remove_file(program).unwrap();
    lab.run(cmd!(lab.sh, "chown 65534 capture"));
    let replayed = lab.finish(lab.unprivileged(lab.monitor_path()).args(["replay", "capture"]));
    assert!(live.stdout.starts_with("DEADLOCK"), "{live}");
    assert_eq!((replayed.status.code(), &replayed.stdout), (Some(1), &live.stdout), "{replayed}");
}

#[test]
fn a_bad_capture_is_refused_with_its_cause() {
    let lab = Lab::shared();
    let subject = Subject::ready(&lab, "cycle.c", "");
    let report = lab.inspect(subject.pid(), CAPTURE);
    let (packed, text) = (fs::read(lab.path("capture")).unwrap(), unpack(&lab));
    let mut wrong_checksum = packed.clone();
    wrong_checksum[packed.len() - 6] ^= 1;
    let without_end = text.trim_end().rsplit_once('\n').unwrap().0;
    let endless_line = text.lines().next().unwrap().to_owned() + "\n" + &"x".repeat(65 << 20);
    for (bytes, cause) in [
        (packed[..packed.len() / 2].to_vec(), "is cut short"),
        (packed[..packed.len() - 3].to_vec(), "is cut short"),
        (without_end.into(), "is cut short"),
        (wrong_checksum, "is damaged"),
        (text.replacen("\"threads\":[", "\"threads\":[7,", 1).into(), "is damaged at line 2"),
        (text.repeat(2).into(), "goes on after its end"),
        (
            text.replace("\"lockmon_capture\":1", "\"lockmon_capture\":900").into(),
            "upgrade lockmon",
        ),
        (endless_line.into(), "is too large"),
        (report.to_string().into(), "is not a capture"),
        (Vec::new(), "is not a capture"),
    ] {
        fs::write(lab.path("capture"), bytes).unwrap();
        let refused = lab.finish(lab.monitor("replay capture"));
        assert_eq!((refused.status.code(), &*refused.stdout), (Some(2), ""), "{cause}: {refused}");
        assert!(refused.stderr.contains(cause), "{cause}: {refused}");
    }

    fs::File::create(lab.path("capture")).unwrap().set_len(2 << 30).unwrap();
    assert!(lab.finish(lab.monitor("replay capture")).stderr.contains("is too large"));
    fs::write(lab.path("capture"), packed).unwrap();
    assert!(lab.finish(lab.monitor("show capture")).stderr.contains("monitor replay"));

    // As an editor on Windows would save it.
    lab.sh.write_file("capture", format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    lab.assert_replays(&report);
}
