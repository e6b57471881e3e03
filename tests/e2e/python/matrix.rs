//! What needs Python builds and packages that Debian 12 lacks.

use lockmon_tests::*;

use crate::real_software::assert_healthy;

#[test]
fn real_libraries_raise_nothing_idle_or_loaded() {
    let lab = Lab::exclusive();
    let (namespace, python) =
        (Namespace::with_own_pids(&lab), python::in_component(Component::PythonPackages));
    let line = format!(
        "env HOME={} {} -B {}",
        lab.path("").display(),
        python.display(),
        python::copy(&lab, "healthy.py").display()
    );
    let variants = [
        "pool idle",
        "pool busy",
        "asyncio_server idle",
        "asyncio_server busy",
        "jupyter_kernel idle",
        "jupyter_kernel busy",
        "data_loader slow",
        "data_loader busy",
    ];
    let subjects = variants.map(|_| Subject::launch(&lab, namespace.command(&line)));
    subjects.iter().zip(variants).for_each(|(subject, variant)| subject.send_line(variant));
    subjects.iter().for_each(|subject| _ = subject.wait_for_line("ready"));
    let roots =
        variants.into_iter().zip(&subjects).map(|(name, it)| (name, namespace.outer_pid(it)));
    assert_healthy(&lab, &Vec::from_iter(roots), || ());
    subjects.iter().for_each(|subject| assert!(subject.is_running(), "{}", **subject));
}

#[test]
fn a_build_that_cannot_be_read_gets_a_note_and_no_all_clear() {
    let lab = Lab::shared();
    for (component, note) in
        [(Component::FreeThreadedPython, "free-threaded"), (Component::Python(8), "other than 3.9")]
    {
        let subject = Subject::launch(
            &lab,
            python::script(&lab, &python::in_component(component), "locks.py"),
        );
        subject.play("cycle");
        outlast_long_hold();
        let report = lab.inspect(subject.pid(), "");
        report.assert_note(note);
        let text = lab.text_of(&report);
        assert!(
            text.contains("2 threads were not understood")
                && text.contains("lock_PyThread_acquire_lock"),
            "{text}"
        );
    }
}

/// Three ranks of `ranks.py`, once they have all started.
fn start_ranks<'lab>(lab: &'lab Lab, arguments: &str) -> (Namespace<'lab>, Process) {
    let (namespace, python) =
        (Namespace::with_own_pids(lab), python::in_component(Component::PythonPackages));
    let launcher = match arguments.starts_with("torch") {
        true => format!(
            "{} -m torch.distributed.run --nproc-per-node=3 --master-addr=127.0.0.1",
            python.display()
        ),
        false => {
            format!("{} -n 3 {}", python.with_file_name("mpiexec").display(), python.display())
        }
    };
    let line = format!(
        "env GLOO_SOCKET_IFNAME=lo UCX_TLS=self,sm {launcher} {} {arguments}",
        python::copy(lab, "ranks.py").display()
    );
    let launcher = lab.start(namespace.command(&line));
    (0..3).for_each(|rank| _ = launcher.wait_for_line(&format!("rank {rank} pid")));
    (namespace, launcher)
}

#[track_caller]
fn assert_verdict(lab: &Lab, arguments: &str, outliers: Option<&[u32]>, words: &[&str]) {
    let (namespace, launcher) = start_ranks(lab, arguments);
    let report = lab.inspect(namespace.outer_pid(&launcher), &format!("--tree {STALL}"));
    let text = lab.text_of(&report);
    assert!(words.iter().all(|word| text.contains(word)), "{text}");
    match outliers {
        Some(ranks) => {
            report.only_finding("mpi_hang");
            assert_eq!(report.json["findings"][0]["outliers"], serde_json::json!(ranks));
        }
        None => report.assert_no_finding(),
    }
}

#[test]
fn ranks_of_mpi4py_are_grouped_by_their_python_frames() {
    let lab = Lab::exclusive();
    let words = ["ranks.py, 3 ranks", "< log_metrics (ranks.py:", "< train_step (ranks.py:"];
    assert_verdict(&lab, "mpi4py other_caller", Some(&[1]), &words);
    assert_verdict(&lab, "mpi4py imbalance", None, &["computing: crunch (ranks.py:"]);
}

#[test]
fn a_rank_of_torchrun_that_skips_a_collective_is_named() {
    let lab = Lab::exclusive();
    let words = [
        "no torch.distributed call",
        "torch.distributed.all_reduce < ",
        "load_batch (ranks.py:",
        "waiting for an event",
    ];
    assert_verdict(&lab, "torch skipped", Some(&[1]), &words);
}

#[test]
fn torchrun_with_a_lone_backward_pass_and_healthy() {
    let lab = Lab::exclusive();
    let words = [
        "torch.distributed.all_reduce < ",
        "log_metrics",
        "torch.distributed.barrier < ",
        "have not entered",
    ];
    assert_verdict(&lab, "torch lone_collective backward", Some(&[0]), &words);
    assert_verdict(&lab, "torch healthy", None, &["NO MPI HANG"]);
    assert_verdict(&lab, "torch imbalance", None, &["Rank 1 is computing"]);
}
