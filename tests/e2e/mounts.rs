//! A filesystem that does not answer.

use lockmon_tests::*;

#[test]
fn a_stopped_fuse_server_is_one_finding_with_its_mount() {
    let lab = Lab::shared();
    let (namespace, mount) = (Namespace::new(&lab), lab.create_folder("my data"));
    let server =
        lab.start(namespace.command("").arg(Program::new("empty_fs.c").build(&lab)).arg(&mount));
    server.wait_for_line("ready");
    std::os::unix::fs::symlink(&mount, lab.path("link")).unwrap();
    let inside =
        lab.start(namespace.command("sh -c").arg(
            "echo ready; read _; cat link/c & cat 'my data/b' & stat \"$PWD/my data/a\" & wait",
        ));
    inside.wait_for_line("ready");
    let daemon = Daemon::start(&lab, inside.pid(), "");

    server.signal(Signal::STOP);
    inside.send_line("");
    daemon.wait_for_findings("stalled", 1);
    outlast_long_hold();
    for options in ["--tree", "--tree --no-bpf"] {
        let report = lab.inspect(inside.pid(), &format!("{options} {CAPTURE}"));
        let finding = report.only_finding("stalled");
        let served = format!(
            "mount {}, served by empty_fs ({}), which is stopped",
            mount.display(),
            server.pid()
        );
        assert!(finding.summary.contains(&served), "{finding}");
        assert_eq!(
            (finding.culprit_tids(), finding.victim_tids().len()),
            ([server.pid()].into(), 3)
        );
        lab.assert_replays(&report);
    }
    assert_eq!(Daemon::total(&daemon.metrics(), "lockmon_findings_opened_total{"), Some(1.0));

    server.signal(Signal::CONT);
    assert!(inside.finish().stderr.contains("No such file"));
    daemon.wait_for_series("lockmon_findings{", |open| open == 0.0);
}
