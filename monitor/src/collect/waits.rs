//! What each thread waits for.

use super::awaited_lock::{AwaitedLock, Primitive};
use super::detail::Detail;
use super::look::Look;
use super::thread_state::StackSample;
use super::{candidates, file_locks, owners, python, traced};
use crate::process::legacy_calls::SYS_pause;
use crate::process::memory::Memory;
use crate::process::threads::FIRST_ARGUMENT;
use anyhow::Result;
use itertools::Itertools;
use monitor_core::observation::activity::IdleWait;
use monitor_core::observation::ids::{LockId, LockKind, ThreadId};
use monitor_core::observation::lock::Lock;
use monitor_core::observation::note::Note;
use monitor_core::observation::thread::{LockWait, State, Wait};
use monitor_core::primitives::callers::Caller;
use monitor_core::primitives::{FutexCall, Meaning, Owner, callers, mutex, suspects};
use monitor_core::{Time, primitives};
use monitor_ebpf::events::FutexMemory;
use monitor_ebpf::futex;
use monitor_ebpf::glibc::mutex::KIND;
use monitor_ebpf::tasks::LockKey;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use zerocopy::{FromBytes, IntoBytes};

/// Whether a thread's stack is needed to tell if it waits for a lock or for another thread.
pub fn may_wait(look: &Look, id: ThreadId) -> bool {
    let (Some(target), Some(state)) = (look.targets.get(&id.pid), look.state(id)) else {
        return false;
    };
    let reading = &state.reading;
    if look.retries.contains_key(&id) || is_on_gil(look, id) {
        return true;
    }
    if reading.state == State::Running {
        return match reading.registers {
            Some(registers) => target.program.is_spinning_at(registers.pc),
            None => target.program.spin_function.is_some() && state.runnable_since.is_some(),
        };
    }
    let Some(syscall) = reading.syscall else { return false };
    if target.is_waiting_for_gil(reading) {
        return false;
    }
    let is_asked = look.detail == Detail::AllThreads;
    (state.slept_through || is_asked) && target.program.may_hide_lock_wait(&syscall)
        || match syscall.futex_wait() {
            Some(call) => futex::may_be_lock(call.op, call.value) || is_asked,
            None => file_locks::request(&syscall).is_some(),
        }
}

/// Its wait is set before any other is decoded.
fn is_on_gil(look: &Look, id: ThreadId) -> bool {
    let wait = look.seen.threads.get(&id).and_then(|thread| thread.lock_wait());
    wait.and_then(|it| look.seen.locks.get(&it.lock))
        .is_some_and(|it| it.label.kind == LockKind::Gil)
}

/// Sets these threads' waits, and adds the locks that they want, with their holders.
pub fn decode_waits(look: &mut Look, threads: &[ThreadId]) -> Result<()> {
    let mut wanted = BTreeMap::new();
    let mut on_files = Vec::new();
    for (pid, threads) in &threads.iter().chunk_by(|id| id.pid) {
        let mut on_futexes = Vec::new();
        for id in threads.copied() {
            if is_on_gil(look, id) {
                continue;
            }
            if let Some(idle) = look.state(id).and_then(|state| state.idle) {
                look.set_wait(id, Wait::Idle(idle));
                continue;
            }
            let (Some(sample), Some(reading)) = (look.sample(id), look.reading(id)) else {
                continue;
            };
            if callers::is_spinning(&sample.stack) && reading.state == State::Running {
                decode_spin(look, id, &sample, &mut wanted);
            } else if let Some(syscall) =
                reading.syscall.filter(|_| reading.switches == sample.reading.switches)
            {
                if syscall.number == SYS_pause
                    && callers::glibc(&sample.stack) == Some(Caller::Mutex)
                {
                    let address = sample.capture.registers.sp;
                    let dummy = FutexCall { address, op: futex::WAIT, value: 0, timed: false };
                    let wait =
                        decode_futex(look, id, &dummy, Meaning::RefusedMutex, &sample, &mut wanted);
                    look.set_wait(id, wait);
                }
                on_futexes.extend(syscall.futex_wait().map(|call| (id, call, sample)));
                // A core has no file locks.
                let is_live = look.targets.get(&pid).is_some_and(|it| !it.is_core());
                on_files.extend(
                    file_locks::request(&syscall).filter(|_| is_live).map(|request| (id, request)),
                );
            }
        }
        let target = look.targets.get(&pid).filter(|_| !on_futexes.is_empty());
        let Some(target) = target else { continue };
        let (memory, libc) = (target.memory(), target.program.libc);
        let words = on_futexes.iter().map(|(_, call, _)| call.address).unique().collect_vec();
        let memories: BTreeMap<_, _> = words.iter().zip(futex_memories(memory, &words)).collect();
        let mut in_python = Vec::new();
        for (id, call, sample) in on_futexes {
            let meaning = match &memories[&call.address] {
                Some(memory) => primitives::classify(&call, memory, &sample.stack, libc),
                None => Meaning::Idle(IdleWait::Futex),
            };
            if meaning == Meaning::Idle(IdleWait::Semaphore) && sample.stack.is_in_interpreter() {
                in_python.push((id, call, sample));
                continue;
            }
            let wait = decode_futex(look, id, &call, meaning, &sample, &mut wanted);
            look.set_wait(id, wait);
        }
        if !in_python.is_empty() {
            python::locks::decode(look, pid, &in_python);
        }
    }
    super::file_locks::decode_file_locks(look, on_files);
    owners::find_owners(look, &wanted);
    traced::add_traced(look, &wanted);
    candidates::find_candidates(look, &wanted)
}

fn decode_futex(
    look: &mut Look,
    id: ThreadId,
    call: &FutexCall,
    meaning: Meaning,
    sample: &StackSample,
    wanted: &mut BTreeMap<LockId, AwaitedLock>,
) -> Wait {
    let access = meaning.access();
    let next_writer = matches!(meaning, Meaning::Rwlock(wait) if wait.next_writer);
    let (address, kind) = match meaning {
        Meaning::Idle(wait) => {
            let state = look.targets.get_mut(&id.pid).and_then(|it| it.threads.get_mut(&id.tid));
            // An unknown futex may only have been unreadable this time.
            if let Some(state) = state.filter(|_| wait != IdleWait::Futex) {
                state.idle = Some(wait);
            }
            return Wait::Idle(wait);
        }
        Meaning::Join(tid) => return decode_join(look, id, call, tid),
        Meaning::RefusedMutex => match find_refused_mutex(look, id, sample) {
            Some((address, owner)) => (address, Primitive::RefusedMutex(owner)),
            None => (call.address, Primitive::Futex(Meaning::Mutex { owner: Owner::Corrupt })),
        },
        _ => {
            (meaning.lock_address(call.address).unwrap_or(call.address), Primitive::Futex(meaning))
        }
    };
    let lock = want(look, AwaitedLock { waiter: id, address, kind }, wanted);
    let key = LockKey { address: call.address, pid: id.pid, op: call.op };
    let timing = look.tools.kernel.as_ref().and_then(|kernel| kernel.wait_times.get(&key));
    // The same time at two looks must prove that there was no release between them.
    let is_exact = look.tools.has_seen_every_release();
    if call.timed && !is_exact {
        look.tools.note(Note::TimedWaitUnproven);
    }
    let timing = timing.filter(|_| is_exact);
    if let (Some(lock), Some(timing)) = (look.seen.locks.get_mut(&lock), timing) {
        let release = Time::from_nanos(timing.last_release);
        lock.last_release = lock.last_release.max(Some(release));
    }
    Wait::Lock(LockWait {
        lock,
        access,
        timed: call.timed,
        asked: None,
        next_writer,
        polled: false,
    })
}

fn decode_join(look: &Look, id: ThreadId, call: &FutexCall, tid: Option<u32>) -> Wait {
    // From glibc 2.43 the wait is on a state word, in the same descriptor as the thread's ID.
    let by_descriptor = || {
        let memory = look.targets.get(&id.pid)?.memory();
        owners::tid_of_descriptor(memory, owners::descriptor_around(memory, call.address)?)
    };
    match tid.or_else(by_descriptor).and_then(|tid| look.thread_known_as(id.pid, tid)) {
        Some(thread) => Wait::End { thread, timed: call.timed, joins: true },
        None => Wait::Idle(IdleWait::Join),
    }
}

fn decode_spin(
    look: &mut Look,
    id: ThreadId,
    sample: &StackSample,
    wanted: &mut BTreeMap<LockId, AwaitedLock>,
) {
    let Some(address) = sample.capture.registers.general[FIRST_ARGUMENT] else { return };
    let lock = want(look, AwaitedLock { waiter: id, address, kind: Primitive::Spin }, wanted);
    look.set_wait(id, Wait::Lock(LockWait::plain(lock)));
    // The loop changes nothing but the program counter, so any other change is progress.
    let mut state = DefaultHasher::new();
    (sample.capture.registers.general, &sample.capture.bytes).hash(&mut state);
    if let Some(thread) = look.seen.threads.get_mut(&id) {
        thread.progress = Some(state.finish());
    }
}

fn want(look: &mut Look, want: AwaitedLock, wanted: &mut BTreeMap<LockId, AwaitedLock>) -> LockId {
    let (pid, address) = (want.waiter.pid, want.address);
    let Some(target) = look.targets.get_mut(&pid) else {
        return LockId::Private { pid, address };
    };
    let id = target.lock_id(look.tools, address);
    wanted.entry(id).or_insert_with(|| {
        let label = match &want.kind {
            Primitive::Futex(meaning) => target.label_of(look.tools, address, meaning),
            Primitive::RefusedMutex(_) => target.label(look.tools, address, LockKind::Mutex),
            Primitive::Spin => target.label(look.tools, address, LockKind::Spinlock),
        };
        look.seen.locks.insert(id, Lock::new(label));
        want
    });
    id
}

/// The mutex is no longer an argument of anything, but libc's frames still have its address.
fn find_refused_mutex(look: &Look, id: ThreadId, sample: &StackSample) -> Option<(u64, u32)> {
    let target = look.targets.get(&id.pid)?;
    let frames = suspects::frames_of_wait(&sample.stack);
    let end = sample.unwound.stack_pointers.get(frames).copied().unwrap_or(u64::MAX);
    let saved = suspects::words(&sample.capture).take_while(|(place, _)| *place < end);
    let registers = sample.capture.registers.general.into_iter().flatten();
    let pointers = registers.chain(saved.map(|(_, word)| word).take(256));
    // The compiler may have kept only the address of the mutex's kind.
    let pointers = pointers.flat_map(|it| [it, it.wrapping_sub(KIND as u64 * 4)]);
    let pointers = pointers
        .filter(|it| it % 8 == 0 && target.space.mapping(*it).is_some())
        .unique()
        .collect_vec();
    let memories = futex_memories(target.memory(), &pointers);
    let held = pointers
        .into_iter()
        .zip(memories)
        .filter_map(|(address, memory)| Some((address, mutex::inheriting_owner(&memory?.from)?)));
    // Mutexes that it holds may be there too; only if there is no other did it ask for one of those.
    let own_tid = sample.reading.inner_tid;
    let (own, others): (Vec<_>, Vec<_>) = held.partition(|(_, owner)| *owner == own_tid);
    if others.is_empty() { own } else { others }.into_iter().exactly_one().ok()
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
