//! What each thread waits for.

use super::look::Look;
use super::sights::Sight;
use super::{Detail, file_locks};
use crate::model::lock::{Access, Lock, LockId, LockKind};
use crate::model::thread::{IdleWait, LockWait, State, ThreadId, Wait};
use crate::primitives::callers::Caller;
use crate::primitives::{self, FutexCall, Meaning, Owner, callers, mutex, suspects};
use crate::process::legacy_calls::SYS_pause;
use crate::process::memory::Memory;
use crate::process::threads::FIRST_ARGUMENT;
use anyhow::Result;
use itertools::Itertools;
use monitor_ebpf::events::FutexMemory;
use monitor_ebpf::futex;
use monitor_ebpf::glibc::mutex::KIND;
use monitor_ebpf::tasks::LockKey;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use zerocopy::{FromBytes, IntoBytes};

/// A lock that someone waits for, as its first waiter found it.
pub struct Wanted {
    pub waiter: ThreadId,
    pub address: u64,
    pub kind: Primitive,
}

pub enum Primitive {
    Futex(Meaning),
    /// Found among a refused thread's registers, with its owner.
    RefusedMutex(u32),
    Spin,
}

impl Look<'_> {
    /// Whether a thread's stack is needed to tell if it waits for a lock or for another thread.
    pub fn may_wait(&self, id: ThreadId) -> bool {
        let (Some(target), Some(memo)) = (self.targets.get(&id.pid), self.memo(id)) else {
            return false;
        };
        let reading = &memo.reading;
        if reading.state == State::Running {
            return match reading.registers {
                Some(registers) => target.program.is_spinning_at(registers.pc),
                None => target.program.spin_function.is_some() && memo.runnable_since.is_some(),
            };
        }
        let Some(syscall) = reading.syscall else { return false };
        let is_asked = self.detail == Detail::AllThreads;
        (memo.slept_through || is_asked) && target.program.may_hide_lock_wait(&syscall)
            || match syscall.futex_wait() {
                Some(call) => futex::may_be_lock(call.op, call.value) || is_asked,
                None => file_locks::request(&syscall).is_some(),
            }
    }

    /// Sets these threads' waits, and adds the locks that they want, with their holders.
    pub fn decode_waits(&mut self, threads: &[ThreadId]) -> Result<()> {
        let mut wanted = BTreeMap::new();
        let mut on_files = Vec::new();
        for (pid, threads) in &threads.iter().chunk_by(|id| id.pid) {
            let mut on_futexes = Vec::new();
            for id in threads.copied() {
                if let Some(idle) = self.memo(id).and_then(|memo| memo.idle) {
                    self.set_wait(id, Wait::Idle(idle));
                    continue;
                }
                let (Some(sight), Some(reading)) = (self.sight(id), self.reading(id)) else {
                    continue;
                };
                if callers::is_spinning(&sight.stack) && reading.state == State::Running {
                    self.decode_spin(id, &sight, &mut wanted);
                } else if let Some(syscall) =
                    reading.syscall.filter(|_| reading.switches == sight.reading.switches)
                {
                    if syscall.number == SYS_pause
                        && callers::glibc(&sight.stack) == Some(Caller::Mutex)
                    {
                        let address = sight.capture.registers.sp;
                        let dummy = FutexCall { address, op: futex::WAIT, value: 0, timed: false };
                        let wait = self.decode_futex(
                            id,
                            &dummy,
                            Meaning::RefusedMutex,
                            &sight,
                            &mut wanted,
                        );
                        self.set_wait(id, wait);
                    }
                    on_futexes.extend(syscall.futex_wait().map(|call| (id, call, sight)));
                    on_files.extend(file_locks::request(&syscall).map(|request| (id, request)));
                }
            }
            let target = self.targets.get(&pid).filter(|_| !on_futexes.is_empty());
            let Some(target) = target else { continue };
            let (memory, libc) = (target.memory(), target.program.libc);
            let words = on_futexes.iter().map(|(_, call, _)| call.address).unique().collect_vec();
            let memories: BTreeMap<_, _> =
                words.iter().zip(futex_memories(memory, &words)).collect();
            for (id, call, sight) in on_futexes {
                let meaning = match &memories[&call.address] {
                    Some(memory) => primitives::classify(&call, memory, &sight.stack, libc),
                    None => Meaning::Idle(IdleWait::Futex),
                };
                let wait = self.decode_futex(id, &call, meaning, &sight, &mut wanted);
                self.set_wait(id, wait);
            }
        }
        self.decode_file_locks(on_files);
        self.find_owners(&wanted);
        self.add_traced(&wanted);
        self.find_suspects(&wanted)
    }

    pub fn set_wait(&mut self, id: ThreadId, wait: Wait) {
        if let Some(thread) = self.seen.threads.get_mut(&id) {
            thread.wait = Some(wait);
        }
    }

    fn decode_futex(
        &mut self,
        id: ThreadId,
        call: &FutexCall,
        meaning: Meaning,
        sight: &Sight,
        wanted: &mut BTreeMap<LockId, Wanted>,
    ) -> Wait {
        let access = meaning.access();
        let next_writer = matches!(meaning, Meaning::Rwlock(wait) if wait.next_writer);
        let (address, kind) = match meaning {
            Meaning::Idle(wait) => {
                let memo = self.targets.get_mut(&id.pid).and_then(|it| it.memos.get_mut(&id.tid));
                // An unknown futex may only have been unreadable this time.
                if let Some(memo) = memo.filter(|_| wait != IdleWait::Futex) {
                    memo.idle = Some(wait);
                }
                return Wait::Idle(wait);
            }
            Meaning::Join(tid) => return self.decode_join(id, call, tid),
            Meaning::RefusedMutex => match self.find_refused_mutex(id, sight) {
                Some((address, owner)) => (address, Primitive::RefusedMutex(owner)),
                None => (call.address, Primitive::Futex(Meaning::Mutex { owner: Owner::Corrupt })),
            },
            _ => (
                meaning.lock_address(call.address).unwrap_or(call.address),
                Primitive::Futex(meaning),
            ),
        };
        let lock = self.want(Wanted { waiter: id, address, kind }, wanted);
        let key = LockKey { address: call.address, pid: id.pid, op: call.op };
        let timing = self.tools.kernel.as_ref().and_then(|kernel| kernel.wait_times.get(&key));
        if let (Some(lock), Some(timing)) = (self.seen.locks.get_mut(&lock), timing) {
            let release = crate::model::Time::from_nanos(timing.last_release);
            lock.last_release = lock.last_release.max(Some(release));
        }
        Wait::Lock(LockWait { lock, access, timed: call.timed, asked: None, next_writer })
    }

    fn decode_join(&self, id: ThreadId, call: &FutexCall, tid: Option<u32>) -> Wait {
        // From glibc 2.43 the wait is on a state word, in the same descriptor as the thread's ID.
        let by_descriptor = || {
            let memory = self.targets.get(&id.pid)?.memory();
            super::owners::tid_of_descriptor(
                memory,
                super::owners::descriptor_around(memory, call.address)?,
            )
        };
        match tid.or_else(by_descriptor).and_then(|tid| self.thread_known_as(id.pid, tid)) {
            Some(thread) => Wait::End { thread, timed: call.timed, joins: true },
            None => Wait::Idle(IdleWait::Join),
        }
    }

    fn decode_spin(&mut self, id: ThreadId, sight: &Sight, wanted: &mut BTreeMap<LockId, Wanted>) {
        let Some(address) = sight.capture.registers.general[FIRST_ARGUMENT] else { return };
        let lock = self.want(Wanted { waiter: id, address, kind: Primitive::Spin }, wanted);
        let wait = LockWait {
            lock,
            access: Access::Exclusive,
            timed: false,
            asked: None,
            next_writer: false,
        };
        self.set_wait(id, Wait::Lock(wait));
        // The loop changes nothing but the program counter, so any other change is progress.
        let mut state = DefaultHasher::new();
        (sight.capture.registers.general, &sight.capture.bytes).hash(&mut state);
        if let Some(thread) = self.seen.threads.get_mut(&id) {
            thread.progress = Some(state.finish());
        }
    }

    fn want(&mut self, want: Wanted, wanted: &mut BTreeMap<LockId, Wanted>) -> LockId {
        let (pid, address) = (want.waiter.pid, want.address);
        let Some(target) = self.targets.get_mut(&pid) else {
            return LockId::Private { pid, address };
        };
        let id = target.lock_id(self.tools, address);
        wanted.entry(id).or_insert_with(|| {
            let label = match &want.kind {
                Primitive::Futex(meaning) => target.label_of(self.tools, address, meaning),
                Primitive::RefusedMutex(_) => target.label(self.tools, address, LockKind::Mutex),
                Primitive::Spin => target.label(self.tools, address, LockKind::Spinlock),
            };
            self.seen.locks.insert(id, Lock::new(label));
            want
        });
        id
    }

    /// The mutex is no longer an argument of anything, but libc's frames still have its address.
    fn find_refused_mutex(&self, id: ThreadId, sight: &Sight) -> Option<(u64, u32)> {
        let target = self.targets.get(&id.pid)?;
        let frames = suspects::frames_of_wait(&sight.stack);
        let end = sight.unwound.stack_pointers.get(frames).copied().unwrap_or(u64::MAX);
        let saved = suspects::words(&sight.capture).take_while(|(place, _)| *place < end);
        let registers = sight.capture.registers.general.into_iter().flatten();
        let pointers = registers.chain(saved.map(|(_, word)| word).take(256));
        // The compiler may have kept only the address of the mutex's kind.
        let pointers = pointers.flat_map(|it| [it, it.wrapping_sub(KIND as u64 * 4)]);
        let pointers = pointers
            .filter(|it| it % 8 == 0 && target.space.mapping(*it).is_some())
            .unique()
            .collect_vec();
        let memories = futex_memories(target.memory(), &pointers);
        let held = pointers.into_iter().zip(memories).filter_map(|(address, memory)| {
            Some((address, mutex::inheriting_owner(&memory?.from)?))
        });
        // Mutexes that it holds may be there too; only if there is no other did it ask for one of those.
        let own_tid = sight.reading.inner_tid;
        let (own, others): (Vec<_>, Vec<_>) = held.partition(|(_, owner)| *owner == own_tid);
        if others.is_empty() { own } else { others }.into_iter().exactly_one().ok()
    }
}

pub fn futex_memories(memory: Memory, words: &[u64]) -> Vec<Option<FutexMemory>> {
    let ranges =
        words.iter().flat_map(|word| [(word.wrapping_sub(16), 16), (*word, 32)]).collect_vec();
    let pieces = memory.read_many(&ranges).into_iter().tuples();
    // A small lock can lie at either end of its mapping.
    let join = |(before, from): (Vec<u8>, Vec<u8>)| {
        let mut memory = FutexMemory {
            before: FromBytes::read_from_bytes(&before).unwrap_or_default(),
            ..Default::default()
        };
        memory.from.as_mut_bytes().get_mut(..from.len())?.copy_from_slice(&from);
        (!from.is_empty()).then_some(memory)
    };
    pieces.map(join).collect()
}
