//! Made-up observations, for tests.

use crate::Time;
use crate::observation::Observation;
use crate::observation::ids::{Access, LockId, LockKind, ThreadId};
use crate::observation::lock::{Acquisition, Evidence, Holder, Label, Lock, Place, WhyUnknown};
use crate::observation::lock_name::LockName;
use crate::observation::process::Process;
use crate::observation::stack::{Frame, Stack};
use crate::observation::thread::{LockWait, State, Thread, Wait};

pub const PID: u32 = 100;

/// Innermost first; a leading `@` puts a function in glibc.
pub fn stack(functions: &[&str]) -> Stack {
    let frame = |name: &&str| Frame {
        function: Some(name.trim_start_matches('@').into()),
        module: Some(if name.starts_with('@') { "libc.so.6" } else { "program" }.into()),
        glibc: name.starts_with('@'),
        ..Frame::default()
    };
    Stack { frames: functions.iter().map(frame).collect(), ..Stack::default() }
}

pub fn id(tid: u32) -> ThreadId {
    ThreadId { pid: PID, tid }
}

pub fn lock_id(address: u64) -> LockId {
    LockId::Private { pid: PID, address }
}

pub fn label(address: u64) -> Label {
    let name = LockName::Symbol { symbol: format!("lock{address}"), offset: 0 };
    Label {
        id: lock_id(address),
        name,
        kind: LockKind::Mutex,
        place: Place::Global,
        address: Some(address),
        well_known: false,
    }
}

/// One look at one process. Times are in seconds.
#[derive(Clone)]
pub struct Scene(pub Observation);

impl Scene {
    pub fn at(time: f64) -> Self {
        let process = Process { pid: PID, name: "program".into(), ..Process::default() };
        Self(Observation {
            at: Time::from_secs_f64(time),
            processes: [(PID, process)].into(),
            ..Observation::default()
        })
    }

    pub fn running(mut self, tid: u32) -> Self {
        self.thread(tid);
        self
    }

    /// A thread that has not run since `since`.
    pub fn asleep(mut self, tid: u32, since: f64) -> Self {
        let thread = self.thread(tid);
        thread.state = State::Sleeping;
        thread.progress = Some(since.to_bits());
        thread.asleep_since = Some(Time::from_secs_f64(since));
        self
    }

    pub fn waits(self, tid: u32, lock: u64, since: f64) -> Self {
        self.waits_with(tid, lock, since, |_| {})
    }

    pub fn waits_with(
        mut self,
        tid: u32,
        lock: u64,
        since: f64,
        change: impl Fn(&mut LockWait),
    ) -> Self {
        let mut wait = LockWait {
            lock: lock_id(lock),
            access: Access::Exclusive,
            timed: false,
            asked: None,
            next_writer: false,
            polled: false,
        };
        change(&mut wait);
        self.lock(lock);
        self.thread(tid).wait = Some(Wait::Lock(wait));
        self.asleep(tid, since)
    }

    pub fn joins(mut self, tid: u32, other: u32, since: f64) -> Self {
        self.thread(tid).wait = Some(Wait::End { thread: id(other), timed: false, joins: true });
        self.asleep(tid, since)
    }

    pub fn holds(mut self, tid: u32, lock: u64) -> Self {
        self.lock(lock).holders.push(Holder::alive(id(tid), Access::Exclusive, Evidence::Memory));
        self
    }

    /// A read hold that a probe saw begin.
    pub fn reads(mut self, tid: u32, lock: u64, since: f64) -> Self {
        let acquired = Some(Acquisition { at: Time::from_secs_f64(since), stack: None });
        self.thread(tid);
        self.lock(lock).held_for_reading = true;
        self.lock(lock)
            .holders
            .push(Holder { acquired, ..Holder::alive(id(tid), Access::Read, Evidence::Observed) });
        self
    }

    pub fn unknown_readers(mut self, lock: u64, count: u32) -> Self {
        self.lock(lock).held_for_reading = true;
        self.lock(lock).set_unknown(count, WhyUnknown::Readers);
        self
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn thread(&mut self, tid: u32) -> &mut Thread {
        self.0.threads.entry(id(tid)).or_insert_with(|| Thread { id: id(tid), ..Thread::default() })
    }

    pub fn lock(&mut self, address: u64) -> &mut Lock {
        self.0.locks.entry(lock_id(address)).or_insert_with(|| Lock::new(label(address)))
    }
}
