//! When a group looks next.

use std::time::Duration;

/// While threads wait for a lock, or someone asks.
pub const BUSY_PAUSE: Duration = Duration::from_millis(400);
const IDLE_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(3);
/// On a crowded machine the pause grows to this many times the CPU time of a look.
const PAUSE_IN_LOOKS: u32 = 150;

#[derive(Default)]
pub struct Pace {
    /// Smoothed, so that one costly look does not delay the next.
    cost: Duration,
}

impl Pace {
    pub fn pause_after(&mut self, cost: Duration, is_eventful: bool) -> Duration {
        if is_eventful {
            return BUSY_PAUSE;
        }
        self.cost = (self.cost * 7 + cost.min(MAX_PAUSE / PAUSE_IN_LOOKS)) / 8;
        (self.cost * PAUSE_IN_LOOKS).clamp(IDLE_PAUSE, MAX_PAUSE)
    }
}

#[test]
fn only_looks_that_stay_costly_slow_the_pace_and_never_while_threads_wait() {
    let (mut pace, costly) = (Pace::default(), Duration::from_secs(1));
    assert_eq!(pace.pause_after(costly, false), IDLE_PAUSE);
    let settled = (0..100).map(|_| pace.pause_after(costly, false)).last().unwrap();
    assert!(settled > IDLE_PAUSE * 2 && settled <= MAX_PAUSE, "{settled:?}");
    assert_eq!(pace.pause_after(costly, true), BUSY_PAUSE);
}
