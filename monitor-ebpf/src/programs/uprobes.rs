//! Probes in the target: on the pthread functions, and on a daemon's own lock functions.

use crate::access::{add, now, user};
use crate::cookies::uprobe_lanes;
use crate::holds::{self, Caller, NONE};
use crate::maps::{INSTANCES, ORPHANS, THREAD_LOCKS, TRACING, Table, lose};
use crate::orders;
use crate::task::Task;
use monitor_ebpf::glibc::rwlock;
use monitor_ebpf::holds::{
    Cookie, Instance, LOCK_SETS, LOCKS_IN_SET, Request, Tracing, action, mode, state,
};
use monitor_ebpf::registers::SavedRegisters;
use monitor_ebpf::settings::Loss;
use monitor_ebpf::tasks::LockKey;

uprobe_lanes!(pthread: 0 pthread_call, 1 pthread_call_1, 2 pthread_call_2, 3 pthread_call_3);
uprobe_lanes!(workload: 0 workload_call, 1 workload_call_1, 2 workload_call_2, 3 workload_call_3);

#[inline(always)]
fn pthread(registers: &SavedRegisters, cookie: Cookie) {
    let Some((mut caller, _)) = enter(cookie) else { return };
    let [first, second, ..] = registers.arguments();
    if cookie.action == action::RESULT {
        holds::conclude(caller.locks, registers.result() as u32 == 0);
        return;
    }
    holds::settle(caller.locks);
    if first == 0 {
        return;
    }
    let blocking_slot = match cookie.action {
        action::LOCK => holds::acquire(&mut caller, first, cookie.detail, state::ASKED),
        action::TRY => {
            let memory_tells = cookie.detail == mode::MUTEX || cookie.detail == mode::WRITE;
            let state = if memory_tells { state::ASKED } else { state::TRIED };
            caller.locks.tried = first;
            holds::acquire(&mut caller, first, cookie.detail, state);
            NONE
        }
        action::UNLOCK => {
            holds::release(&mut caller, first);
            NONE
        }
        // glibc unlocks and relocks the mutex through functions that are not probed.
        action::CONDITION_WAIT if second != 0 => {
            holds::release(&mut caller, second);
            let index = holds::acquire(&mut caller, second, mode::MUTEX, state::ASKED);
            if let Some(hold) = holds::slot(caller.locks, index) {
                hold.condition = first;
            }
            index
        }
        action::INIT => {
            let site = registers.return_address(cookie.stack_bytes.into(), user);
            renew(&mut caller, first, site)
        }
        action::DESTROY => renew(&mut caller, first, 0),
        _ => NONE,
    };
    orders::record(&mut caller, blocking_slot);
}

#[inline(always)]
fn workload(registers: &SavedRegisters, cookie: Cookie) {
    let Some((mut caller, tracing)) = enter(cookie) else { return };
    holds::settle(caller.locks);
    let [argument, ..] = registers.arguments();
    if cookie.action == action::BEGIN_REQUEST {
        caller.locks.request = Request {
            kind: user::<u16>(argument + u64::from(tracing.request_type_offset)).into(),
            user: user(argument + u64::from(tracing.request_user_offset)),
        };
        return;
    }
    let set = &tracing.sets[usize::from(cookie.detail) % LOCK_SETS];
    let by_value = registers.large_argument(cookie.stack_bytes.into());
    let levels = if set.by_pointer != 0 { argument } else { by_value };
    for index in 0..LOCKS_IN_SET as u64 {
        if index >= set.count.into() {
            break;
        }
        let level: u32 = user(levels + index * 4);
        let address = set.address + index * rwlock::SIZE;
        if level != mode::READ.into() && level != mode::WRITE.into() {
            continue;
        }
        if cookie.action == action::LOCK_SET {
            holds::acquire(&mut caller, address, level as u8, state::ASKED);
        } else {
            holds::release(&mut caller, address);
        }
    }
}

/// Charges the hit to the budget, and finds the thread's table for this epoch.
#[inline(always)]
fn enter(cookie: Cookie) -> Option<(Caller, &'static Tracing)> {
    let ids = Task::current_ids();
    let tracing = TRACING.find(&ids.pid)?;
    add(&mut tracing.cost, cookie.cost.into());
    if tracing.epoch == 0 {
        return None;
    }
    let Some(locks) = THREAD_LOCKS.entry(&ids.tid) else {
        lose(Loss::Hold);
        return None;
    };
    if locks.epoch != tracing.epoch {
        locks.extent = 0;
        locks.request = Request { kind: 0, user: 0 };
        locks.inner_tid = Task::current().inner_tid();
        locks.epoch = tracing.epoch;
    }
    Some((Caller { ids, now: now(), locks }, tracing))
}

/// Handles an init or destroy call: from now on, the address belongs to a different lock.
#[inline(never)]
fn renew(caller: &mut Caller, address: u64, site: u64) -> u64 {
    let lock = LockKey::of_lock(caller.ids.pid, address);
    let _ = INSTANCES.insert(lock, Instance { born: caller.now, site }, 0);
    let _ = ORPHANS.remove(lock);
    let index = holds::find(caller.locks, address);
    if let Some(hold) = holds::slot(caller.locks, index) {
        hold.address = 0;
    }
    NONE
}
