//! When to try again, so that many stuck jobs do not flood the controller.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(300);
/// A job that waits and does not hang is asked about after 1, 2, 4 and then every 8 stalls.
const MAX_STALLS: u32 = 8;

/// After this many failures in a row.
pub fn after_failure(failures: u32) -> Duration {
    spread(doubled(FIRST_RETRY, failures).min(LONGEST_RETRY))
}

/// After this many gathers that showed no hang.
pub fn after_look(looks: u32, stall: Duration) -> Duration {
    spread(doubled(stall, looks).min(stall * MAX_STALLS))
}

/// From 0 to 1, the same on all of a job's nodes, and far apart for jobs with near IDs.
pub fn share_of(job: u32) -> f64 {
    f64::from(crc32fast::hash(&job.to_le_bytes())) / f64::from(u32::MAX)
}

pub fn lot() -> u64 {
    RandomState::new().hash_one(())
}

fn doubled(first: Duration, times: u32) -> Duration {
    first * (1 << times.saturating_sub(1).min(16))
}

/// Daemons that failed together do not return together.
fn spread(pause: Duration) -> Duration {
    pause.mul_f64(1.0 + lot() as f64 / u64::MAX as f64 / 2.0)
}

#[test]
fn a_thousand_stuck_jobs_ask_a_dead_controller_under_four_times_a_second() {
    let mut requests = [0; 60];
    for _ in 0..1000 {
        let mut at = Duration::ZERO;
        for failures in 1.. {
            let Some(minute) = requests.get_mut(at.as_secs() as usize / 60) else { break };
            *minute += 1;
            at += after_failure(failures);
        }
    }
    assert!(requests[30..].iter().sum::<u32>() < 4 * 30 * 60, "{requests:?}");
    let in_first_tenth = (4000..5000).filter(|job| share_of(*job) < 0.1).count();
    assert!((50..150).contains(&in_first_tenth), "{in_first_tenth}");
}
