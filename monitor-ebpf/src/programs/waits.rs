//! What happens when a watched thread waits on a futex. Both wait sources call this.

use crate::access::{add, read_user, user};
use crate::maps::{THREAD_LOCKS, Table, WAIT_TIMES, WAITS, emit, lose, setting};
use crate::task::{FutexCall, Ids, Task};
use crate::window::Moment;
use crate::{holds, sampling};
use monitor_ebpf::events::{Header, Sample, kind};
use monitor_ebpf::futex;
use monitor_ebpf::glibc::{mutex, rwlock};
use monitor_ebpf::holds::Request;
use monitor_ebpf::settings::Loss;
use monitor_ebpf::tasks::{LockKey, Wait};
use monitor_ebpf::timing::{NO_LOCK, Queue};

/// The end of an idle wait matters only to a hold that begins then.
#[inline(always)]
pub fn matters(call: &FutexCall) -> bool {
    futex::may_be_lock(call.op, call.value) || setting!(trace_holds) != 0 && futex::sleeps(call.op)
}

/// The current thread is about to sleep in a call that `matters`.
#[inline(always)]
pub fn begin(task: Task, ids: Ids, call: &FutexCall, moment: &Moment) {
    let lock = LockKey { address: call.address, pid: ids.pid, op: call.op };
    let mut wait = Wait { lock, since: moment.now, tid: ids.tid, owner: 0, open: 0 };
    if !futex::may_be_lock(call.op, call.value) {
        if WAITS.insert(task.address(), wait, 0).is_err() {
            lose(Loss::Wait);
        }
        return;
    }
    let Some(timing) = WAIT_TIMES.entry(&lock) else { return lose(Loss::Wait) };
    if timing.created == 0 {
        timing.created = wait.since;
    }
    (wait.owner, wait.open) = (owner(call), timing.created);
    if WAITS.insert(task.address(), wait, 0).is_err() {
        return lose(Loss::Wait);
    }
    add(&mut timing.queue.0, Queue::arrival(wait.since));
    timing.deepest_queue = timing.deepest_queue.max(timing.queue.depth() as u32);
    timing.last_owner = wait.owner;
    if timing.introduced == 0 && sampling::admit(kind::INTRODUCTION, wait.since) {
        timing.introduced = send(task, &lock, kind::INTRODUCTION, &[0, 0]).into();
    }
}

/// How a wait ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// The thread never slept.
    Void,
    /// The waiter's memory is the current address space, so its stack can be sampled.
    InReach,
    OutOfReach,
}

/// Adds a finished wait to its lock's figures, once.
#[inline(always)]
pub fn finish(waiter: Task, wait: &mut Wait, ending: Ending, moment: &Moment) {
    let created = core::mem::take(&mut wait.open);
    if created == 0 {
        return;
    }
    // User space may have deleted the entry in which this waiter was counted.
    let Some(timing) = WAIT_TIMES.find(&wait.lock).filter(|it| it.created == created) else {
        return;
    };
    add(&mut timing.queue.0, Queue::departure(moment.now));
    if ending == Ending::Void {
        return;
    }
    let duration = moment.now.saturating_sub(wait.since);
    sampling::count(timing, duration, moment.weight);
    // Idle waits are long, and would use up the samples.
    if ending == Ending::InReach && timing.introduced != NO_LOCK {
        sample(waiter, &wait.lock, kind::WAIT, duration, moment);
    }
}

/// The waiter is running again.
#[inline(always)]
pub fn resume(waiter: Task, wait: &Wait) {
    if setting!(trace_holds) != 0 {
        holds::date_from_wait(wait);
    }
    let _ = WAITS.remove(waiter.address());
}

/// The current thread is releasing `lock`: charge it with all the waiting since the last release.
#[inline(always)]
pub fn release(lock: &LockKey, moment: &Moment) {
    let Some(timing) = WAIT_TIMES.find(lock).filter(|it| it.introduced != NO_LOCK) else { return };
    let (queue, now) = (timing.queue, moment.now);
    let charge = queue.waited(now).saturating_sub(timing.charged);
    timing.charged += charge;
    timing.last_release = now;
    sample(Task::current(), lock, kind::RELEASE, charge * 1000, moment);
}

#[inline(always)]
fn sample(task: Task, lock: &LockKey, kind: u32, duration: u64, moment: &Moment) {
    let weight = sampling::weigh(kind, duration, moment.now) * moment.weight;
    if weight > 0 {
        send(task, lock, kind, &[duration, weight]);
    }
}

#[inline(never)]
fn send(task: Task, lock: &LockKey, kind: u32, &[duration, weight]: &[u64; 2]) -> bool {
    let Ids { pid, tid } = task.ids();
    emit(|sample: &mut Sample| {
        sample.header = Header { kind, pid, tid, parent: 0 };
        sample.lock = *lock;
        sample.duration = duration;
        sample.weight = weight;
        sample.request =
            THREAD_LOCKS.find(&tid).map_or(Request { kind: 0, user: 0 }, |it| it.request);
        task.name(&mut sample.thread_name);
        if kind == kind::INTRODUCTION || kind == kind::WAIT {
            read_user(&mut sample.memory.before, lock.address.wrapping_sub(16));
            read_user(&mut sample.memory.from, lock.address);
        }
        task.capture(&mut sample.stack);
    })
}

/// The owner as the lock's memory gives it, if the call has the shape of a glibc lock's.
#[inline(always)]
fn owner(call: &FutexCall) -> u32 {
    let words: [u32; 5] = user(call.address);
    let command = futex::command(call.op);
    if command == futex::LOCK_PI || command == futex::LOCK_PI2 || call.value & futex::WAITERS != 0 {
        words[mutex::LOCK] & futex::TID_MASK
    } else if call.value == 2 {
        words[mutex::OWNER]
    } else if call.value != 3 {
        0
    } else if words[1] == 0 {
        words[rwlock::WRITER - rwlock::WRITERS_FUTEX]
    } else {
        words[rwlock::WRITER - rwlock::PHASE_FUTEX]
    }
}
