//! Per-lock figures, kept in kernel maps.

/// Eight buckets to each doubling, from 1 µs to about 18 minutes.
pub const BUCKETS: usize = 224;
const STEP_BITS: u32 = 3;
const STEPS: u64 = 1 << STEP_BITS;

pub const NO_LOCK: u32 = 2;

shared! {
    /// How long the waits for, or the holds of, one lock have lasted.
    pub struct Timing {
        /// Tells a new entry from an older one under the same key.
        pub created: u64,
        pub count: u64,
        pub total: u64,
        pub shortest: u64,
        pub longest: u64,
        pub last_release: u64,
        pub queue: Queue,
        /// The part of the queue's waiting that releasers have been charged with, in µs.
        pub charged: u64,
        pub deepest_queue: u32,
        /// The owner at the latest wait.
        pub last_owner: u32,
        /// 1 once a stack has been sent, from which user space identifies this futex. User space
        /// sets `NO_LOCK` if it is not a lock, such as a condition variable.
        pub introduced: u32,
        /// How the lock was last held.
        pub mode: u32,
        pub buckets: [u32; BUCKETS],
    }

    /// The number of waiters (low 16 bits) and the sum of all their end times less their start
    /// times (high 48 bits, in µs, wrapping). One atomic add changes both, so they always agree.
    pub struct Queue(pub u64);
}

impl Queue {
    /// What to add when a waiter arrives.
    pub const fn arrival(now: u64) -> u64 {
        Self::departure(now).wrapping_neg()
    }

    /// What to add when a waiter leaves.
    pub const fn departure(now: u64) -> u64 {
        ((now / 1000) << 16).wrapping_sub(1)
    }

    pub const fn depth(self) -> u64 {
        self.0 & 0xffff
    }

    /// All the waiting so far, finished or not, in µs.
    pub const fn waited(self, now: u64) -> u64 {
        (self.0 >> 16).wrapping_add(self.depth().wrapping_mul(now / 1000)) & ((1 << 48) - 1)
    }
}

/// The bucket that counts a duration.
pub const fn bucket(nanoseconds: u64) -> usize {
    let micros = nanoseconds / 1000;
    if micros < STEPS {
        return micros as usize;
    }
    let shift = log2(micros) - STEP_BITS as u64;
    let index = (shift * STEPS + (micros >> shift)) as usize;
    if index < BUCKETS { index } else { BUCKETS - 1 }
}

/// The shortest duration that a bucket counts, in nanoseconds.
pub const fn bucket_start(index: usize) -> u64 {
    let index = index as u64;
    if index < STEPS {
        index * 1000
    } else {
        ((STEPS + index % STEPS) << (index / STEPS - 1)) * 1000
    }
}

/// Branch-free, since BPF has no log2 instruction and each branch doubles the verifier's work.
const fn log2(mut value: u64) -> u64 {
    let mut result = 0;
    let mut width = 32;
    while width > 0 {
        let step = ((value >> width).wrapping_neg() >> 63) * width;
        value >>= step;
        result += step;
        width /= 2;
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bucket_starts_where_the_last_one_ends() {
        for index in 1..BUCKETS {
            assert_eq!(bucket(bucket_start(index)), index);
            assert_eq!(bucket(bucket_start(index) - 1), index - 1);
        }
        assert_eq!(bucket(u64::MAX), BUCKETS - 1);
    }

    #[test]
    fn a_queue_adds_up_finished_and_unfinished_waits() {
        let at = |micros: u64| (u64::MAX / 2 / 1000 + micros) * 1000;
        let changes = [Queue::arrival(at(0)), Queue::arrival(at(10)), Queue::departure(at(30))];
        let queue = Queue(changes.into_iter().fold(0, u64::wrapping_add));
        assert_eq!((queue.depth(), queue.waited(at(50))), (1, 30 + 40));
    }
}
