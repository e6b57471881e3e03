//! The interpreter's threads, and its GIL.

use super::frames::{Frames, Reader};
use super::heap::Heap;
use itertools::Itertools;
use monitor_core::primitives::DESCRIPTOR_TID;
use std::collections::HashSet;

const MAX_INTERPRETERS: usize = 64;
const MAX_THREADS: usize = 1 << 15;

/// Where the interpreter keeps its state, and what else is needed to find its threads.
#[derive(Clone, Copy, Debug)]
pub struct Runtime {
    pub address: u64,
    pub size: u64,
    pub has_glibc: bool,
}

#[derive(Clone)]
pub struct PythonThread {
    pub state: u64,

    /// In its own PID namespace.
    pub tid: u32,
    pub frames: Frames,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gil {
    pub address: u64,
    pub is_held: bool,
    /// By its ID in its own PID namespace.
    pub holder: Option<u32>,
    /// Rises each time that it goes to another thread.
    pub switches: u64,
}

impl Runtime {
    /// The main one is last.
    fn interpreters(&self, heap: &Heap) -> Vec<u64> {
        let layout = heap.layout.runtime;
        let first = heap.pointer(self.address, layout.first_interpreter);
        let all = std::iter::successors(first, |it| heap.pointer(*it, layout.next_interpreter));
        all.take(MAX_INTERPRETERS).unique().collect()
    }

    /// None if a list of threads is broken: by a change under way, or since the layout is wrong.
    pub fn thread_states(&self, heap: &Heap) -> Option<Vec<u64>> {
        let (mut states, mut seen) = (Vec::new(), HashSet::new());
        for interpreter in self.interpreters(heap) {
            let mut state = heap.word(interpreter, heap.layout.runtime.first_thread)?;
            while state != 0 {
                let belongs = heap.word(state, 16)? == interpreter;
                if !belongs || !seen.insert(state) || states.len() == MAX_THREADS {
                    return None;
                }
                states.push(state);
                state = heap.word(state, 8)?;
            }
        }
        Some(states)
    }

    /// The threads that `is_wanted`, by their IDs, and that have Python frames. Each is read twice.
    pub fn threads(
        &self,
        reader: &Reader,
        is_wanted: impl Fn(u32) -> bool,
    ) -> Option<Vec<PythonThread>> {
        let again = || {
            reader.forget_pages();
            self.thread_states(reader)
        };
        let thread = |state: u64| {
            let tid = self.tid(reader, state).filter(|tid| is_wanted(*tid))?;

            Some(PythonThread { state, tid, frames: reader.frames(state) })
        };
        let states = self.thread_states(reader).or_else(again)?;
        let mut threads = states.into_iter().filter_map(thread).collect_vec();
        reader.forget_pages();
        for thread in &mut threads {
            thread.frames = reader.frames(thread.state).confirmed_by(&thread.frames);
        }
        // The state of a thread that is yet to start has its parent's ID, and no frame.
        threads.retain(|it| !it.frames.all.is_empty() || it.frames.truncated);
        Some(threads.into_iter().unique_by(|it| it.tid).collect())
    }

    fn tid(&self, heap: &Heap, state: u64) -> Option<u32> {
        let layout = heap.layout.thread;
        match self.has_glibc {
            true => tid_of_ident(heap, heap.word(state, layout.ident)?),
            false if layout.native_id == 0 => None,
            false => heap.word(state, layout.native_id)?.try_into().ok(),
        }
    }

    pub fn gil(&self, heap: &Heap) -> Option<Gil> {
        let offset = heap.layout.runtime.gil;
        let address = match heap.layout.minor {
            ..12 => self.address.wrapping_add(offset),
            _ => heap.pointer(*self.interpreters(heap).last()?, offset)?,
        };
        let is_held = heap.int(address, 16).filter(|locked| (0..=1).contains(locked))? == 1;
        let holder = heap.pointer(address, 8).filter(|_| is_held).and_then(|it| self.tid(heap, it));
        Some(Gil { address, is_held, holder, switches: heap.word(address, 24)? })
    }
}

/// From glibc's descriptor of a thread. None once the thread has exited.
pub fn tid_of_ident(heap: &Heap, ident: u64) -> Option<u32> {
    heap.word(ident, 0).filter(|first| *first == ident)?;
    heap.int(ident, DESCRIPTOR_TID)?.try_into().ok().filter(|tid| *tid != 0)
}

impl PythonThread {
    pub fn is_main(&self) -> bool {
        self.frames.all.last().is_some_and(|it| ["__main__", "runpy"].contains(&&*it.module))
    }

    /// Its `threading.Thread`'s. The main thread has none on its stack.
    pub fn name(&self, reader: &Reader) -> Option<String> {
        let start = self.frames.all.iter().find(|it| it.is("threading", "_bootstrap_inner"))?;
        let name = reader.attribute(reader.variable(start, "self")?, "_name")?;
        Some(reader.string(name)?.to_string())
    }
}
