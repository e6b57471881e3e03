//! The objects, written in C, that a Python thread can sleep on.

use super::frames::{PythonFrame, Reader};
use super::heap::{FIRST_FIELD, Heap};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Primitive {
    Lock,
    RLock,
    /// `multiprocessing`'s semaphore, which is also its lock.
    SemLock,
    /// The lock in a buffered file.
    Buffered,
    SimpleQueue,
}

/// A `SemLock` as one process has it.
#[derive(Clone, Copy, Debug)]
pub struct SemLock {
    pub semaphore: u64,
    /// The thread of this process that took it last.
    pub ident: u64,
    /// How much more often this process has taken it than released it.
    pub count: i32,
    pub is_binary: bool,
}

impl Heap<'_> {
    pub fn primitive(&self, object: u64) -> Option<Primitive> {
        self.classes(object).find_map(|class| match &*self.name_of_type(class)? {
            "_thread.lock" => Some(Primitive::Lock),
            "_thread.RLock" => Some(Primitive::RLock),
            "_multiprocessing.SemLock" => Some(Primitive::SemLock),
            "_io.BufferedWriter" | "_io.BufferedReader" | "_io.BufferedRandom" => {
                Some(Primitive::Buffered)
            }
            "_queue.SimpleQueue" => Some(Primitive::SimpleQueue),
            _ => None,
        })
    }

    /// The `threading.get_ident` of the holder, where the lock records it.
    pub fn recorded_owner(&self, object: u64, primitive: Primitive) -> Option<u64> {
        match primitive {
            Primitive::RLock => self.pointer(object, 24),
            Primitive::Buffered => self.pointer(object, 112),
            Primitive::Lock | Primitive::SemLock | Primitive::SimpleQueue => None,
        }
    }

    pub fn sem_lock(&self, object: u64) -> Option<SemLock> {
        Some(SemLock {
            semaphore: self
                .pointer(self.of_type(object, "_multiprocessing.SemLock")?, FIRST_FIELD)?,
            ident: self.word(object, 24)?,
            count: self.int(object, 32)?,
            is_binary: self.int(object, 36)? == 1,
        })
    }

    /// The object of a bound method, or else the value itself.
    pub fn receiver(&self, value: u64) -> u64 {
        let is_bound = self.type_name(value).is_some_and(|name| {
            ["builtin_function_or_method", "builtin_method", "method"].contains(&&*name)
        });
        is_bound.then(|| self.pointer(value, 24)).flatten().unwrap_or(value)
    }

    /// From 3.13 a thread may sleep on a semaphore on its own stack, in a record that is linked
    /// into a list and has the address that it waits for.
    pub fn parked_at(&self, semaphore: u64) -> Option<u64> {
        let link = semaphore.checked_add(32).filter(|_| self.layout.minor >= 13)?;
        self.word(self.pointer(link, 0)?, 8).filter(|back| *back == link)?;
        self.word(semaphore, 8u64.wrapping_neg())
    }
}

impl Reader<'_> {
    /// What a thread sleeps on. Its innermost frame, or else one of its `native` words, has it.
    pub fn awaited_object(
        &self,
        semaphore: u64,
        frame: &PythonFrame,
        native: &[u64],
    ) -> Option<(u64, Primitive)> {
        if let Some(address) = self.parked_at(semaphore) {
            let object = address.wrapping_sub(FIRST_FIELD);
            return Some((object, self.primitive(object)?));
        }
        let variables = self.variables(frame).map(|(_, value)| value);
        let values = self.stack_values(frame).chain(variables).map(|it| self.receiver(it));
        values.chain(native.iter().copied()).find_map(|object| {
            let primitive = self.primitive(object)?;
            let field = if primitive == Primitive::Buffered { 104 } else { FIRST_FIELD };
            (self.word(object, field)? == semaphore).then_some((object, primitive))
        })
    }
}
