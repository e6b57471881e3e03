//! Reports each new order in which a thread nests two locks.

use crate::access::copy;
use crate::holds::{Caller, in_use, slot};
use crate::maps::{HOLD_STACKS, ORDERS, Table, emit};
use crate::sampling;
use monitor_ebpf::events::{Header, Order, kind};
use monitor_ebpf::holds::{Hold, SlotKey};

/// The thread has just asked, in a way that can block for ever, for the lock in slot `second`.
#[inline(never)]
pub fn record(caller: &mut Caller, second: u64) {
    let Some(asked) = slot(caller.locks, second) else { return };
    let asked = fingerprint(asked);
    // The key covers every held lock: a lock common to both orders makes an inversion harmless.
    let mut nesting = caller.locks.epoch;
    for index in in_use(caller.locks) {
        let hold = &caller.locks.slots[index];
        let used = (hold.address | hold.address.wrapping_neg()) >> 63;
        nesting = nesting.wrapping_add(fingerprint(hold).wrapping_mul(used));
    }
    if nesting == caller.locks.epoch.wrapping_add(asked) {
        return;
    }
    let key = mix(nesting ^ mix(asked));
    let tid = caller.ids.tid;
    let seen = ORDERS.find(&key).map(|only_thread| *only_thread);
    if seen == Some(0) || seen == Some(tid) || !sampling::admit(kind::ORDER, caller.now) {
        return;
    }
    for first in in_use(caller.locks) {
        // An order that could not be sent is sent when it next happens.
        if caller.locks.slots[first].address != 0 && !send(caller, first as u32, second as u32) {
            return;
        }
    }
    let _ = ORDERS.insert(key, if seen.is_some() { 0 } else { tid }, 0);
}

#[inline(never)]
fn send(caller: &Caller, first: u32, second: u32) -> bool {
    if first == second {
        return true;
    }
    let (pid, tid) = (caller.ids.pid, caller.ids.tid);
    let stack = |slot| HOLD_STACKS.find(&SlotKey { tid, slot });
    let Some(first_stack) = stack(first) else { return false };
    let Some(second_stack) = stack(second) else { return false };
    emit(|order: &mut Order| {
        order.header = Header { kind: kind::ORDER, pid, tid, parent: 0 };
        (order.first, order.second) = (first, second);
        copy(&mut order.locks, caller.locks);
        copy(&mut order.first_stack, first_stack);
        copy(&mut order.second_stack, second_stack);
    })
}

#[inline(always)]
fn fingerprint(hold: &Hold) -> u64 {
    mix(mix(hold.address ^ u64::from(hold.mode) << 56) ^ hold.instance.born)
}

#[inline(always)]
fn mix(value: u64) -> u64 {
    let spread = value.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    spread ^ spread >> 32
}
