//! Python's frames and names, wherever a stack is shown.

use lockmon_tests::*;
use serde_json::Value;

fn ready(lab: &Lab, file: &str, variant: &str) -> Subject {
    let subject = Subject::launch(lab, python::script(lab, &python::interpreter(), file));
    subject.play(variant);
    subject
}

/// The stack of the thread that is not the main one.
fn second_stack(report: &Report) -> &Value {
    let groups = report.json["threads"].as_array().unwrap().iter();
    &groups.into_iter().find(|it| it["names"][0] != "MainThread").expect("a second thread")["stack"]
}

/// Those of Python and of libc's sort, innermost first.
fn functions(stack: &Value) -> Vec<&str> {
    let frames = stack["frames"].as_array().unwrap().iter();
    let shown = frames.filter(|it| {
        it["python"] == true || it["function"].as_str().is_some_and(|it| it.contains("qsort"))
    });
    let mut names = Vec::from_iter(
        shown
            .map(|it| it["function"].as_str().unwrap())
            .map(|it| if it.contains("qsort") { "qsort" } else { it }),
    );
    names.dedup();
    names
}

#[test]
fn native_and_python_frames_are_in_call_order() {
    let lab = Lab::shared();
    let subject = ready(&lab, "stacks.py", "woven");
    outlast_long_hold();
    let report = lab.inspect(subject.pid(), CAPTURE);
    let expected = "park 数える __init__ inner_compare qsort sort outer_compare qsort sort run _bootstrap_inner _bootstrap";
    let stack = second_stack(&report);
    assert_eq!(functions(stack).join(" "), expected);
    let mut frames = stack["frames"].as_array().unwrap().iter();
    assert!(frames.all(|it| it["python"] == true || it["glibc"] == true), "{stack}");
    assert_eq!(report.json["processes"][0]["name"], "stacks.py");

    let text = lab.run(lab.monitor(&format!("inspect --threads --pid={}", subject.pid())));
    assert!(text.contains("(sorter?[2J)") && text.contains("park (case.py:"), "{text}");
    let capture = lab.run(cmd!(lab.sh, "sh -c 'gunzip <capture'"));
    assert!(![text, capture, report.to_string()].concat().contains("hunter2"));
    if python::has_oracle() {
        python::assert_frames_equal_py_spys(&lab, subject.pid(), &report);
    }
}

#[test]
fn a_stack_that_is_too_deep_is_cut() {
    let lab = Lab::shared();
    let subject = ready(&lab, "stacks.py", "deep");
    let report = lab.inspect(subject.pid(), "");
    let stack = second_stack(&report);
    assert_eq!((functions(stack), &stack["truncated"]), (vec!["park", "descend"], &true.into()));
}

#[test]
fn a_stack_ends_at_a_damaged_object() {
    let lab = Lab::shared();
    let subject = ready(&lab, "stacks.py", "corrupt");
    let report = lab.inspect(subject.pid(), "");
    let stack = second_stack(&report);
    assert_eq!((functions(stack), &stack["truncated"]), (vec!["park"], &true.into()));
}

#[test]
fn a_recording_charges_the_gil_to_the_line_that_keeps_it() {
    let lab = Lab::exclusive();
    let subject = ready(&lab, "gil.py", "taking_turns");
    let report = lab.record(subject.pid(), &format!("--duration=4s {CAPTURE}")).report();
    report.assert_no_finding();
    lab.assert_replays(&report);
    let contention = report.contention();
    let gil = &contention.locks[0];
    // Two of the three threads wait at any time.
    let waiters =
        gil.wait_seconds / report.json["contention"]["recorded_seconds"].as_f64().unwrap();
    assert!(gil.name == "the GIL" && (1.2..2.1).contains(&waiters), "{gil:?}");
    // One keeps it for 150 ms a turn, and the other two for 5 ms each.
    let share: f64 =
        contention.blame.iter().filter(|it| it.passes_through("hog")).map(|it| it.share).sum();
    assert!(share > 0.45, "{report}");
    let text = lab.text_of(&report);
    assert!(
        text.contains("the GIL (estimated)") && text.contains("the GIL: hog (gil.py:"),
        "{text}"
    );
}

#[test]
fn top_shows_the_holder_and_its_lines() {
    let lab = Lab::shared();
    let subject = ready(&lab, "locks.py", "recursive_cycle");
    let terminal = Terminal::start(&lab, lab.monitor(&format!("top --pid={}", subject.pid())));
    terminal.wait_for_screen(&["DEADLOCK", "locks.py", "Account.guard", "transfer"]);
}
