//! How much one user, and all users together, may ask. Root has a share of its own.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// A user gets one request for each of these, and may save up `BURST`.
const GAP: Duration = Duration::from_millis(400);
const BURST: u32 = 10;
const MAX_AT_ONCE: usize = 32;
const MAX_AT_ONCE_PER_USER: usize = 4;

#[derive(Default)]
pub struct Limits {
    /// When each user's burst allowance will be full again.
    rested_at: BTreeMap<u32, Instant>,
    in_progress: Vec<u32>,
}

impl Limits {
    /// If true, `leave` must follow.
    pub fn admit(&mut self, uid: u32, now: Instant) -> bool {
        self.rested_at.retain(|_, at| *at > now);
        let own = self.in_progress.iter().filter(|it| **it == uid).count();
        if uid == 0 {
            if own >= MAX_AT_ONCE {
                return false;
            }
        } else {
            let rested_at = self.rested_at.entry(uid).or_insert(now);
            if *rested_at - now >= GAP * BURST
                || own >= MAX_AT_ONCE_PER_USER
                || self.in_progress.len() >= MAX_AT_ONCE
            {
                return false;
            }
            *rested_at += GAP;
        }
        self.in_progress.push(uid);
        true
    }

    pub fn leave(&mut self, uid: u32) {
        if let Some(index) = self.in_progress.iter().position(|it| *it == uid) {
            self.in_progress.swap_remove(index);
        }
    }
}

#[test]
fn a_user_who_floods_slows_nobody_else_and_recovers() {
    let (mut limits, now) = (Limits::default(), Instant::now());
    let mut served = |uid, at| {
        (0..100).filter(|_| limits.admit(uid, at).then(|| limits.leave(uid)).is_some()).count()
    };
    assert_eq!([served(1000, now), served(1001, now), served(0, now)], [10, 10, 100]);
    assert_eq!(served(1000, now + GAP * 3), 3);
    assert_eq!((0..9).filter(|_| limits.admit(1002, now)).count(), MAX_AT_ONCE_PER_USER);
}
