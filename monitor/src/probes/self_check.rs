//! Points the probes at the monitor itself, where the right answer is known.
//!
//! A vendor's kernel may load them and yet give them other data. These run before anything else is
//! watched, and leave nothing in the maps.

use super::sites::{Site, Uprobes};
use super::{Event, Kernel};

use crate::process::{clock, table};
use anyhow::{Context, Result, ensure};
use monitor_ebpf::events::kind;
use monitor_ebpf::futex::{PRIVATE, WAIT};
use monitor_ebpf::glibc::mutex;
use monitor_ebpf::holds::Tracing;
use monitor_ebpf::tasks::LockKey;
use rustix::thread::{futex, gettid};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use zerocopy::FromZeros;

/// The kernel skips a probe now and then, as when another is running on that CPU.
const TRIES: usize = 3;
const PAUSE: Duration = Duration::from_micros(50);
/// A thread that has slept for this long without the probes noticing has been missed.
const NOTICE: Duration = Duration::from_millis(100);
/// What a contended mutex holds in its futex word, and an owner that no thread could be.
const CONTENDED: u32 = 2;
const OWNER: u32 = 0x1234_5678;

/// The iterator must find this very thread, running, in the call that reads it.
pub fn iterator(kernel: &Kernel) -> Result<()> {
    let (pid, tid) = (std::process::id(), own_tid());
    kernel.watch(pid, false)?;
    let records = kernel.task_records_of(&[pid]);
    kernel.unwatch(pid);
    let records = records?;
    let own = records.iter().find(|it| it.tid == tid).context("it missed our own thread")?;
    agree(&[
        ("IDs", (own.pid, own.inner_tid) == (pid, tid)),
        ("state", own.state == 0 && own.on_cpu != 0),
        ("start time", (1..=clock::now().as_nanos()).contains(&own.started.into())),
        ("system call", own.registers.syscall_number() == libc::SYS_read),
        ("stack pointer", own.registers.sp.abs_diff(&raw const tid as u64) < 1 << 20),
    ])
}

/// The wait probes must see one thread wait for a mutex, and another wake it.
pub fn waits(kernel: &mut Kernel) -> Result<()> {
    let pid = std::process::id();
    // A lock for each try, so that none is judged by what an earlier one left.
    let locks: [[AtomicU32; 8]; TRIES] = Default::default();
    let mut outcome = Ok(());
    for lock in &locks {
        kernel.watch(pid, true)?;
        outcome = one_wait(kernel, lock);
        kernel.unwatch(pid);
        if outcome.is_ok() {
            break;
        }
    }
    kernel.wait_times.entries().iter().for_each(|(key, _)| kernel.wait_times.remove(key));
    kernel.drain();
    outcome
}

fn one_wait(kernel: &mut Kernel, lock: &[AtomicU32; 8]) -> Result<()> {
    let word = &lock[mutex::LOCK];
    word.store(CONTENDED, Ordering::SeqCst);
    lock[mutex::OWNER].store(OWNER, Ordering::SeqCst);
    let (address, op) = (word.as_ptr() as u64, WAIT | PRIVATE);
    let key = LockKey { address, pid: std::process::id(), op };
    let (began, waiter) = (Instant::now(), AtomicU32::new(0));
    std::thread::scope(|scope| -> Result<()> {
        let sleeper = std::thread::Builder::new().spawn_scoped(scope, || {
            waiter.store(own_tid(), Ordering::SeqCst);
            // If a signal cuts this short, the try fails and there is another.
            let _ = futex::wait(word, futex::Flags::PRIVATE, CONTENDED, None);
        })?;
        let is_seen = || kernel.wait_times.get(&key).is_some_and(|it| it.introduced != 0);
        let is_asleep =
            || table::stat(waiter.load(Ordering::SeqCst)).is_none_or(|it| it.state == 'S');
        let mut asleep_since = None;
        // Wait until the thread sleeps too: the futex tracepoint fires before it is queued.
        while !sleeper.is_finished() {
            std::thread::sleep(PAUSE);
            if waiter.load(Ordering::SeqCst) != 0
                && is_asleep()
                && (is_seen() || asleep_since.get_or_insert_with(Instant::now).elapsed() > NOTICE)
            {
                break;
            }
        }
        word.store(0, Ordering::SeqCst);
        futex::wake(word, futex::Flags::PRIVATE, 1)?;
        Ok(())
    })?;

    let timing = kernel.wait_times.get(&key).context("they missed it")?;
    let mut samples = kernel.drain().into_iter().filter_map(|event| match event {
        Event::Sample(it) if it.lock == key && it.header.kind == kind::INTRODUCTION => Some(it),
        _ => None,
    });
    let sample = samples.next().context("they sent no stack")?;
    let arguments = sample.stack.registers.syscall_arguments();
    agree(&[
        ("thread", sample.header.tid == waiter.into_inner()),
        ("arguments", arguments[..3] == [address, op.into(), CONTENDED.into()]),
        ("stack", sample.stack.len > 0),
        ("owner", timing.last_owner == OWNER),
        ("end", timing.count == 1 && timing.queue.depth() == 0),
        ("length", (1..=began.elapsed().as_nanos()).contains(&timing.total.into())),
        ("waker", timing.last_release != 0),
    ])
}

/// A uprobe on a function of our own must be hit once, and be told its cookie.
pub fn uprobe(kernel: &Kernel) -> Result<()> {
    const COST: u32 = 12345;
    let (pid, shared) = (std::process::id(), &kernel.shared);
    let function: extern "C" fn() = super::calibration::stepped;
    let mut uprobes = Uprobes::open(shared, pid, pid, &shared.tracing)?;
    uprobes.attach(shared, &[Site::in_monitor(function, COST)?])?;
    shared.tracing.insert(&pid, &Tracing::new_zeroed())?;
    std::hint::black_box(function)();
    let charged = shared.tracing.get(&pid).map(|tracing| tracing.cost);
    shared.tracing.remove(&pid);
    drop(uprobes);
    ensure!(charged == Some(COST.into()), "a probe on a function of our own missed its call");
    Ok(())
}

fn agree(facts: &[(&str, bool)]) -> Result<()> {
    let wrong: Vec<_> = facts.iter().filter(|(_, holds)| !holds).map(|(name, _)| *name).collect();
    ensure!(wrong.is_empty(), "wrong {}", wrong.join(", "));
    Ok(())
}

fn own_tid() -> u32 {
    gettid().as_raw_pid() as u32
}
