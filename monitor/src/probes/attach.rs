//! Hands each program to the verifier, and attaches those that are not per process.

use super::{Level, Options, WaitSource};
use crate::features::Feature;
use anyhow::{Context, Result, anyhow, ensure};
use aya::maps::Array;
use aya::programs::{BtfTracePoint, Iter, Program, ProgramError, TracePoint};
use aya::{Btf, Ebpf};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::thread::UnshareFlags;

/// In this order, so that no wait begins whose end would be missed.
pub const SCHEDULER_HOOKS: [&str; 2] = ["sched_waking", "sched_switch"];
const TRACEFS: &str = "/sys/kernel/tracing";
/// No kernel's stacks are larger.
const MAX_KERNEL_STACK: u64 = 1 << 18;

/// The tracepoints that a level cannot do without. The scheduler's are left for `WaitHooks` to attach.
pub fn hooks(programs: &mut Ebpf, btf: &Btf, options: Options) -> Result<()> {
    let (waits, holds) = (options.level >= Level::Waits, options.level >= Level::Locks);
    let by_scheduler = waits && options.wait_source == WaitSource::Sched;
    // First, as it is the likeliest to fail, and the load is then done again.
    if waits && !by_scheduler {
        let attached = std::thread::scope(|scope| scope.spawn(|| futex(programs)).join());
        attached.map_err(|_| anyhow!("attaching the futex tracepoints failed"))??;
    }
    let tracepoints = [
        ("process_exit", "sched_process_exit", waits || options.follow_forks),
        ("process_exec", "sched_process_exec", holds),
        ("signal_deliver", "signal_deliver", waits),
    ];
    for (name, event, _) in tracepoints.into_iter().filter(|(_, _, wanted)| *wanted) {
        tracepoint(programs, btf, name, event)?;
    }
    for name in SCHEDULER_HOOKS.into_iter().filter(|_| by_scheduler) {
        load_tracepoint(programs, btf, name, name).with_context(|| format!("tracepoint {name}"))?;
    }
    Ok(())
}

pub fn file_locks(programs: &mut Ebpf, btf: &Btf) -> Result<()> {
    ["fcntl_setlk", "flock_lock_inode"]
        .iter()
        .try_for_each(|name| tracepoint(programs, btf, name, name))
}

pub fn forks(programs: &mut Ebpf, btf: &Btf) -> Result<()> {
    tracepoint(programs, btf, "process_fork", "sched_process_fork")
}

pub fn iterator(programs: &mut Ebpf, btf: &Btf) -> Result<Iter> {
    Feature::TaskIterator.allowed()?;
    let look = program::<Iter>(programs, "look")?;
    look.load("task", btf)?;
    Ok(Iter::from_program_info(look.info()?, "look".into())?)
}

/// Watches one system call, to learn where on its kernel stack a thread's registers are saved.
pub fn locate_registers(programs: &mut Ebpf, btf: &Btf) -> Result<()> {
    tracepoint(programs, btf, "locate_registers", "sys_enter")?;
    let found = Array::<_, u64>::try_from(programs.map("REGISTERS_AT").context("no map")?)?;
    // The look-up is itself a system call.
    let distance = found.get(&0, 0)?;
    program::<BtfTracePoint>(programs, "locate_registers")?.unload()?;
    ensure!((1..MAX_KERNEL_STACK).contains(&distance), "they are not on the kernel stack");
    Ok(())
}

fn tracepoint(programs: &mut Ebpf, btf: &Btf, name: &str, event: &str) -> Result<()> {
    let attached = load_tracepoint(programs, btf, name, event).and_then(|it| Ok(it.attach()?));
    attached.map(drop).with_context(|| format!("tracepoint {event}"))
}

fn load_tracepoint<'a>(
    programs: &'a mut Ebpf,
    btf: &Btf,
    name: &str,
    event: &str,
) -> Result<&'a mut BtfTracePoint> {
    Feature::BtfTracepoints.allowed()?;
    let program = program::<BtfTracePoint>(programs, name)?;
    program.load(event, btf)?;
    Ok(program)
}

/// Runs on a thread of its own, whose private mounts end with it.
fn futex(programs: &mut Ebpf) -> Result<()> {
    Feature::Tracefs.allowed()?;
    if !std::path::Path::new(TRACEFS).join("events").exists() {
        mount_privately().context("mounting tracefs")?;
    }
    for (name, tracepoint) in [("futex_exit", "sys_exit_futex"), ("futex_enter", "sys_enter_futex")]
    {
        let program = program::<TracePoint>(programs, name)?;
        program.load().context(name)?;
        program.attach("syscalls", tracepoint)?;
    }
    Ok(())
}

fn mount_privately() -> rustix::io::Result<()> {
    // SAFETY: the descriptor table, the one thing that is unsound to unshare, stays shared.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::FS) }?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    mount("tracefs", TRACEFS, "tracefs", MountFlags::empty(), None)
}

pub fn program<'a, P>(programs: &'a mut Ebpf, name: &str) -> Result<&'a mut P>
where
    &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
{
    Ok(programs.program_mut(name).with_context(|| format!("no program {name}"))?.try_into()?)
}
