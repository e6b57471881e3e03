//! A lock whose holders are yet to be found.

use monitor_core::observation::ids::ThreadId;
use monitor_core::primitives::Meaning;

/// A lock that someone waits for, as its first waiter found it.
pub struct AwaitedLock {
    pub waiter: ThreadId,
    pub address: u64,
    pub kind: Primitive,
}

pub enum Primitive {
    Futex(Meaning),
    /// Found among a refused thread's registers, with its owner.
    RefusedMutex(u32),
    Spin,
}
