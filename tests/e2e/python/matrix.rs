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
