//! Reads a CPython interpreter's threads, frames and locks from its memory, while it runs.

mod attributes;
mod executors;
pub mod frames;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzz;
mod heap;
pub mod holders;
pub mod layout;
pub mod lock_objects;
pub mod names;
pub mod runtime;
pub mod script;
mod sem_locks;
mod tables;
pub mod waits;
mod with_blocks;

use self::frames::Reader;
use self::heap::Heap;
use self::layout::Layout;
use self::runtime::Runtime;
use super::memory::Memory;

#[derive(Clone, Copy, Debug)]
pub struct Interpreter {
    pub layout: Layout,
    pub runtime: Runtime,
}

impl Interpreter {
    /// Runs `job` where a read that blocks cannot hold up the caller.
    pub fn read<T: Send + 'static>(
        &self,
        memory: Memory,
        job: impl FnOnce(&Reader, Runtime) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        let Self { layout, runtime } = *self;
        memory.with_reader(move |read| job(&Reader::new(Heap::new(layout, read)), runtime))?
    }

    /// The GIL's conditions and mutexes are the only ones within the runtime's state.
    pub fn is_in_gil(&self, address: u64) -> bool {
        address.wrapping_sub(self.runtime.address) < self.runtime.size
    }
}
