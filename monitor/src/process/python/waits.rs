//! What a Python thread that sleeps on a semaphore waits for.
//!
//! Nearly every wait in the standard library is one for a plain lock. The frames that lead to it
//! tell a lock that excludes others from a condition, a queue or a join.

use super::frames::{PythonFrame, Reader};
use super::lock_objects::Primitive;
use super::names::Name;
use super::runtime::PythonThread;
use monitor_core::observation::activity::PythonWait;
use monitor_core::observation::ids::LockKind;

/// The modules that wrap the primitives. Their frames say nothing of who waits.
const LIBRARY: [&str; 6] = [
    "threading",
    "queue",
    "concurrent.futures._base",
    "multiprocessing.synchronize",
    "multiprocessing.queues",
    "multiprocessing.pool",
];

/// By module and function. Of a thread's innermost frames in `LIBRARY`, the outermost one here decides.
const WAITS: [(&str, &[&str], PythonWait); 14] = [
    ("threading", &["acquire"], PythonWait::Semaphore),
    ("threading", &["_wait", "_enter"], PythonWait::Barrier),
    ("threading", &["_shutdown"], PythonWait::OtherThreads),
    ("queue", &["get"], PythonWait::QueueItem),
    ("queue", &["put"], PythonWait::QueueRoom),
    ("queue", &["join"], PythonWait::QueueDone),
    (
        "concurrent.futures._base",
        &["result", "exception", "wait", "as_completed"],
        PythonWait::Future,
    ),
    ("multiprocessing.queues", &["get", "_feed"], PythonWait::QueueItem),
    ("multiprocessing.queues", &["put"], PythonWait::QueueRoom),
    ("multiprocessing.queues", &["join"], PythonWait::QueueDone),
    ("multiprocessing.pool", &["wait", "next"], PythonWait::PoolResult),
    (
        "multiprocessing.pool",
        &["worker", "_handle_tasks", "_handle_results"],
        PythonWait::QueueItem,
    ),
    ("multiprocessing.synchronize", &["__enter__"], PythonWait::Semaphore),
    ("multiprocessing.synchronize", &["notify"], PythonWait::Condition),
];

#[derive(Clone, Debug)]
pub enum Blocked {
    Lock(LockUse),
    /// For the thread with this ID in its own PID namespace to end.
    Join(u32),
    Idle(Awaited),
}

#[derive(Clone, Debug)]
pub struct LockUse {
    pub object: u64,
    pub kind: LockKind,
    /// The object itself, or the condition or other wrapper that the program uses it through.
    pub known_as: u64,
    pub name: Option<Name>,
    /// The `threading.get_ident` of its holder, where it records one.
    pub owner: Option<u64>,
    /// The caller also releases it. Any other may be waiting for a signal from another thread.
    pub excludes: bool,
    /// It guards an end of a `multiprocessing` queue. While its holder lives, to wait for it is
    /// to wait for this.
    pub of_queue: Option<Awaited>,
}

#[derive(Clone, Debug)]
pub struct Awaited {
    pub kind: PythonWait,
    pub object: u64,
    pub name: Option<String>,
}

impl Reader<'_> {
    /// `native` are the words in the thread's registers and at the top of its C stack.
    pub fn blocked(
        &self,
        thread: &PythonThread,
        semaphore: u64,
        native: &[u64],
    ) -> Option<Blocked> {
        let frames = &thread.frames.all[..];
        let innermost = frames.first()?;
        let (library, callers) =
            frames.split_at(frames.iter().take_while(|it| LIBRARY.contains(&&*it.module)).count());
        let found = self.awaited_object(semaphore, innermost, native);
        let awaited = |kind, object| Awaited {
            kind,
            object,
            name: self.name_of(object, callers).map(|it| it.text),
        };
        let idle = |kind, object| Some(Blocked::Idle(awaited(kind, object)));
        if innermost.is("threading", "join") || innermost.is("threading", "_wait_for_tstate_lock") {
            let tid =
                self.integer(self.attribute(self.variable(innermost, "self")?, "_native_id")?)?;
            return Some(Blocked::Join(tid.try_into().ok()?));
        }
        if innermost.is("threading", "_shutdown") {
            return idle(PythonWait::OtherThreads, 0);
        }
        let (object, primitive) = found?;
        if let Some(lock) = self.import_lock(innermost, primitive) {
            return Some(Blocked::Lock(lock));
        }
        let is_counted = self.sem_lock(object).is_some_and(|it| !it.is_binary);
        let is_conditions = innermost.is("threading", "wait") && primitive == Primitive::Lock;
        let is_queue_bound = innermost.is("multiprocessing.queues", "put")
            && self.sem_lock_in(innermost, "_sem") == Some(object);
        let purpose = self.purpose(library);
        let kind = match primitive {
            Primitive::SimpleQueue => return idle(PythonWait::QueueItem, object),
            _ if is_counted || is_conditions || is_queue_bound => {
                let (kind, wrapper) = purpose.unwrap_or((PythonWait::Semaphore, None));
                let is_entry = callers.first().is_some_and(|it| self.enters_with(it));
                let kind = if kind == PythonWait::Semaphore && is_entry {
                    PythonWait::Permit
                } else {
                    kind
                };
                return idle(kind, wrapper.unwrap_or(object));
            }
            Primitive::Lock => LockKind::PythonLock,
            Primitive::RLock => LockKind::PythonRlock,
            Primitive::SemLock => LockKind::ProcessLock,
            Primitive::Buffered => LockKind::PythonFile,
        };
        let of_queue = library.iter().find(|it| &*it.module == "multiprocessing.queues");
        let (known_as, name) = self.lock_name(object, frames, library.len());
        Some(Blocked::Lock(LockUse {
            object,
            kind,
            known_as,
            name,
            owner: self.recorded_owner(object, primitive),
            excludes: primitive != Primitive::Lock && primitive != Primitive::SemLock
                || !library.is_empty()
                || self.enters_with(innermost)
                || &*innermost.code.name == "__enter__"
                || self.names_used(&innermost.code).iter().any(|name| &**name == "release"),
            of_queue: of_queue.filter(|_| primitive == Primitive::SemLock).map(|frame| {
                let kind = if &*frame.code.name == "get" {
                    PythonWait::QueueItem
                } else {
                    PythonWait::QueueRoom
                };
                awaited(kind, self.variable(frame, "self").unwrap_or(object))
            }),
        }))
    }

    /// What the library's frames wait for, and the object that the program knows it as.
    fn purpose(&self, library: &[PythonFrame]) -> Option<(PythonWait, Option<u64>)> {
        library.iter().rev().find_map(|frame| {
            let is_it = |(module, functions, _): &&(&str, &[&str], _)| {
                functions.iter().any(|function| frame.is(module, function))
            };
            let object = self.variable(frame, "self");
            let class = || {
                self.classes(object?).find_map(|it| match &*self.name_of_type(it)? {
                    "Event" => Some(PythonWait::Event),
                    "Condition" => Some(PythonWait::Condition),
                    "Barrier" => Some(PythonWait::Barrier),
                    _ => None,
                })
            };
            let by_class = || (&*frame.code.name == "wait").then(class)?;
            Some((WAITS.iter().find(is_it).map(|it| it.2).or_else(by_class)?, object))
        })
    }

    /// The program knows a condition's or a `multiprocessing.Lock`'s inner lock by the outer object.
    fn lock_name(
        &self,
        object: u64,
        frames: &[PythonFrame],
        in_library: usize,
    ) -> (u64, Option<Name>) {
        let (mut known_as, mut rest) = (object, frames);
        for frame in &frames[..in_library] {
            let owner = self.variable(frame, "self");
            let wraps = |owner: &u64| {
                ["_lock", "_semlock"].iter().any(|it| self.attribute(*owner, it) == Some(known_as))
            };
            let Some(owner) = owner.filter(wraps) else { break };
            (known_as, rest) = (owner, &rest[1..]);
        }
        let name = self.name_of(known_as, rest).or_else(|| {
            // `multiprocessing` binds `acquire` to the inner lock, so the outer one has no frame.
            let frame = rest.first()?;
            let globals = self.entries(frame.globals);
            let locals = self
                .variables(frame)
                .flat_map(|it| [vec![it.1], self.attribute_values(it.1)].concat());
            let outer = locals
                .chain(globals.iter().map(|it| it.1))
                .find(|it| self.attribute(*it, "_semlock") == Some(object))?;
            self.name_of(outer, rest)
        });
        (known_as, name)
    }

    fn sem_lock_in(&self, frame: &PythonFrame, attribute: &str) -> Option<u64> {
        self.attribute(self.attribute(self.variable(frame, "self")?, attribute)?, "_semlock")
    }

    /// The lock of a module that is being imported.
    fn import_lock(&self, frame: &PythonFrame, primitive: Primitive) -> Option<LockUse> {
        let is_acquire =
            ["importlib._bootstrap", "_frozen_importlib"].iter().any(|it| frame.is(it, "acquire"));
        let object =
            self.variable(frame, "self").filter(|_| is_acquire && primitive == Primitive::Lock)?;
        Some(LockUse {
            object: self.of_type(object, "_ModuleLock")?,
            kind: LockKind::ImportLock,
            known_as: object,
            name: self
                .attribute(object, "name")
                .and_then(|it| self.string(it))
                .map(|it| Name { text: it.to_string(), is_local: false }),
            owner: self.attribute(object, "owner").and_then(|it| self.integer(it)),
            excludes: true,
            of_queue: None,
        })
    }
}
