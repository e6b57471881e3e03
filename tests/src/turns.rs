//! Shares the machine among tests that all start at once.
//!
//! Those that mostly sleep go first, several at a time. If the others came in between, each would
//! have to wait for the slowest sleeper, with the machine idle.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

const MAX_SHARING: usize = 8;

static MACHINE: Mutex<Machine> = Mutex::new(Machine { sharing: 0, queued: 0, taken: false });
static CHANGED: Condvar = Condvar::new();

struct Machine {
    sharing: usize,
    /// Tests that wait to share it.
    queued: usize,
    taken: bool,
}

pub enum Turn {
    Shared,
    Exclusive,
}

impl Turn {
    pub fn shared() -> Self {
        machine().queued += 1;
        let mut machine = wait_while(|it| it.taken || it.sharing == MAX_SHARING);
        machine.queued -= 1;
        machine.sharing += 1;
        Self::Shared
    }

    pub fn exclusive() -> Self {
        wait_while(|it| it.taken || it.sharing + it.queued > 0).taken = true;
        Self::Exclusive
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        match self {
            Self::Shared => machine().sharing -= 1,
            Self::Exclusive => machine().taken = false,
        }
        CHANGED.notify_all();
    }
}

fn machine() -> MutexGuard<'static, Machine> {
    MACHINE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn wait_while(is_busy: impl FnMut(&mut Machine) -> bool) -> MutexGuard<'static, Machine> {
    CHANGED.wait_while(machine(), is_busy).unwrap_or_else(PoisonError::into_inner)
}
