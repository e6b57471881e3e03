//! The real Slurm 24.11, whose requests run on a pool and whose reconfigure starts a new process.

use std::thread::sleep;
use std::time::Duration;

use lockmon_tests::*;

use crate::slurm_job;

#[test]
fn a_users_job() {
    slurm_job::root_and_the_owner_get_the_verdict_and_another_user_is_refused(Release::V24_11);
}

#[test]
fn a_users_job_with_a_prolog() {
    slurm_job::with_a_prolog_root_becomes_the_owner_and_hands_over_nothing(Release::V24_11);
}

#[test]
fn a_users_job_that_nobody_asks_about() {
    slurm_job::unasked::a_hang_is_told_once_and_outlives_the_job(Release::V24_11);
}

fn start(lab: &Lab, release: Release) -> Slurm<'_> {
    Slurm::start_with(lab, Setup { release, ..Setup::default() })
}

/// Returns once the probes are attached.
fn record(lab: &Lab, slurm: &Slurm, options: &str) -> Process {
    let arguments = format!("record --json --pid={} {options}", slurm.controller_pid());
    let recording = lab.start(slurm.namespace.monitor(&arguments));
    recording.wait_for_line("watching");
    recording
}

fn stop(slurm: &Slurm, recording: &Process) -> Report {
    slurm.namespace.signal(recording, Signal::INT);
    Report::of(&recording.finish())
}

#[test]
fn a_blocked_reconfigure_is_followed_into_the_new_process() {
    for release in [Release::V24_11, Release::V24_11InForeground] {
        let lab = Lab::exclusive();
        let slurm = start(&lab, release);
        outlast_long_hold();
        slurm.inspect().assert_no_finding();
        let (file, _client) = slurm.block_reconfigure();
        let report = slurm.await_finding();
        lab.text_of(&report);
        let finding = report.only_finding("stalled");
        finding.assert_names(&["read_slurm_conf", &format!("opening {}", file.display())]);
        let old = format!("it is to replace pid {}", slurm.controller_pid());
        assert_eq!(finding.summary.contains(&old), release == Release::V24_11, "{finding}");
    }
}

#[test]
fn a_blocked_state_save_names_its_file() {
    let lab = Lab::exclusive();
    let slurm = start(&lab, Release::V24_11);
    let opening = format!("opening {}", slurm.block_state_save().display());
    slurm.await_finding().only_finding("stalled").assert_names(&["state save", &opening]);
}

#[test]
fn a_stopped_munged_is_the_cause_with_no_client_left() {
    let lab = Lab::exclusive();
    let slurm = start(&lab, Release::V24_11);
    let munged = format!("munged ({})", slurm.namespace.inner_pid(&slurm.munged));
    slurm.namespace.freeze(&slurm.munged);
    slurm.await_finding().only_finding("stalled").assert_names(&[munged]);
    slurm.namespace.thaw(&slurm.munged);
    lab.run(slurm.command("squeue"));
    slurm.inspect().assert_no_finding();
}

/// After the first few seconds, no thread waits long for any lock.
#[test]
fn a_slow_submit_hook_is_a_convoy_for_as_long_as_clients_queue() {
    let lab = Lab::exclusive();
    let setup =
        Setup { release: Release::V24_11, submit_hook: Some("sleep 0.1"), ..Setup::default() };
    let slurm = Slurm::start_with(&lab, setup);
    let recording = record(&lab, &slurm, "");
    let _clients = slurm.submitters(200);
    let inspect = format!("inspect --json --pid={}", slurm.controller_pid());
    let report = wait_for("requests to lie unread", || {
        let report = Report::of(&lab.finish(slurm.namespace.monitor(&inspect)));
        let is_unread = report.findings.iter().any(|it| it.summary.contains("unread"));
        if is_unread { Ok(report) } else { Err(report.to_string()) }
    });
    lab.text_of(&report);
    let finding = report.only_finding("convoy");
    finding.assert_names(&["lua_pcall", "sleep"]);
    assert!((32..=64).contains(&finding.victim_tids().len()), "{finding}");
    stop(&slurm, &recording).only_finding("convoy").assert_names(&["lua_pcall", "sleep"]);
}

#[test]
fn requests_have_their_type_and_user_and_housekeeping_is_set_apart() {
    let lab = Lab::exclusive();
    let slurm = start(&lab, Release::V24_11);
    let (_, user) = USERS[0];
    let _load = (slurm.submitters(4), slurm.repeat(&format!("{} squeue", as_user(user))));
    let report = Report::of(&record(&lab, &slurm, "--duration=6s").finish());
    report.assert_no_finding();
    let (contention, text) = (report.contention(), lab.text_of(&report));
    for (request, uid) in [("REQUEST_SUBMIT_BATCH_JOB", 0), ("REQUEST_JOB_INFO", user)] {
        let mut holds =
            contention.holds.iter().filter(|it| it.activity.as_deref() == Some(request));
        assert!(
            holds.clone().count() > 0 && holds.all(|it| it.uid == Some(uid)),
            "{request}: {text}"
        );
    }
    for site in contention.blame.iter().chain(&contention.waiters) {
        assert!(
            site.uid.is_none() || site.passes_through("slurmctld_req"),
            "a stale request: {text}"
        );
    }
    // From glibc 2.41, the idle workers' condition waits look like lock waits to the probes.
    let samples: u64 = contention.waiters.iter().map(|site| site.samples).sum();
    assert!(samples >= 300, "idle waits have crowded out the samples: {text}");
    let unnamed = contention.blame.iter().filter(|site| site.activity.is_none());
    assert!(unnamed.map(|site| site.share).sum::<f64>() < 0.2, "{text}");
    let row = text.lines().find(|line| line.contains("connection manager lock")).unwrap();
    assert!(row.ends_with("% housekeeping)") && !text.contains("mgr+"), "{text}");
}

#[test]
fn a_layout_that_is_unknown_or_does_not_fit_gives_a_note_and_no_type() {
    let lab = Lab::exclusive();
    let slurm = start(&lab, Release::V24_11);
    let _load = slurm.submitters(2);
    let shipped = include_str!("../../../monitor/profiles/slurm.toml");
    for (right, wrong, note) in [
        ("type_offset = 212", "type_offset = 204", "does not fit"),
        ("from_version = 0x18_0b_00", "from_version = 0x18_0c_00", "no layout is known"),
    ] {
        lab.sh.write_file("site.toml", shipped.replace(right, wrong)).unwrap();
        let report =
            Report::of(&record(&lab, &slurm, "--duration=1s --profile=site.toml").finish());
        report.assert_note(note);
        let holds = &report.contention().holds;
        assert!(holds.iter().any(|site| site.activity.as_deref() == Some("request")), "{report}");
        assert!(holds.iter().all(|site| site.uid.is_none()), "{report}");
    }
}

/// `LOAD_SECONDS` spreads the reconfigures over a longer time.
#[test]
fn reconfigures_under_load_are_followed_and_raise_nothing() {
    const RECONFIGURES: u32 = 5;
    let lab = Lab::exclusive();
    let slurm = start(&lab, Release::V24_11);
    let named = format!("--pid={} --web.listen-address=127.0.0.1:0", slurm.controller_pid());
    let daemons = ["--state-dir=incidents", &named].map(|options| {
        Daemon::launch(
            &lab,
            Some(&slurm.namespace),
            slurm.namespace.monitor(&format!("daemon {options}")),
        )
    });
    let prometheus = Prometheus::start(&lab, &slurm.namespace);
    let recordings = ["", "--no-bpf"].map(|options| record(&lab, &slurm, options));
    let _load = slurm.steady_load();
    let seconds = std::env::var("LOAD_SECONDS").map_or(12, |it| it.parse().unwrap());
    let pause = || sleep(Duration::from_secs(seconds) / (RECONFIGURES + 1));
    for _ in 0..RECONFIGURES {
        pause();
        slurm.reconfigure();
        for daemon in &daemons {
            daemon
                .process
                .wait_for_line(&format!("target=\"slurmctld\" pid={}", slurm.controller_pid()));
        }
    }
    pause();
    for daemon in &daemons {
        let metrics = daemon.metrics();
        for series in [
            "lockmon_findings_opened_total",
            "lockmon_target_restarts_total",
            "lockmon_target_crashes_total",
        ] {
            assert_eq!(Daemon::total(&metrics, series), Some(0.0), "{series}: {}", daemon.process);
        }
    }

    prometheus.wait_for_data("lockmon_target_restarts_total{target='slurmctld'} == 0");
    assert_eq!(prometheus.alerts(), Vec::<serde_json::Value>::new());

    // Each of them has the last process in sight.
    lab.run(slurm.command("sh -c").arg(format!("kill -STOP {}", slurm.controller_pid())));
    for daemon in &daemons {
        daemon.wait_for_series("lockmon_findings{kind=\"stalled\",target=\"slurmctld\"", |it| {
            it == 1.0
        });
    }
    for recording in &recordings {
        recording.wait_for_line("STALLED");
        let report = stop(&slurm, recording);
        report.only_finding("stalled").assert_names(&["stopped by a signal"]);
        assert_eq!(report.json["findings"][0]["pid"], slurm.controller_pid());
    }
}
