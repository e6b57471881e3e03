//! The registers and stack of running threads, copied by the kernel at a clock interrupt.

use super::threads::registers;
use crate::features::Feature;
use monitor_core::observation::stack::StackCopy;
use monitor_ebpf::registers::{PERF_MASK, SavedRegisters};
use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, SampleFlag, Sampler};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

/// Threads sampled in one look.
pub const MAX_THREADS: usize = 256;
const STACK_BYTES: u32 = 16 << 10;
const PERIOD: Duration = Duration::from_micros(500);
/// A thread that gets no CPU in this time goes unsampled.
const DEADLINE: Duration = Duration::from_millis(30);

/// One result for each thread.
pub fn sample(tids: &[u32]) -> Vec<Option<StackCopy>> {
    let mut samplers: Vec<_> = tids.iter().take(MAX_THREADS).map(|tid| open(*tid).ok()).collect();
    let mut captures = vec![None; tids.len()];
    let deadline = Instant::now() + DEADLINE;
    while samplers.iter().any(Option::is_some) && Instant::now() < deadline {
        std::thread::sleep(PERIOD);
        for (sampler, capture) in samplers.iter_mut().zip(&mut captures) {
            if let Some(taken) = sampler.as_mut().and_then(take) {
                (*capture, *sampler) = (Some(taken), None);
            }
        }
    }
    captures
}

/// Why not even a thread of our own can be sampled, if that is so.
pub fn refusal() -> Option<&'static str> {
    static REFUSAL: OnceLock<Option<String>> = OnceLock::new();
    let own = rustix::thread::gettid().as_raw_pid() as u32;
    REFUSAL.get_or_init(|| open(own).err().map(|error| error.to_string())).as_deref()
}

fn open(tid: u32) -> anyhow::Result<Sampler> {
    Feature::PerfSampling.allowed()?;
    Ok(Builder::new(Software::CPU_CLOCK)
        .observe_pid(tid as i32)
        .any_cpu()
        // Only root may interrupt a system call, though the registers are the user's either way.
        .exclude_kernel(!rustix::process::geteuid().is_root())
        .sample_period(PERIOD.as_nanos() as u64)
        .sample(SampleFlag::REGS_USER | SampleFlag::STACK_USER)
        .sample_regs_user(PERF_MASK)
        .sample_stack_user(STACK_BYTES)
        .enabled(true)
        .build()?
        .sampled(2 * STACK_BYTES as usize)?)
}

fn take(sampler: &mut Sampler) -> Option<StackCopy> {
    let record = sampler.next_record()?;
    let Record::Sample(sample) = record.parse_record().ok()? else { return None };
    let saved = SavedRegisters::from_perf(&sample.regs_user()?.regs)?;
    Some(StackCopy { registers: registers(&saved), bytes: sample.stack_user()?.to_vec() })
}
