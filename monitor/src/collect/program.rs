//! What follows from the files that a process has mapped.

use super::interpreter::Python;
use crate::process::legacy_calls::SYS_pause;
use crate::process::threads::Syscall;
use crate::symbols::Symbol;
use crate::workloads::Profile;
use monitor_core::observation::libc::Libc;
use monitor_core::primitives::rwlock::REWRITTEN_IN;
use std::sync::Arc;

pub struct Program {
    /// Each executable mapping's start and inode. All the rest is worked out anew when this changes.
    pub code: Vec<(u64, u64)>,
    pub libc: Libc,
    pub profile: Option<Arc<Profile>>,
    pub version: Option<u32>,
    pub lock_arrays: Vec<LockArray>,
    pub spin_function: Option<Symbol>,
    pub python: Option<Python>,
}

pub struct LockArray {
    /// Its index among the profile's lock sets.
    pub set: usize,
    pub address: u64,
    pub names: Vec<String>,
}

impl Program {
    pub fn is_spinning_at(&self, pc: u64) -> bool {
        self.spin_function.is_some_and(|spin| pc.wrapping_sub(spin.address) < spin.size)
    }

    /// Whether a long sleep in this call needs a stack, though its arguments are not a lock's.
    pub fn may_hide_lock_wait(&self, syscall: &Syscall) -> bool {
        /// Until then, a mutex that the kernel has refused waits in `pause`.
        const PAUSES_UNTIL: u32 = 31;
        match syscall.futex_wait() {
            Some(call) if let Some(python) = &self.python => {
                !python.interpreter.is_in_gil(call.address)
            }
            // The old rwlock waits on a sequence number.
            Some(call) => !call.timed || self.libc.may_be_glibc_before(REWRITTEN_IN),
            None => syscall.number == SYS_pause && self.libc.may_be_glibc_before(PAUSES_UNTIL),
        }
    }

    pub fn unknown() -> Self {
        Self {
            code: Vec::new(),
            libc: Libc::Other,
            profile: None,
            version: None,
            lock_arrays: Vec::new(),
            spin_function: None,
            python: None,
        }
    }
}
