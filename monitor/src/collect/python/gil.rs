//! The GIL, as a lock.
//!
//! Its waiters wake every few milliseconds, so their sleeps prove nothing. Its count of switches
//! does: while that stays the same, no thread that waits can have got it.

use crate::collect::detail::Detail;
use crate::collect::look::Look;
use crate::collect::python_state::Turn;
use crate::collect::target::Target;
use crate::process::python::runtime::Gil;
use crate::process::threads::{self, Reading};
use itertools::Itertools;
use monitor_core::Time;
use monitor_core::observation::ids::{Access, LockKind, ThreadId};
use monitor_core::observation::lock::{Evidence, Holder, Lock, WhyUnknown};
use monitor_core::observation::lock_name::LockName;
use monitor_core::observation::thread::{LockWait, State, Wait};
use monitor_core::primitives::FutexCall;
use std::collections::BTreeMap;
use std::time::Duration;

const RETRIES: usize = 8;
const RETRY_PAUSE: Duration = Duration::from_millis(3);

impl Target {
    pub fn is_waiting_for_gil(&self, reading: &Reading) -> bool {
        self.gil_call(reading).is_some()
    }

    fn gil_call(&self, reading: &Reading) -> Option<FutexCall> {
        let interpreter = self.program.python.as_ref()?.interpreter;
        reading
            .syscall
            .or(reading.woken_in)?
            .futex_wait()
            .filter(|it| interpreter.is_in_gil(it.address))
    }

    /// The thread that has just dropped the GIL waits too, but with no timeout.
    fn wants_gil(&self, reading: &Reading) -> bool {
        self.gil_call(reading).is_some_and(|call| call.timed)
    }

    pub fn gil(&self) -> Option<Gil> {
        self.read_python(|reader, runtime| runtime.gil(reader))
    }

    pub fn gil_waiters(&self) -> impl Iterator<Item = &Reading> {
        self.threads.values().map(|state| &state.reading).filter(|it| self.wants_gil(it))
    }

    /// `/proc` does not show the call of a waiter that has been woken, so that is looked at again.
    fn woken_gil_waiters(&self, gil: Gil) -> Vec<(ThreadId, u32)> {
        let is_unclear = |it: &Reading| {
            it.state == State::Running && it.woken_in.is_none() && Some(it.inner_tid) != gil.holder
        };
        if self.is_core() || !self.threads.values().any(|state| is_unclear(&state.reading)) {
            return Vec::new();
        }
        let again = (0..RETRIES).find_map(|_| {
            std::thread::sleep(RETRY_PAUSE);
            let waiting =
                threads::from_proc(self.process.pid).into_iter().filter(|it| self.wants_gil(it));
            Some(waiting.map(|it| (it.id, it.inner_tid)).collect_vec()).filter(|it| !it.is_empty())
        });
        again.filter(|_| self.gil() == Some(gil)).unwrap_or_default()
    }

    pub fn gil_name(&self) -> LockName {
        self.python_label(LockKind::Gil, 0, None).name
    }
}

/// Adds the GIL of each process in which it has stayed with one thread since the look before.
pub fn find_waits(look: &mut Look) {
    let pythons = look
        .targets
        .iter()
        .filter(|(pid, it)| it.program.python.is_some() && !look.screened.contains(pid));
    for pid in pythons.map(|(pid, _)| *pid).collect_vec() {
        let Some((gil, waiters)) =
            look.targets.get_mut(&pid).and_then(|it| advance(it, look.detail, look.seen.at))
        else {
            continue;
        };
        let mut lock = Lock::new(look.targets[&pid].python_label(LockKind::Gil, gil.address, None));

        match gil.holder.and_then(|tid| look.thread_known_as(pid, tid)) {
            Some(thread) => {
                lock.holders.push(Holder::alive(thread, Access::Exclusive, Evidence::Memory))
            }
            None => lock.set_unknown(1, WhyUnknown::NoOwner),
        }
        for (id, since) in waiters {
            if let Some(thread) = look.seen.threads.get_mut(&id).filter(|it| !it.is_suspended()) {
                thread.wait = Some(Wait::Lock(LockWait::plain(lock.label.id)));
                (thread.state, thread.progress, thread.asleep_since) =
                    (State::Sleeping, Some(gil.switches), Some(since));
                look.seen.locks.entry(lock.label.id).or_insert_with(|| lock.clone());
            }
        }
    }
}

fn advance(
    target: &mut Target,
    detail: Detail,
    now: Time,
) -> Option<(Gil, BTreeMap<ThreadId, Time>)> {
    let earlier = target.gil_turn.take();
    let mut waiting = target.gil_waiters().map(|it| (it.id, it.inner_tid)).collect_vec();
    let is_stopped = target.threads.values().any(|it| it.reading.state.is_suspended());
    let is_wanted =
        !waiting.is_empty() || earlier.as_ref().is_some_and(|it| !it.waiters.is_empty());
    if is_stopped || !is_wanted && detail != Detail::AllThreads {
        return None;
    }
    let gil = target.gil().filter(|it| it.is_held)?;
    // A thread that waited before the count was first read may have had its turn since.
    let waiters = earlier.filter(|it| it.gil == gil).map_or_else(BTreeMap::new, |mut turn| {
        if waiting.is_empty() && turn.waiters.is_empty() {
            waiting = target.woken_gil_waiters(gil);
        }
        for (id, _) in waiting.iter().filter(|(_, tid)| Some(*tid) != gil.holder) {
            turn.waiters.entry(*id).or_insert(now);
        }
        turn.waiters
    });
    target.gil_turn = Some(Turn { gil, waiters: waiters.clone() });
    Some((gil, waiters))
}

/// For each thread that waits for a GIL: whether that has still not moved.
pub fn confirmations(look: &Look) -> BTreeMap<ThreadId, bool> {
    let turns = look.targets.values().filter_map(|it| Some((it, it.gil_turn.as_ref()?)));
    let all = turns.filter(|(_, turn)| !turn.waiters.is_empty()).flat_map(|(target, turn)| {
        let is_same = target.gil() == Some(turn.gil);
        turn.waiters.keys().map(move |id| (*id, is_same))
    });
    all.collect()
}
