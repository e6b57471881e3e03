//! MPI jobs, hung and healthy. Those in a module `library` run under each MPI that is being tested.

mod peers;

use lockmon_tests::*;
use serde_json::json;

#[track_caller]
fn assert_hang(lab: &Lab, report: &Report, outliers: &[u32], words: &[&str]) {
    let text = lab.text_of(report);
    let findings = report.json["findings"].as_array().unwrap();
    let hangs: Vec<_> = findings.iter().filter(|it| it["kind"] == "mpi_hang").collect();
    assert_eq!(hangs.len(), 1, "{text}");
    assert_eq!(hangs[0]["outliers"], json!(outliers), "{text}");
    words.iter().for_each(|word| assert!(text.contains(word), "no `{word}` in {text}"));
}

#[track_caller]
fn assert_no_hang(lab: &Lab, report: &Report, reason: &str) {
    let text = lab.text_of(report);
    report.assert_no_finding();
    assert!(text.starts_with("NO MPI HANG") && text.contains(reason), "no `{reason}` in {text}");
}

fn under_each(test: impl Fn(&Lab, Mpi)) {
    for mpi in Mpi::under_test() {
        println!("{mpi:?}");
        test(&Lab::exclusive(), mpi);
    }
}

mod library {
    use super::*;

    #[test]
    fn a_collective_in_one_ranks_shutdown_hook() {
        under_each(|lab, mpi| {
            let words = [
                "MPI_Allreduce, which lacks ranks 1-2   < flush_statistics",
                "has called MPI_Finalize",
                "have not entered",
            ];
            assert_hang(lab, &mpi.start(lab, 3, "hook").inspect(), &[0], &words);
        });
    }

    #[test]
    fn each_thread_of_a_rank_has_its_call() {
        under_each(|lab, mpi| {
            let words = [
                "MPI_Recv from any rank, tag 1   < await_order",
                "MPI_Ssend to rank 1, tag 2      < post_report",
                "Rank 0 sends tag 2, and rank 1 expects tag 1.",
            ];
            assert_hang(lab, &mpi.start(lab, 2, "threads").inspect(), &[], &words);
        });
    }

    #[test]
    fn fortran_calls_have_their_standard_names_in_every_binding() {
        under_each(|lab, mpi| {
            for binding in ["-DMPIF_H", "-DUSE_MPI_F08"] {
                let binary = mpi.build(lab, "mpi_swap.F90", binding).display().to_string();
                let is_stand_in = mpi == Mpi::Intel && binding.ends_with("F08");
                let call = if is_stand_in { "MPI_Probe" } else { "MPI_Recv" };
                let words = [
                    &format!("  {call} from rank 0, tag 0 "),
                    "  MPI_Barrier, which lacks rank 1   < MAIN__ (mpi_swap.F90:",
                ];
                assert_hang(lab, &mpi.launch(lab, 2, &binary).inspect(), &[], &words);
                let healthy = mpi.launch(lab, 2, &format!("{binary} meet"));
                assert_no_hang(lab, &healthy.inspect(), "completing");
            }
        });
    }

    #[test]
    fn polling_for_ever_is_an_inferred_hang() {
        under_each(|lab, mpi| {
            for (how, call) in [("test", "MPI_Test"), ("doze", "MPI_Iprobe")] {
                assert_hang(
                    lab,
                    &mpi.start(lab, 2, how).inspect(),
                    &[],
                    &[call, "HANG (inferred)"],
                );
            }
        });
    }

    #[test]
    fn healthy_jobs_raise_nothing() {
        under_each(|lab, mpi| {
            for (how, reason) in [
                ("reduce", "completing"),
                ("exchange", "completing"),
                ("doze-and-meet", "completing"),
                ("write", "moving data"),
                ("overlap", "computing"),
                ("last compute", "Rank 1 is computing outside MPI, and being waited for"),
            ] {
                assert_no_hang(lab, &mpi.start(lab, 2, how).inspect(), reason);
            }
        });
    }

    #[test]
    fn ranks_on_two_nodes_get_one_verdict() {
        under_each(|lab, mpi| {
            let c = format!("{} last recv", mpi.build(lab, "mpi_job.c", "").display());
            let fortran = mpi.build(lab, "mpi_swap.F90", "-DUSE_MPI").display().to_string();
            for (line, outlier) in [(c, 2), (fortran, 0)] {
                let hosts = Hosts::start(lab);
                let _job = mpi.launch_on(lab, &hosts, "", &line);
                let report = lab.report(hosts.head.monitor(&format!("job --hosts=n[1-2] {STALL}")));
                assert_hang(
                    lab,
                    &report,
                    &[outlier],
                    &["3 ranks on 2 nodes", "MPI_Recv from ", " of waits"],
                );
            }
        });
    }

    #[test]
    fn an_outlier_is_followed_to_its_cause() {
        under_each(|lab, mpi| {
            lab.run(cmd!(lab.sh, "mkfifo input.fifo"));
            for (how, cause) in [
                ("last deadlock", "is in a deadlock"),
                ("last open", "input.fifo"),
                ("last stop", "stopped by a signal"),
            ] {
                let job = mpi.start(lab, 2, how);
                let report = job.inspect();
                // Intel's launcher cannot end a stopped rank.
                job.signal_ranks(Signal::CONT);
                assert_hang(
                    lab,
                    &report,
                    &[1],
                    &[cause, "Rank 0 waits for rank 1, which is stuck"],
                );
            }
        });
    }
}

/// The other launchers end the job when a rank leaves.
#[test]
fn a_rank_that_has_exited_is_the_outlier() {
    let lab = Lab::exclusive();
    let report = Mpi::OpenMpi4.start(&lab, 2, "last exit").inspect();
    assert_hang(
        &lab,
        &report,
        &[1],
        &["Rank 1 is no longer running", "Rank 0 waits for rank 1, which has exited"],
    );
}

#[test]
fn a_barrier_in_a_preloaded_profiler() {
    let lab = Lab::exclusive();
    let job = Mpi::Mpich4.build(&lab, "mpi_job.c", "");
    let profiler = Mpi::Mpich4.build(&lab, "mpi_profiler.c", "-shared -fPIC");
    let line = format!("env LD_PRELOAD={} {} finish", profiler.display(), job.display());
    let words = ["shared_barrier", "MPI_Finalize", "All 2 ranks", "code of mpi_profiler"];
    assert_hang(&lab, &Mpi::Mpich4.launch(&lab, 2, &line).inspect(), &[], &words);
}

#[test]
fn a_traced_or_suspended_job_is_no_hang() {
    let lab = Lab::exclusive();
    let job = Mpi::Mpich4.start(&lab, 2, "last recv");
    job.signal_ranks(Signal::STOP);
    let report = job.inspect();
    job.signal_ranks(Signal::CONT);
    assert_no_hang(&lab, &report, "suspended");

    let pid = job.pids[1].to_string();
    let tracer = lab.start(cmd!(lab.sh, "strace --output=/dev/null --attach={pid}"));
    tracer.wait_for_line("attached");
    assert_no_hang(&lab, &job.inspect(), "Rank 1 is under a debugger");
}

#[test]
fn a_verdict_needs_every_rank_and_show_merges_them() {
    let lab = Lab::exclusive();
    let job = Mpi::Mpich4.start(&lab, 3, "last recv");
    for (file, options) in
        [("a.json", vec![job.pids[0], job.pids[1]]), ("b.json", vec![job.pids[2]])]
    {
        let more: String = options.iter().map(|pid| format!(" --pid={pid}")).collect();
        let report = lab.report(lab.monitor(&format!("inspect {STALL}{more}")));
        report.assert_no_finding();
        assert!(lab.text_of(&report).contains("(partial)"));
        lab.sh.write_file(file, report.to_string()).unwrap();
    }
    let merged = Report::of(&lab.finish(lab.monitor("show --json a.json b.json")));
    assert_hang(
        &lab,
        &merged,
        &[2],
        &["MPI_Barrier, which lacks rank 2", "rank 0 waits for rank 2, which waits for rank 0"],
    );
}

#[test]
fn the_daemon_counts_ranks_and_keeps_an_incident() {
    let lab = Lab::exclusive();
    let job = Mpi::Mpich4.start(&lab, 2, "last recv");
    let options = format!("--pid={} {STALL} --state-dir=state", job.pids[1]);
    let daemon = Daemon::start(&lab, job.pids[0], &options);
    let count = |metrics: &str, series: &str, label: &str| -> f64 {
        let lines = metrics.lines().filter(|line| line.contains(label));
        Daemon::total(&lines.collect::<Vec<_>>().join("\n"), series).unwrap_or(0.0)
    };
    wait_for("a hang", || match daemon.metrics() {
        it if count(&it, "lockmon_findings{", "mpi_hang") == 1.0 => {
            assert_eq!(count(&it, "lockmon_mpi_ranks{", "state=\"waiting\""), 2.0, "{it}");
            Ok(())
        }
        it => Err(it),
    });
    wait_for("an incident", || {
        match lab.finish(lab.monitor("incidents --state-dir=state")).stdout {
            listing if listing.contains("mpi_hang") => Ok(()),
            listing => Err(listing),
        }
    });
    drop(job);
    wait_for("the series to go", || match daemon.metrics() {
        it if it.contains("lockmon_mpi_ranks{") => Err(it),
        _ => Ok(()),
    });
}

#[test]
fn the_rules_fire_only_when_all_ranks_wait() {
    let lab = Lab::shared();
    let tests = concat!(env!("CARGO_MANIFEST_DIR"), "/../dashboards/mpi-alerts.test.yml");
    assert!(lab.run(cmd!(lab.sh, "promtool test rules {tests}")).contains("SUCCESS"));
}
