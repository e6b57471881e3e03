//! Chooses which stacks to send, under a cap on the rate.

use crate::access::{add, opaque, random};
use crate::maps::{borrow, setting};
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use monitor_ebpf::events::kind;
use monitor_ebpf::timing::{BUCKETS, Timing, bucket};

/// A leaky bucket: `level` rises by one per sample, and falls by one per `sample_gap`.
#[repr(C)]
struct SampleBucket {
    level: u64,
    drained_at: u64,
}

#[map]
static PRESSURE: Array<SampleBucket> = Array::with_max_entries(kind::SAMPLED, 0);

const BURST: u64 = 200;
const LEVELS_TO_DOUBLE: u64 = 6;

/// The weight of an event's sample, or 0 to send none.
///
/// An event shorter than the threshold is sampled with the chance `duration / threshold` and
/// stands for the whole threshold; a longer one is always sampled and stands for itself. The
/// threshold depends only on the past, so the sum of the weights is an unbiased estimate.
#[inline(never)]
pub fn weigh(kind: u32, duration: u64, now: u64) -> u64 {
    let Some(pressure) = drained(kind, now) else { return 0 };
    let doublings = pressure.level.min(BURST) / LEVELS_TO_DOUBLE;
    let threshold = 1024 << doublings;
    let draw = ((u64::from(random()) << doublings) >> 22) & (threshold - 1);
    if draw >= duration {
        return 0;
    }
    pressure.level += 1;
    duration.max(threshold)
}

/// Whether the rate limit allows an unweighted event now. A refused event can be sent later.
#[inline(never)]
pub fn admit(kind: u32, now: u64) -> bool {
    let Some(pressure) = drained(kind, now) else { return false };
    let fits = pressure.level < BURST;
    pressure.level += u64::from(fits);
    fits
}

#[inline(always)]
fn drained(kind: u32, now: u64) -> Option<&'static mut SampleBucket> {
    let pressure = borrow(PRESSURE.get_ptr_mut(kind))?;
    let gap = setting!(sample_gap);
    let steps = now.saturating_sub(pressure.drained_at).checked_div(gap)?;
    if steps > 0 {
        pressure.level = pressure.level.saturating_sub(steps);
        pressure.drained_at += steps * gap;
    }
    Some(pressure)
}

/// Adds a duration to a lock's figures, `times` over.
#[inline(never)]
pub fn count(timing: &mut Timing, duration: u64, times: u64) {
    if duration < timing.shortest || timing.count == 0 {
        timing.shortest = duration;
    }
    if duration > timing.longest {
        timing.longest = duration;
    }
    add(&mut timing.count, times);
    add(&mut timing.total, duration * times);
    let index = opaque(bucket(duration) as u64) as usize;
    if index < BUCKETS {
        add(&mut timing.buckets[index], times as u32);
    }
}
