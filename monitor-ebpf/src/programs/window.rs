//! The kernel's side of the wait probes' budget: whether a wait counts, and what the hooks cost.

use crate::access::now;
use crate::maps::{borrow, setting};
use aya_ebpf::bindings::BPF_RB_FORCE_WAKEUP;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, PerCpuArray, RingBuf};
use monitor_ebpf::window::{HookTime, Window};

/// Reading the clock costs as much as most runs. A prime keeps out of step with a workload.
const TIMED_ONE_IN: u64 = 61;
/// A longer run was interrupted by the hypervisor.
const LONGEST_RUN: u64 = 10_000;

#[map]
static WINDOW: Array<Window> = Array::with_max_entries(1, 0);
#[map]
static HOOK_TIME: PerCpuArray<HookTime> = PerCpuArray::with_max_entries(1, 0);
/// Only for waking user space. The loader rounds its size up to a page.
#[map]
static HOOK_ALARM: RingBuf = RingBuf::with_byte_size(4096, 0);

/// A time at which waits count.
pub struct Moment {
    pub now: u64,
    pub weight: u64,
}

/// None outside a window. Its ends are kept here, since user space may be late to detach.
#[inline(always)]
pub fn moment() -> Option<Moment> {
    let (window, now) = (WINDOW.get(0)?, now());
    if window.is_exact() {
        return Some(Moment { now, weight: 1 });
    }
    (window.from <= now && now < window.until).then_some(Moment { now, weight: window.weight })
}

#[inline(always)]
pub fn is_exact() -> bool {
    WINDOW.get(0).is_some_and(Window::is_exact)
}

/// Runs a hook, which returns whether it had a wait to deal with, and now and then times it.
#[inline(always)]
pub fn timed(hook: impl FnOnce() -> bool) {
    let start = start_timing();
    let is_at_wait = hook();
    if start != 0 {
        charge(start, is_at_wait);
    }
}

/// 0 unless this run is to be timed.
#[inline(always)]
fn start_timing() -> u64 {
    if setting!(report_after) == 0 {
        return 0;
    }
    let Some(time) = borrow(HOOK_TIME.get_ptr_mut(0)) else { return 0 };
    time.untimed += 1;
    if time.untimed < TIMED_ONE_IN {
        return 0;
    }
    time.untimed = 0;
    now()
}

/// The span includes one reading of the clock, which stands for the kernel's call of the hook.
#[inline(never)]
fn charge(start: u64, is_at_wait: bool) {
    let cost = now().saturating_sub(start).min(LONGEST_RUN) * TIMED_ONE_IN;
    let Some(time) = borrow(HOOK_TIME.get_ptr_mut(0)) else { return };
    time.at_waits += cost * u64::from(is_at_wait);
    time.elsewhere += cost * u64::from(!is_at_wait);
    time.unreported += cost;
    if time.unreported >= setting!(report_after) {
        time.unreported = 0;
        let _ = HOOK_ALARM.output::<u64>(cost, BPF_RB_FORCE_WAKEUP.into());
    }
}
