//! What one look saw of a rank.

use super::target::Target;
use super::thread_state::StackSample;
use super::tools::Tools;
use crate::process::{environment, table};
use monitor_core::mpi::calls;
use monitor_core::observation::Observation;
use monitor_core::observation::lock_name::LockName;
use monitor_core::observation::ranks::{
    LibraryLock, Position, ProbeCounts, RankSample, ThreadSample,
};
use monitor_core::observation::thread::{State, Thread};
use monitor_ebpf::glibc::mutex;
use std::hash::{DefaultHasher, Hash, Hasher};

/// x86's `pause`.
const PAUSE: [u8; 2] = [0xf3, 0x90];

pub fn take(
    tools: &mut Tools,
    target: &Target,
    seen: &Observation,
    probes: ProbeCounts,
) -> Option<RankSample> {
    let pid = target.process.pid;
    Some(RankSample {
        pid,
        rank: target.process.job.as_ref()?.rank?,
        process: target.process.name.clone(),
        preloaded: target.launch.preloaded.clone(),
        threads: seen.threads_of(pid).map(|thread| sample_thread(target, thread)).collect(),
        debugged: table::tracer(target.memory().tid).is_some(),
        io_bytes: environment::io_bytes(pid),
        children_work: environment::descendants_work(pid),
        probes,
        library_lock: library_lock(tools, target, seen),
    })
}

fn sample_thread(target: &Target, thread: &Thread) -> ThreadSample {
    let mut sample = ThreadSample {
        tid: thread.id.tid,
        position: Position::Unclear,
        returns_to: None,
        registers: 0,
        pausing: false,
        awaited: None,
        is_unread: false,
    };
    let Some(taken) = target.threads.get(&thread.id.tid).and_then(|state| state.sample.as_deref())
    else {
        return sample;
    };
    sample.position = calls::position(&taken.stack, &target.launch.preloaded);
    if let Position::Blocking { caller, hosting, .. } = sample.position {
        sample.returns_to = return_point(target, taken, caller);
        if sample.returns_to.is_none() {
            sample.position = Position::Unclear;
        }
        if hosting && thread.state == State::Running {
            let around = target.memory().read(taken.capture.registers.pc.wrapping_sub(2), 4);
            sample.pausing = around.chunks(2).any(|instruction| instruction == PAUSE);
        }
    }
    let mut digest = DefaultHasher::new();
    taken.capture.registers.general.hash(&mut digest);
    sample.registers = digest.finish();
    sample
}

/// The return address lies just below the caller's stack pointer.
fn return_point(target: &Target, sample: &StackSample, caller: usize) -> Option<(u64, u64)> {
    let sp = *sample.unwound.stack_pointers.get(caller)?;
    let slot = sp.checked_sub(8)?;
    let at = slot.checked_sub(sample.capture.registers.sp)? as usize;
    let captured = sample.capture.bytes.get(at..).and_then(|rest| rest.first_chunk().copied());
    let bytes = captured.or_else(|| target.memory().read(slot, 8).try_into().ok())?;
    Some((u64::from_ne_bytes(bytes), sp))
}

/// Who holds a lock of the library's now, in a rank with several threads in MPI.
fn library_lock(tools: &mut Tools, target: &Target, seen: &Observation) -> Option<LibraryLock> {
    let call = |thread: &Thread| match calls::position(thread.stack.as_ref()?, &[]) {
        Position::Blocking { call, .. } | Position::Polling(call) => Some(call),
        _ => None,
    };
    let in_mpi = || seen.threads_of(target.process.pid).filter(|thread| call(thread).is_some());
    in_mpi().nth(1)?;
    let contended = in_mpi().find_map(|thread| {
        let lock = seen.locks.get(&thread.lock_wait()?.lock)?;
        Some((lock.label.name.clone(), seen.threads.get(&lock.holders.first()?.thread)?))
    });
    let (name, holder) = contended.or_else(|| {
        target.program.profile.as_ref()?.locks.iter().find_map(|(symbol, name)| {
            let address = tools.symbols.lookup(&target.space, symbol)?.address;
            let owner =
                target.memory().read(address + 4 * mutex::OWNER as u64, 4).try_into().ok()?;
            let is_owner = |thread: &&Thread| {
                let state = target.threads.get(&thread.id.tid);
                state.is_some_and(|state| state.reading.inner_tid == u32::from_ne_bytes(owner))
            };
            Some((LockName::Profile(name.clone()), in_mpi().find(is_owner)?))
        })
    })?;
    Some(LibraryLock { lock: name, tid: holder.id.tid, call: call(holder) })
}
