//! The text report: the verdict on the first line, and the cause on the first screen.

use lockmon_tests::*;

const SCREEN_LINES: usize = 40;

#[test]
fn deadlock() {
    let cause = ["all_arrays_lock", "clone_jobs", "find_array", "batch_server.c:"];
    assert_opening(&inspect("batch_server.c", ""), "DEADLOCK", &cause);
}

#[test]
fn long_hold() {
    let cause = ["state_mutex", "save_state", "opening"];
    assert_opening(&inspect("activity.c", "open"), "LONG HOLD", &cause);
}

#[test]
fn abandoned_lock() {
    assert_opening(&inspect("abandoned.c", "exited"), "ABANDONED LOCK", &["peers_lock"]);
}

#[test]
fn stuck_wait_says_how_to_find_out() {
    assert_opening(&inspect("held.c", "read"), "STUCK WAIT", &["table_lock", "--deep"]);
}

#[test]
fn a_wait_that_is_not_understood_gives_no_all_clear() {
    let text = inspect("at_rest.c", "");
    assert_opening(&text, "NO FINDING", &["2 threads were not understood", "await_work"]);
    assert_eq!(text.matches("await_peers").count(), 1, "equal stacks are not folded:\n{text}");
}

#[test]
fn contention_without_a_finding_does_not_acquit_the_locks() {
    let lab = Lab::shared();
    let subject = Subject::ready(&lab, "busy.c", "");
    let record = lab.monitor("record --duration=1s --long-hold=1m").args(subject.pid_options());
    assert_opening(&lab.finish(record).stdout, "CONTENTION ONLY", &["on average", "ledger_lock"]);
}

#[test]
fn starvation() {
    assert_opening(&record("starved_writer.c"), "STARVATION", &["catalog_rwlock"]);
}

#[test]
fn convoy() {
    assert_opening(&record("convoy.c"), "CONVOY", &["plugin_mutex", "run_plugin"]);
}

#[test]
fn lock_order() {
    assert_opening(&record("order.c"), "LOCK ORDER", &["add_user", "recompute_quotas"]);
}

#[test]
fn thread_names_cannot_command_the_terminal() {
    let text = inspect("cycle.c", "escapes");
    assert_opening(&text, "DEADLOCK", &["oops"]);
    assert!(!text.contains(['\x1b', '\x07']), "{text:?}");
}

fn inspect(file: &str, variant: &str) -> String {
    let lab = Lab::shared();
    let subject = Subject::ready(&lab, file, variant);
    outlast_long_hold();
    lab.finish(lab.monitor("inspect").arg(LONG_HOLD).args(subject.pid_options())).stdout
}

fn record(file: &str) -> String {
    let lab = Lab::shared();
    let subject = Subject::start(&lab, &Program::new(file));
    let record = lab.monitor("record --deep --budget=off").arg(LONG_HOLD);
    let recording = lab.start(record.arg(format!("--pid={}", subject.pid())));
    recording.wait_for_line("watching");
    subject.play("");
    watch_past_long_hold();
    recording.signal(Signal::INT);
    recording.finish().stdout
}

#[track_caller]
fn assert_opening(text: &str, verdict: &str, cause: &[&str]) {
    assert!(text.starts_with(verdict), "expected {verdict}:\n{text}");
    for word in cause {
        let on_screen = text.lines().take(SCREEN_LINES).any(|line| line.contains(word));
        assert!(on_screen, "`{word}` is not on the first screen:\n{text}");
    }
}
