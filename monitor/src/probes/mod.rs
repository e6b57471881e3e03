//! Loads and attaches the kernel programs, and reads their maps. The only code that knows aya.
//!
//! Every attachment is held by a descriptor and nothing is pinned, so the kernel removes it all
//! however the monitor ends.

mod attach;
pub(crate) mod btf;
mod budget;
mod calibration;
mod growing_maps;
pub mod keeper;
mod load;
pub mod memlock;
pub mod multi;
mod offsets;
pub mod progress;
pub mod self_check;
mod sites;
pub mod support;
mod suspension;
mod syscalls;
mod table;
pub mod tracer;
mod wait_hooks;
mod wait_sampler;
mod wait_schedule;

use crate::features::Feature;
use crate::process::clock;
use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{MapData, PerCpuArray, RingBuf};
use aya::programs::Iter;
use aya_log::EbpfLogger;
use itertools::Itertools;
use monitor_core::Time;
use monitor_core::observation::events::WaitCoverage;
use monitor_core::observation::note::Note;
use monitor_ebpf::events::{CrashRecord, Header, Order, Sample, kind};
use monitor_ebpf::holds::{Orphan, SlotKey, ThreadLocks, Tracing};
use monitor_ebpf::progress::Progress;
use monitor_ebpf::registers::RawStack;
use monitor_ebpf::settings::{LOOKED_AT, Loss, PROBED};
use monitor_ebpf::tasks::{FailedTries, LockKey, TaskRecord};
use monitor_ebpf::timing::Timing;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
pub use table::Table;
use wait_hooks::WaitHooks;
pub use wait_sampler::Counting;
use wait_sampler::WaitSampler;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// A monitor that has taken no look for this long is wedged, and gives up its uprobes.
const MAX_NEGLECT: Duration = Duration::from_secs(30);

/// How far down the sources of evidence to go. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Level {
    /// Registers, /proc and memory; costs nothing between looks
    Look,
    /// Also time every contended wait; costs nothing on an uncontended lock
    Waits,
    /// Also probe a known daemon's own lock functions, such as lock_slurmctld
    Locks,
    /// Also probe every pthread lock call; costly, so it runs under --budget
    Deep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum WaitSource {
    /// Scheduler tracepoints; a little cost on each context switch
    Sched,
    /// Futex tracepoints; they slow every system call on the machine
    Futex,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub level: Level,
    pub wait_source: WaitSource,
    pub follow_forks: bool,
    /// The share of one core that uprobes may cost each process.
    pub budget: Option<f64>,
    /// The share of any workload's time that the scheduler hooks may take. Without one, waits are exact.
    pub wait_budget: Option<f64>,
    /// The mean time between two sampled stacks of one kind.
    pub sample_gap: Duration,
    /// Keep less room for events and waits, as suits a wide `sample_gap` and a long life.
    pub small_maps: bool,
}

impl Options {
    /// Contention is measured in detail, as for a person who is watching.
    pub fn samples_often(&self) -> bool {
        self.level >= Level::Waits && self.sample_gap <= INTERACTIVE.sample_gap
    }
}

pub struct Kernel {
    /// The options in effect, after any fallbacks.
    pub options: Options,
    pub fallbacks: Vec<Fallback>,
    shared: Arc<Shared>,
    events: RingBuf<MapData>,
    losses: PerCpuArray<MapData, u64>,
    logger: EbpfLogger<&'static dyn log::Log>,
    /// The scheduler hooks are here, or with the sampler.
    wait_hooks: Option<WaitHooks>,
    wait_sampler: Option<WaitSampler>,
    wait_status: Arc<Mutex<wait_sampler::Status>>,
    pub wait_times: Arc<Table<LockKey, Timing>>,
    pub hold_times: Table<LockKey, Timing>,
    pub thread_locks: Table<u32, ThreadLocks>,
    pub hold_stacks: Table<SlotKey, RawStack>,
    pub orphans: Table<LockKey, Orphan>,
    pub stray_unlocks: Table<LockKey, u64>,
    pub failed_tries: Table<u32, FailedTries>,
    /// Why `failed_tries` stays empty, if the level should have filled it.
    pub no_failed_tries: Option<String>,
}

/// A feature that was wanted, and that the watch goes on without at some loss.
pub struct Fallback {
    pub feature: Feature,
    pub cause: String,
    /// A sentence with the cause and the loss.
    pub note: Note,
}

/// What the tracers' threads use too.
struct Shared {
    programs: Mutex<Ebpf>,
    /// Only where the kernel has links that hold many uprobes.
    multi: Option<Mutex<multi::MultiPrograms>>,
    /// Apart from `programs`, so that loading one of those does not hold up a look.
    look: Option<Iter>,
    watched: Table<u32, u32>,
    tracing: Table<u32, Tracing>,
    progress: Table<u32, Progress>,
    /// Only where the kernel has no attach cookies.
    cookies: Option<Table<u32, u64>>,
    costs: std::sync::OnceLock<calibration::Costs>,
    drained: Mutex<Time>,
}

impl Shared {
    /// Whoever has uprobes should do without them for now.
    fn is_paused(&self) -> bool {
        suspension::is_pending() || clock::now().saturating_sub(*lock(&self.drained)) > MAX_NEGLECT
    }
}

pub enum Event {
    Sample(Box<Sample>),
    Order(Box<Order>),
    CrashRecord(Box<CrashRecord>),
    Fork { parent: u32, child: u32 },
}

impl Kernel {
    /// `probed`: every probe applies to the process, rather than only the look.
    pub fn watch(&self, pid: u32, probed: bool) -> Result<()> {
        let watch = if probed { PROBED } else { LOOKED_AT };
        self.shared
            .watched
            .insert(&pid, &watch)
            .context("too many processes are watched; name fewer")
    }

    pub fn unwatch(&self, pid: u32) {
        self.shared.watched.remove(&pid);
    }

    /// Those that were named, and those that the kernel side has followed through a fork.
    pub fn probed_processes(&self) -> Vec<u32> {
        let watched = self.shared.watched.entries().into_iter();
        watched.filter(|(_, watch)| *watch == PROBED).map(|(pid, _)| pid).collect()
    }

    pub fn fallback(&self, feature: Feature) -> Option<&Fallback> {
        self.fallbacks.iter().find(|fallback| fallback.feature == feature)
    }

    pub fn has_iterator(&self) -> bool {
        self.fallback(Feature::TaskIterator).is_none()
    }

    /// Every thread of every watched process.
    pub fn task_records(&self) -> Result<Vec<TaskRecord>> {
        self.iterate(None)
    }

    /// Those of a few watched processes, without a walk through every task where the kernel can.
    /// Such a walk ends early if a thread exits under it, so a thread that it lacks may still be there.
    pub fn task_records_of(&self, pids: &[u32]) -> Result<Vec<TaskRecord>> {
        let each = pids.iter().map(|pid| self.iterate(Some(*pid)));
        each.process_results(|each| each.concat()).or_else(|_| self.task_records())
    }

    fn iterate(&self, pid: Option<u32>) -> Result<Vec<TaskRecord>> {
        let look = self.shared.look.as_ref().context("it was not loaded")?;
        let file = syscalls::iterate_tasks(look.fd()?.as_fd(), pid)?;
        let (mut input, mut records) = (BufReader::with_capacity(64 << 10, file), Vec::new());
        loop {
            match input.fill_buf() {
                Ok([]) => return Ok(records),
                Ok(_) => {
                    input.read_exact(records.push_mut(TaskRecord::new_zeroed()).as_mut_bytes())?
                }
                // The kernel pauses with the first after a million tasks that wrote nothing.
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// The epoch of a process's uprobes, while all of them are attached.
    pub fn epoch(&self, pid: u32) -> Option<u64> {
        self.shared.tracing.get(&pid).map(|tracing| tracing.epoch).filter(|epoch| *epoch != 0)
    }

    pub fn drain(&mut self) -> Vec<Event> {
        *lock(&self.shared.drained) = clock::now();
        self.logger.flush();
        let mut events = Vec::new();
        while let Some(bytes) = self.events.next() {
            let Ok((header, _)) = Header::read_from_prefix(&bytes) else { continue };
            events.extend(match header.kind {
                kind::FORK => Some(Event::Fork { parent: header.parent, child: header.pid }),
                kind::CRASH | kind::KILLED | kind::LAST_HOLD => {
                    CrashRecord::read_from_bytes(&bytes).ok().map(Box::new).map(Event::CrashRecord)
                }
                kind::ORDER => Order::read_from_bytes(&bytes).ok().map(Box::new).map(Event::Order),
                _ => Sample::read_from_bytes(&bytes).ok().map(Box::new).map(Event::Sample),
            });
        }
        events
    }

    pub fn counting(&self) -> Counting {
        lock(&self.wait_status).counting
    }

    pub fn wait_coverage(&self) -> WaitCoverage {
        lock(&self.wait_status).coverage
    }

    /// Puts the scheduler hooks under their budget, if they have one and are not under it already.
    pub fn sample_waits(&mut self) -> Result<()> {
        if let Some(share) = self.options.wait_budget
            && let Some(hooks) = self.wait_hooks.take()
        {
            self.wait_sampler = Some(WaitSampler::start(hooks, share, self.wait_status.clone())?);
        }
        Ok(())
    }

    fn stop_sampling_waits(&mut self) -> Result<()> {
        if let Some(sampler) = self.wait_sampler.take() {
            self.wait_hooks = Some(sampler.stop()?);
        }
        Ok(())
    }

    pub fn lost(&self, loss: Loss) -> u64 {
        self.losses.get(&(loss as u32), 0).map_or(0, |by_cpu| by_cpu.iter().sum())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The defaults of the commands that a person runs.
pub const INTERACTIVE: Options = Options {
    level: Level::Locks,
    wait_source: WaitSource::Sched,
    follow_forks: true,
    budget: Some(0.1),
    wait_budget: None,
    sample_gap: Duration::from_millis(5),
    small_maps: false,
};
