//! A time limit that does not run out while the monitor itself is stopped.
//!
//! With a plain deadline, whatever was under way at a SIGSTOP would get the blame for it.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Waiting is done in turns of this length, so one that took far longer was not all waiting.
const TURN: Duration = Duration::from_millis(250);

pub struct Deadline {
    left: Cell<Duration>,
    counted: Cell<Instant>,
}

impl Deadline {
    pub fn new(limit: Duration) -> Self {
        Self { left: limit.into(), counted: Instant::now().into() }
    }

    /// How long to wait before asking again. None once it has run out.
    pub fn next_turn(&self) -> Option<Duration> {
        let passed = self.counted.replace(Instant::now()).elapsed();
        self.left.update(|left| left.saturating_sub(passed.min(2 * TURN)));
        Some(self.left.get().min(TURN)).filter(|turn| !turn.is_zero())
    }

    /// The time since the last turn does not count.
    pub fn excuse(&self) {
        self.counted.set(Instant::now());
    }
}

#[test]
fn a_long_stop_costs_two_turns_and_waiting_costs_what_it_takes() {
    let deadline = Deadline::new(5 * TURN);
    let turn_after = |passed: Duration| {
        deadline.counted.set(Instant::now() - passed);
        deadline.next_turn()
    };
    assert_eq!(turn_after(20 * TURN), Some(TURN));
    assert!(turn_after(TURN).is_some());
    assert_eq!(turn_after(2 * TURN), None);
}
