//! Finds one process's own object for a `multiprocessing` lock, which says whether it holds that.

use super::frames::Reader;
use super::runtime::PythonThread;
use std::collections::{HashSet, VecDeque};

/// The search covers the objects that are nearest to the threads' frames, up to this many.
const MAX_VISITED: usize = 20_000;
const MAX_DISTANCE: usize = 5;
/// A larger container holds the program's data, and is passed over.
const MAX_MEMBERS: usize = 256;

impl Reader<'_> {
    /// The `SemLock` whose semaphore is at this address.
    pub fn find_sem_lock(&self, threads: &[PythonThread], semaphore: u64) -> Option<u64> {
        let frames = || threads.iter().flat_map(|thread| &thread.frames.all);
        let locals = frames().flat_map(|frame| self.variables(frame).map(|it| it.1));
        let own = frames()
            .filter(|it| !it.module.starts_with("multiprocessing") && &*it.module != "threading");
        let globals = HashSet::<u64>::from_iter(own.map(|frame| frame.globals));
        let globals = globals.into_iter().flat_map(|it| self.entries(it).to_vec()).map(|it| it.1);
        let mut pending = VecDeque::from_iter(locals.chain(globals).map(|object| (object, 0)));
        let mut visited = HashSet::new();
        while let Some((object, distance)) = pending.pop_front() {
            if self.sem_lock(object).is_some_and(|it| it.semaphore == semaphore) {
                return Some(object);
            }
            if distance < MAX_DISTANCE
                && visited.len() + pending.len() < MAX_VISITED
                && visited.insert(object)
            {
                let members = Some(self.members(object)).filter(|it| it.len() <= MAX_MEMBERS);
                pending.extend(members.into_iter().flatten().map(|member| (member, distance + 1)));
            }
        }
        None
    }

    fn members(&self, object: u64) -> Vec<u64> {
        match self.type_name(object).as_deref() {
            None | Some("module" | "type" | "function" | "str" | "int") => Vec::new(),
            Some("dict") => self.entries(object).iter().map(|it| it.1).collect(),
            Some("tuple" | "list") => self.items(object).unwrap_or_default(),
            Some(_) if self.receiver(object) != object => vec![self.receiver(object)],
            Some(_) => self.attribute_values(object),
        }
    }
}
