//! The shipped unit, with all its restrictions, under real systemd.

use lockmon_tests::*;

const CONFIG: &str = "[defaults]\nlong_hold = '2s'\n\
                      [[target]]\nname = 'server'\nexecutable = '*/batch_server'\nprobes = 'deep'\n";

#[test]
fn it_starts_diagnoses_reloads_survives_a_kill_and_stops() {
    let lab = super::open_lab();
    let systemctl =
        |line: &str| lab.run(cmd!(lab.sh, "systemctl").args(line.split(' ')).arg("lockmon"));
    let property =
        |name: &str| systemctl(&format!("show --value --property={name}")).trim().to_owned();
    let journal = || lab.run(cmd!(lab.sh, "journalctl --unit=lockmon --output=cat"));
    let await_series = |series: &str| {
        wait_for(series, || {
            let metrics = lab.finish(cmd!(lab.sh, "curl -sS 127.0.0.1:10147/metrics")).stdout;
            (Daemon::total(&metrics, series) == Some(1.0))
                .then_some(())
                .ok_or_else(|| metrics + &journal())
        });
    };
    assert_eq!(property("ActiveState"), "inactive", "a first install starts nothing");
    lab.sh.write_file("/etc/default/lockmon", "ARGS=--allow-users\n").unwrap();
    systemctl("start");

    // In a user's home, which the unit may read and not write.
    let user = as_user(65534);
    lab.run(cmd!(lab.sh, "install -D /opt/batch_server /home/nobody/batch_server"));
    let server = Subject::launch(
        &lab,
        cmd!(lab.sh, "env").args(user.split(' ')).arg("/home/nobody/batch_server"),
    );
    lab.sh.write_file("/etc/lockmon/lockmon.toml", CONFIG).unwrap();
    systemctl("reload");
    await_series("lockmon_probe_state{target=\"server\",state=\"attached\"}");
    server.play("");
    await_series("lockmon_findings{kind=\"deadlock\"");
    await_series("lockmon_incidents_saved_total");
    let incident = lab.run(lab.monitor("incidents last"));
    assert!(incident.contains("DEADLOCK") && incident.contains("batch_server.c:"), "{incident}");
    let inspect = format!("{user} monitor inspect --json --pid={}", server.pid());
    Report::of(&lab.finish(cmd!(lab.sh, "env").args(inspect.split(' ')))).only_finding("deadlock");
    let log = journal();
    let mut complaints = log.lines().filter(|line| line.contains("WARN") || line.contains("ERROR"));
    assert!(complaints.all(|line| line.contains("deadlock")), "{log}");

    systemctl("kill --kill-whom=main --signal=KILL");
    wait_for("a restart", || {
        (property("NRestarts") == "1" && property("ActiveState") == "active")
            .then_some(())
            .ok_or_else(journal)
    });
    await_series("lockmon_findings{kind=\"deadlock\"");
    systemctl("stop");
    assert_eq!([property("Result"), property("ExecMainStatus")], ["success", "0"], "{}", journal());
    assert!(server.is_running());
}
