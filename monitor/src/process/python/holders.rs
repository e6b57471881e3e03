//! Who holds the locks that Python threads wait for, within one process.

use super::frames::{PythonFrame, Reader};
use super::names::Name;
use super::runtime::{PythonThread, tid_of_ident};
use super::waits::LockUse;
use super::with_blocks::Hold;
use itertools::Itertools;
use monitor_core::observation::ids::LockKind;
use monitor_core::observation::stack::Stack;
use std::collections::HashMap;

/// Threads are named by their IDs in their own PID namespace.
#[derive(Clone, Debug, Default)]
pub struct Holders {
    /// The living thread that the lock names as its owner.
    pub recorded: Option<u32>,
    /// The threads that have a `with` block open on it.
    pub in_block: Vec<(u32, Stack)>,
    /// Such a block was open when `multiprocessing` forked this process, which never leaves it.
    pub is_inherited: bool,
    /// If there is none of those: the threads that may have called its `acquire`.
    pub may_have_acquired: Vec<u32>,
    /// What the main thread calls it, which is better than the name of a waiter's argument.
    pub name: Option<Name>,
}

/// The open `with` blocks of all threads, by lock.
pub struct OpenBlocks<'a> {
    threads: &'a [PythonThread],
    by_lock: HashMap<u64, Vec<(&'a PythonThread, Hold)>>,
}

impl Reader<'_> {
    pub fn all_blocks<'a>(&self, threads: &'a [PythonThread]) -> OpenBlocks<'a> {
        let holds = threads.iter().flat_map(|thread| {
            let outermost = self.holds(thread).into_iter().unique_by(|hold| hold.lock);
            outermost.map(move |hold| (hold.lock, (thread, hold)))
        });
        OpenBlocks { threads, by_lock: holds.into_group_map() }
    }

    pub fn holders(&self, lock: &LockUse, blocks: &OpenBlocks) -> Holders {
        let is_inherited = |(thread, hold): &&(&PythonThread, Hold)| {
            thread.frames.all[..hold.frame].iter().any(PythonFrame::starts_process)
        };
        let open = blocks.by_lock.get(&lock.object).into_iter().flatten();
        let (inherited, own): (Vec<_>, Vec<_>) = open.partition(is_inherited);
        let is_unexplained = lock.kind == LockKind::PythonLock && own.is_empty();
        let may_have_acquired = blocks.threads.iter().filter(|thread| {
            is_unexplained && thread.frames.all.iter().any(|it| self.may_acquire(it, lock.object))
        });
        Holders {
            recorded: lock.owner.and_then(|ident| tid_of_ident(self, ident)),
            is_inherited: !inherited.is_empty(),
            name: blocks
                .threads
                .iter()
                .rfind(|it| it.is_main())
                .filter(|_| lock.name.as_ref().is_none_or(|it| it.is_local))
                .and_then(|main| self.name_of(lock.known_as, &main.frames.all)),
            may_have_acquired: may_have_acquired.map(|thread| thread.tid).collect(),
            in_block: own
                .iter()
                .map(|(thread, hold)| (thread.tid, self.site(thread, hold)))
                .collect(),
        }
    }

    /// The stack at the `with` statement.
    pub fn site(&self, thread: &PythonThread, hold: &Hold) -> Stack {
        let mut stack = self.stack(&thread.frames);
        stack.frames.splice(
            ..=hold.frame,
            [self.describe(&thread.frames.all[hold.frame], Some(hold.offset))],
        );
        stack
    }
}
