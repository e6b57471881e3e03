//! The facts about one of the reader's own threads or locks that can name another process.

use super::{Reader, public};
use crate::observation::activity::{Activity, Descriptor, DescriptorUser, ProcessRef};
use crate::observation::lock::Label;
use crate::observation::lock_name::LockName;
use crate::observation::thread::Work;
use crate::report::finding::{HoldFacts, LockRef};
use itertools::Itertools;

impl Reader<'_> {
    pub(super) fn activity(&self, activity: &Activity) -> Activity {
        use Activity::*;
        match activity {
            Running
            | WaitingForCpu { .. }
            | Frozen
            | Stopped
            | WaitingForUnknownLock
            | Joining { .. }
            | OnFutex(_)
            | AtPath { .. }
            | WaitingForConnection
            | WaitingForEvents
            | WaitingForSignal
            | Sleeping
            | PageFault
            | InSystemCall { .. }
            | Asleep
            | Unknown => activity.clone(),
            Debugged { debugger } => Debugged { debugger: self.other_process(debugger) },
            WaitingForLock(lock) => WaitingForLock(self.lock_name(lock)),
            Spinning(lock) => Spinning(self.lock_name(lock)),
            WaitingForChild { first, others } => WaitingForChild {
                first: first.as_ref().map(|child| self.other_process(child)),
                others: *others,
            },
            OnDescriptor { operation, descriptor } => {
                OnDescriptor { operation: *operation, descriptor: self.descriptor(descriptor) }
            }
            Polling(all) => Polling(all.iter().map(|it| self.descriptor(it)).collect()),
            Uninterruptible { channel, call } => {
                Uninterruptible { channel: channel.clone(), call: self.activity(call).into() }
            }
            _ => Withheld,
        }
    }

    pub(super) fn other_process(&self, process: &ProcessRef) -> ProcessRef {
        match process {
            ProcessRef::Named { pid, .. } if self.sees(*pid) => process.clone(),
            _ => ProcessRef::Withheld,
        }
    }

    pub(super) fn label(&self, label: &Label) -> Label {
        let name = self.lock_name(&label.name);
        // The address of a shared lock is from the process that named it.
        let address = label.address.filter(|_| name == label.name);
        public!(Label from label: id, kind, place, well_known; name: name, address: address)
    }

    /// For a lock that one of the reader's threads holds or wants.
    pub(super) fn lock_name(&self, name: &LockName) -> LockName {
        use LockName::*;
        match name {
            Profile(_)
            | Symbol { .. }
            | Loader { .. }
            | InModule { .. }
            | Address { .. }
            | Stream(_)
            | Libc { .. } => name.clone(),
            SharedMemory { seen_by, .. } | File { seen_by, .. } | Python { seen_by, .. }
                if self.sees(*seen_by) =>
            {
                name.clone()
            }
            Foreign { lock, name } => Foreign { lock: *lock, name: self.lock_name(name).into() },
            _ => Withheld,
        }
    }

    pub(super) fn hold(&self, hold: &HoldFacts) -> HoldFacts {
        public!(HoldFacts from hold: access, seconds, known, presence, taken_at, leaked; lock: self.lock_ref(&hold.lock))
    }

    pub(super) fn lock_ref(&self, lock: &LockRef) -> LockRef {
        public!(LockRef from lock: id; name: self.lock_name(&lock.name))
    }

    fn descriptor(&self, descriptor: &Descriptor) -> Descriptor {
        let users = |all: &[DescriptorUser]| {
            let user = |it: &DescriptorUser| {
                let process = self.other_process(&it.process);
                DescriptorUser { stopped: it.stopped && process == it.process, process }
            };
            all.iter().map(user).dedup().collect()
        };
        match descriptor {
            Descriptor::File(_) | Descriptor::Number(_) => descriptor.clone(),
            Descriptor::Pipe { users: all } => Descriptor::Pipe { users: users(all) },
            Descriptor::Socket { address, peers } => {
                Descriptor::Socket { address: address.clone(), peers: users(peers) }
            }
        }
    }
}

pub(super) fn work(work: &Work) -> Work {
    public!(Work from work: activity, user, housekeeping;)
}
