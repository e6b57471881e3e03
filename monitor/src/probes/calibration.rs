//! What one uprobe hit costs on this machine, measured on the monitor itself.
//!
//! Most of the cost is the trap, which the programs cannot time from inside.

use super::Shared;
use super::sites::{Site, Uprobes};
use anyhow::Result;
use std::arch::naked_asm;
use std::time::Instant;

const ROUNDS: usize = 9;
const CALLS: u32 = 20;
/// What the program adds, in percent of an emulated trap: a few map look-ups, and a copy of the
/// stack every other hit.
const PROGRAM_PERCENT: u32 = 80;

/// In nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Costs {
    pub emulated: u32,
    pub stepped: u32,
}

pub fn measure(shared: &Shared) -> Result<Costs> {
    let pid = std::process::id();
    let mut uprobes = Uprobes::open(shared, pid, pid, &shared.tracing)?;
    uprobes.attach(shared, &[Site::in_monitor(emulated, 0)?, Site::in_monitor(stepped, 0)?])?;
    let cost_of = |function: extern "C" fn()| {
        let mut rounds: [_; ROUNDS] = std::array::from_fn(|_| {
            let start = Instant::now();
            (0..CALLS).for_each(|_| std::hint::black_box(function)());
            start.elapsed() / CALLS
        });
        rounds.sort();
        rounds[ROUNDS / 2].as_nanos() as u32
    };
    let (emulated, stepped) = (cost_of(emulated), cost_of(stepped));
    let program = emulated / 100 * PROGRAM_PERCENT;
    let costs = Costs { emulated: emulated + program, stepped: stepped + program };
    tracing::debug!("a uprobe hit costs {costs:?}");
    std::thread::Builder::new().spawn(|| drop(uprobes))?;
    Ok(costs)
}

// SAFETY: the body keeps to the C calling convention.
#[unsafe(naked)]
extern "C" fn emulated() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("push rax", "pop rax", "ret");
    #[cfg(target_arch = "aarch64")]
    naked_asm!("b 2f", "2: ret");
}

// SAFETY: the body keeps to the C calling convention.
#[unsafe(naked)]
pub(super) extern "C" fn stepped() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("xor eax, eax", "ret");
    #[cfg(target_arch = "aarch64")]
    naked_asm!("mov x0, #0", "ret");
}
