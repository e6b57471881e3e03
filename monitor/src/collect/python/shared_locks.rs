//! Which process holds a `multiprocessing` lock.
//!
//! The semaphore records no holder, but each process counts how often it has taken it. So the
//! holder is gone only if every process that maps the semaphore has been asked.

use crate::collect::interpreter;
use crate::collect::look::Look;
use crate::collect::python_state::{Sharer, Sharers};
use crate::process::address_space::AddressSpace;
use crate::process::memory::Memory;
use crate::process::python::runtime::tid_of_ident;
use crate::process::{clock, table};
use itertools::Itertools;
use monitor_core::observation::ids::{Access, LockId, ThreadId};
use monitor_core::observation::lock::{Evidence, Holder, Presence, WhyUnknown};
use std::sync::Arc;
use std::time::Duration;

const MAX_SHARERS: usize = 1024;
const RETENTION: Duration = Duration::from_secs(60);
/// A search that found no holder is repeated after this many times its cost.
const REST: u32 = 20;

pub type Claim = Result<Holder, WhyUnknown>;

/// `object` is the `SemLock` of process `pid`, which waits.
pub fn claim(look: &mut Look, pid: u32, lock: LockId, object: u64) -> Claim {
    let now = clock::now();
    look.tools.sem_locks.retain(|_, it| now - it.at < RETENTION);
    if let Some(known) = look.tools.sem_locks.get_mut(&lock) {
        match known.ask() {
            Ok(holder) => {
                known.was_abandoned = false;
                return Ok(holder);
            }
            Err(_) if now - known.at > known.cost * REST => {}
            // A process that has started since could have it.
            Err(WhyUnknown::HolderProcessGone) if !known.was_abandoned => {
                return Err(WhyUnknown::SharersUnclear);
            }
            unknown => return unknown,
        }
    }
    let mut sharers = search(look, pid, lock, object).ok_or(WhyUnknown::SharersUnclear)?;
    let claim = sharers.ask();
    sharers.was_abandoned = matches!(claim, Err(WhyUnknown::HolderProcessGone));
    look.tools.sem_locks.insert(lock, sharers);
    claim
}

fn search(look: &mut Look, waiter: u32, lock: LockId, object: u64) -> Option<Sharers> {
    let LockId::Shared { device, inode, .. } = lock else { return None };
    let (at, program) = (clock::now(), table::executable(look.targets.get(&waiter)?.memory().tid)?);
    let (mut all, mut is_complete) = (Vec::new(), true);
    // `multiprocessing` starts only copies of the same interpreter.
    for pid in
        table::pids().into_iter().filter(|it| table::executable(*it).as_ref() == Some(&program))
    {
        let Ok(space) = AddressSpace::read(Memory { pid, tid: pid }) else {
            is_complete &= !table::is_alive(pid);
            continue;
        };
        let Some(mapping) =
            space.mappings.iter().find(|it| it.shared && (it.device, it.inode) == (device, inode))
        else {
            continue;
        };
        let (memory, semaphore) = (space.memory, mapping.start);
        let known =
            look.targets.get(&pid).and_then(|it| Some(it.program.python.as_ref()?.interpreter));
        let interpreter =
            known.or_else(|| interpreter::locate(&mut look.tools.symbols, &space).ok());
        let sharer = interpreter.filter(|_| all.len() < MAX_SHARERS).and_then(|interpreter| {
            let object = interpreter.read(memory, move |reader, runtime| {
                // A forked copy has it at the same address.
                let is_copy = reader.sem_lock(object).is_some_and(|it| it.semaphore == semaphore);
                is_copy.then_some(object).or_else(|| {
                    reader.find_sem_lock(&runtime.threads(reader, |_| true)?, semaphore)
                })
            });
            Some(Sharer { memory, interpreter, object: object?, semaphore })
        });
        is_complete &= sharer.is_some();
        all.extend(sharer);
    }
    Some(Sharers { all, is_complete, at, cost: clock::now() - at, was_abandoned: false })
}

impl Sharers {
    fn ask(&mut self) -> Claim {
        self.all.retain(|it| table::is_alive(it.memory.pid));
        let is_taken = |all: &[Sharer]| {
            all.first().is_some_and(|it| it.memory.read(it.semaphore, 4) == [0; 4])
        };
        let was_taken = is_taken(&self.all);
        let counts = self.all.iter().map(Sharer::count).collect_vec();
        let mut active =
            self.all.iter().zip(&counts).filter(|(_, count)| count.is_some_and(|it| it != 0));
        match (active.next(), active.next()) {
            (Some((sharer, Some(1..))), None) => sharer.holder().ok_or(WhyUnknown::SharersUnclear),
            (None, _)
                if self.is_complete
                    && !counts.contains(&None)
                    && was_taken
                    && is_taken(&self.all) =>
            {
                Err(WhyUnknown::HolderProcessGone)
            }
            _ => Err(WhyUnknown::SharersUnclear),
        }
    }
}

impl Sharer {
    fn count(&self) -> Option<i32> {
        let Self { object, semaphore, .. } = *self;
        self.interpreter.read(self.memory, move |reader, _| {
            Some(reader.sem_lock(object).filter(|it| it.semaphore == semaphore)?.count)
        })
    }

    fn holder(&self) -> Option<Holder> {
        let (object, pid) = (self.object, self.memory.pid);
        let (inner_tid, block) = self.interpreter.read(self.memory, move |reader, runtime| {
            let tid = tid_of_ident(reader, reader.sem_lock(object)?.ident);
            let thread = runtime.threads(reader, |it| Some(it) == tid)?.pop();
            let block = thread.and_then(|thread| {
                let hold = reader.holds(&thread).into_iter().find(|hold| hold.lock == object)?;
                Some(Arc::new(reader.site(&thread, &hold)))
            });
            Some((tid, block))
        })?;
        let tid = table::tids(pid)
            .into_iter()
            .find(|tid| inner_tid.is_some() && table::inner_id(*tid) == inner_tid);
        Some(Holder {
            // Another thread may release what one that has exited took.
            presence: if tid.is_some() { Presence::Alive } else { Presence::SomeThread },
            with_block: block,
            ..Holder::alive(
                ThreadId { pid, tid: tid.unwrap_or(pid) },
                Access::Exclusive,
                Evidence::Memory,
            )
        })
    }
}
