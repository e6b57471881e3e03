//! Which threads of a `ThreadPoolExecutor` could complete the futures that a thread waits for.

use super::frames::{PythonFrame, Reader};
use super::heap::{FIRST_FIELD, MAX_ITEMS};
use super::runtime::PythonThread;
use itertools::Itertools;
use std::collections::HashMap;

const WORKERS: &str = "concurrent.futures.thread";

/// For each future that an executor has: the thread that runs it, or the workers that could.
pub struct Tasks {
    running: HashMap<u64, u32>,
    /// The work queue that each future is in, and the workers of each queue.
    queued: HashMap<u64, u64>,
    workers: HashMap<u64, Vec<u32>>,
}

impl Reader<'_> {
    pub fn tasks(&self, threads: &[PythonThread]) -> Tasks {
        let variable = |thread: &PythonThread, function, name| {
            self.variable(thread.frames.all.iter().rfind(|it| it.is(WORKERS, function))?, name)
        };
        let running = threads.iter().filter_map(|thread| {
            Some((self.attribute(variable(thread, "run", "self")?, "future")?, thread.tid))
        });
        let workers =
            threads.iter().filter_map(|it| Some((variable(it, "_worker", "work_queue")?, it.tid)));
        let workers = workers.into_group_map();
        let queued = workers.keys().flat_map(|queue| {
            let items = self.queued(*queue).unwrap_or_default().into_iter();
            items.filter_map(|item| Some((self.attribute(item, "future")?, *queue)))
        });
        Tasks { running: running.collect(), queued: queued.collect(), workers }
    }

    /// None unless a thread pool has every one of the futures.
    pub fn runners(&self, waiter: &PythonThread, tasks: &Tasks) -> Option<Vec<u32>> {
        let frame =
            waiter.frames.all.iter().find(|it| &*it.module == "concurrent.futures._base")?;
        let runners = self.unfinished_futures(frame)?.into_iter().map(|future| {
            let running = tasks.running.get(&future).map(std::slice::from_ref);
            running.or_else(|| Some(tasks.workers.get(tasks.queued.get(&future)?)?.as_slice()))
        });
        let runners = runners.collect::<Option<Vec<_>>>()?.into_iter().unique().flatten();
        Some(runners.copied().sorted().dedup().collect_vec()).filter(|all| !all.is_empty())
    }

    fn unfinished_futures(&self, frame: &PythonFrame) -> Option<Vec<u64>> {
        let mut futures = match &*frame.code.name {
            "wait" => self.items(self.variable(frame, "not_done")?)?,
            "as_completed" => self.items(self.variable(frame, "pending")?)?,
            _ => vec![self.variable(frame, "self")?],
        };
        futures.retain(|future| {
            let state = self.attribute(*future, "_state").and_then(|it| self.string(it));
            state.is_none_or(|state| &*state != "FINISHED")
        });
        Some(futures)
    }

    /// The first items of a `SimpleQueue`: a list up to 3.12, and then a ring.
    fn queued(&self, queue: u64) -> Option<Vec<u64>> {
        self.of_type(queue, "_queue.SimpleQueue")?;
        let (array, first, count, capacity) = if self.layout.minor < 13 {
            let list = self.of_type(self.pointer(queue, 32)?, "list")?;
            let (first, length) = (self.word(queue, 40)?, self.word(list, FIRST_FIELD)?);
            (self.word(list, 24)?, first, length.checked_sub(first)?, length)
        } else {
            let [first, array, capacity, count] = [32, 40, 48, 56].map(|it| self.word(queue, it));
            (array?, first?, count?, capacity?)
        };
        let item = |index: u64| {
            let slot = first.checked_add(index)?.checked_rem(capacity)?;
            self.word(array, slot.checked_mul(8)?)
        };
        (0..count.min(MAX_ITEMS)).map(item).collect()
    }
}
