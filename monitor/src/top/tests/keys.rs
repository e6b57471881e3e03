//! What each key does.

use super::pictures::{self, deadlock, hung_job, node};
use super::*;
use crate::top::picture::Halt;
use crate::top::source::{Order, saved};
use crate::top::subject::Subject;

fn selected(state: &State) -> String {
    text(state, SMALL).lines().find(|line| line.starts_with("> ")).unwrap().into()
}

/// Lock 1 or lock 2 has the longer queue.
fn busiest(lock: u64) -> Picture {
    pictures::of(|scene| {
        let scene = scene.running(101).holds(101, 1).holds(101, 2);
        scene.waits(102, 1, 59.0).waits(103, 2, 59.0).waits(104, lock, 59.0)
    })
}

#[test]
fn the_selection_follows_the_worst_row_until_it_is_moved_and_then_its_own() {
    let mut state = open(busiest(1));
    state.show_base(busiest(2));
    assert!(selected(&state).contains("lock2"));
    press(&mut state, "j");
    state.show_base(busiest(1));
    assert!(selected(&state).contains("lock1"));
    assert_eq!(state.pane().cursor.index, 0);
    press(&mut state, "g\n\x1b");
    state.show_base(busiest(2));
    assert!(selected(&state).contains("lock2"));
}

#[test]
fn a_pause_holds_the_picture_and_its_end_shows_the_newest() {
    let mut state = open(busiest(1));
    press(&mut state, "p");
    let paused = text(&state, SMALL);
    state.show_base(deadlock());
    assert!(paused.contains("PAUSED") && text(&state, SMALL) == paused);
    press(&mut state, "p");
    assert!(text(&state, SMALL).contains("DEADLOCK"));
}

#[test]
fn sorting_and_filtering_belong_to_one_view() {
    let mut state = open(deadlock());
    press(&mut state, "sr");
    assert!(
        selected(&state).contains("lock3") && text(&state, SMALL).contains("by LOCK, reversed")
    );
    assert_eq!(press(&mut state, "2/q"), None);
    press(&mut state, "\x1b/DELETE\n");
    assert!(selected(&state).contains("106") && state.pane().sheet.rows.len() == 1);
    press(&mut state, "1");
    assert!(selected(&state).contains("lock3"));
}

#[test]
fn a_page_outlives_its_lock_and_says_so() {
    let mut state = open(busiest(2));
    press(&mut state, "\n");
    state.show_base(pictures::of(|scene| scene.running(101)));
    let screen = text(&state, SMALL);
    assert!(screen.contains("Held by 101") && screen.contains("no longer there"), "{screen}");
}

#[test]
fn a_job_that_is_opened_from_the_list_keeps_its_verdict() {
    let mut state = open(node());
    state.show_base(node());
    assert_eq!(press(&mut state, "j\n"), Some(Action::Open(Subject::Job(pictures::job_key()))));
    assert!(selected(&state).contains("3 OUTLIER"));
    let mut undecided = hung_job();
    undecided.report.findings.clear();
    state.show_opened(undecided);
    assert!(selected(&state).contains("3 OUTLIER"));
    assert_eq!(press(&mut state, "d"), Some(Action::Order(Order::ToggleDeep)));
    assert_eq!(press(&mut state, "\x1b"), Some(Action::Close));
    assert!(selected(&state).contains("job 4711"));
}

#[test]
fn what_has_exited_can_be_saved_but_not_traced() {
    let mut state = open(Picture { halt: Some(Halt::Exited), ..deadlock() });
    assert_eq!((press(&mut state, "d"), press(&mut state, "w")), (None, Some(Action::Save)));
}

#[test]
fn a_cycle_is_a_deadlock_only_if_the_rules_say_so() {
    let mut picture = deadlock();
    picture.report.findings.clear();
    let mut state = open(picture);
    press(&mut state, "4");
    let screen = text(&state, LARGE);
    assert!(screen.contains("unconfirmed") && !screen.contains("CULPRIT"), "{screen}");
}

#[test]
fn a_saved_picture_and_a_plain_report_show_the_same_tree() {
    let folder = tempfile::tempdir().unwrap();
    let (picture, plain) = (deadlock(), folder.path().join("plain.json"));
    std::fs::write(&plain, serde_json::to_vec(&picture.report).unwrap()).unwrap();
    let whole = saved::save(&picture, folder.path()).unwrap();
    let tree = |picture| {
        let mut state = open(picture);
        press(&mut state, "4");
        text(&state, LARGE).lines().skip(2).take(30).join("\n")
    };
    let live = tree(picture);
    assert_eq!(tree(saved::load(&whole).unwrap()), live);
    assert_eq!(tree(saved::load(&plain).unwrap()), live);
}
