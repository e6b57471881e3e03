//! The BPF features, tried by loading the real programs and pointing them at the monitor.

use super::test_process::TestProcess;
use super::{Check, Group, Status, Topic, Trial, permissions};
use crate::features::Feature;
use crate::probes::{
    INTERACTIVE, Kernel, Level, Options, WaitSource, memlock, multi, self_check, support,
};
use crate::process::threads::Reading;
use anyhow::{Result, anyhow, bail};

const BTF: Topic = Topic {
    group: Group::Kernel,
    name: "btf",
    about: "the kernel's description of its own types",
    if_absent: Status::Missing,
    cost: permissions::BPF.cost,
    remedy: "Boot a kernel built with CONFIG_DEBUG_INFO_BTF, and mount /sys.",
};
const RING_BUFFER: Topic = Topic {
    name: "ring-buffer",
    about: "the map that carries stacks and crashes",
    remedy: "Boot Linux 5.8 or later, or a kernel with that backported.",
    ..BTF
};
const MEMORY_ACCOUNTING: Topic = Topic {
    group: Group::Kernel,
    name: "memory-accounting",
    about: "maps do not count as locked memory",
    if_absent: Status::Fallback,
    cost: "Nothing: the limit on locked memory is high enough, or can be raised.",
    remedy: "It came with Linux 5.11.",
};
const LOCKED_MEMORY: Topic = Topic {
    if_absent: Status::Missing,
    cost: "The probes may not load, as they count for up to 256 MiB and the limit is lower.",
    remedy: "Use `ulimit -l unlimited`, or LimitMEMLOCK=infinity in a systemd unit.",
    ..MEMORY_ACCOUNTING
};
const REGISTER_HELPER: Topic = Topic {
    group: Group::Kernel,
    name: "register-helper",
    about: "bpf_task_pt_regs gives a thread's registers",
    if_absent: Status::Fallback,
    cost: "A few more reads in each probe: the registers are found on the kernel stack.",
    remedy: "It came with Linux 5.15.",
};
const ATTACH_COOKIES: Topic = Topic {
    name: "attach-cookies",
    about: "a uprobe is told which place was hit",
    cost: "One more map look-up in each uprobe.",
    ..REGISTER_HELPER
};
const UPROBE_LINKS: Topic = Topic {
    name: "uprobe-links",
    about: "one link holds many uprobes",
    cost: "Uprobes are removed one at a time, which takes about 4 s for all those of --deep.",
    remedy: "It works from Linux 6.10, and in later releases of 6.6.",
    ..REGISTER_HELPER
};
const TASK_ITERATOR: Topic = Topic {
    group: Group::Kernel,
    name: "task-iterator",
    about: "it reads our own thread correctly",
    if_absent: Status::Missing,
    cost: "Looks use /proc and are slower. Frame pointers are worked out rather than read, and a \
           thread that waits for a CPU has no stack.",
    remedy: RING_BUFFER.remedy,
};
const WAIT_PROBES: Topic = Topic {
    group: Group::Kernel,
    name: "wait-probes",
    about: "the scheduler's tracepoints time a known wait",
    if_absent: Status::Missing,
    cost: "top and record refuse to start, and the daemon only looks: no timed waits, blame or \
           crash reports.",
    remedy: "Use --wait-source futex if futex-probes works, or else --probes look. Kernel \
             lockdown must be below `confidentiality`.",
};
const FUTEX_PROBES: Topic = Topic {
    group: Group::Kernel,
    name: "futex-probes",
    about: "the futex tracepoints, through tracefs, time it too",
    if_absent: Status::Optional,
    cost: "--wait-source futex uses the scheduler's tracepoints instead.",
    remedy: "Mount tracefs on /sys/kernel/tracing, on a kernel built with CONFIG_FTRACE_SYSCALLS.",
};
const UPROBES: Topic = Topic {
    group: Group::Kernel,
    name: "uprobes",
    about: "a probe on a function of our own is hit",
    if_absent: Status::Missing,
    cost: "No readers, hold times, lock orders or proof of an MPI hang.",
    remedy: "Run with CAP_SYS_ADMIN, on a kernel built with CONFIG_UPROBE_EVENTS.",
};

/// The programs as loaded, or the name of the check that stands in the way.
type Load = Result<Result<Kernel>, &'static str>;

/// Also gives the child as the task iterator sees it, if that works.
pub fn check(child: &TestProcess) -> (Vec<Check>, Option<Reading>) {
    memlock::raise();
    let may_load = support::bpf().map_err(|_| permissions::BPF.name);
    let btf = BTF.judge(support::btf().map(drop));
    let ring_buffer = RING_BUFFER.judge_trial(may_load.map(|()| support::ring_buffer()));
    let basics = may_load.and(passed(&btf)).and(passed(&ring_buffer));
    let has_room = memlock::limit().is_none_or(|limit| limit >= memlock::ENOUGH);
    let accounting = if has_room { MEMORY_ACCOUNTING } else { LOCKED_MEMORY };
    let mut checks = vec![
        btf,
        ring_buffer,
        accounting.judge_trial(may_load.map(|()| memlock::accounting())),
        REGISTER_HELPER.judge_trial(may_load.map(|()| support::register_helper())),
        ATTACH_COOKIES.judge_trial(may_load.map(|()| support::attach_cookies())),
        UPROBE_LINKS.judge_trial(may_load.map(|()| multi::support())),
    ];

    let load = |level, wait_source| {
        let follow_forks = level > Level::Look;
        basics.map(|()| Kernel::load(Options { level, wait_source, follow_forks, ..INTERACTIVE }))
    };
    // Loading takes a while, so the first load that works serves all the trials that it can.
    let by_scheduler = load(Level::Deep, WaitSource::Sched);
    let level = if loaded(&by_scheduler).is_some() { Level::Waits } else { Level::Deep };
    let by_futex = load(level, WaitSource::Futex);
    let deep = loaded(&by_scheduler).or(loaded(&by_futex));
    let uprobes = UPROBES.judge_trial(basics.and(deep.ok_or(WAIT_PROBES.name)).map(hit));
    let waits = WAIT_PROBES.judge_trial(try_with(&by_scheduler, |_| Ok(())));
    let futex = FUTEX_PROBES.judge_trial(try_with(&by_futex, |it| uses(it, Feature::Tracefs)));
    let any = [by_scheduler, by_futex].into_iter().find(|it| loaded(it).is_some());
    let any = any.unwrap_or_else(|| load(Level::Look, WaitSource::Sched));
    let iterator = TASK_ITERATOR.judge_trial(try_with(&any, |it| uses(it, Feature::TaskIterator)));
    checks.extend([iterator, waits, futex, uprobes]);
    let read =
        |kernel: &Kernel| kernel.watch(child.pid(), false).and_then(|()| kernel.task_records());
    let record = loaded(&any).filter(|it| it.has_iterator()).and_then(|it| read(it).ok()?.pop());
    (checks, record.as_ref().map(Reading::from))
}

fn loaded(load: &Load) -> Option<&Kernel> {
    load.as_ref().ok()?.as_ref().ok()
}

fn try_with(load: &Load, trial: impl Fn(&Kernel) -> Result<()>) -> Trial {
    Ok(load
        .as_ref()
        .map_err(|needed| *needed)?
        .as_ref()
        .map_err(|it| anyhow!("{it}"))
        .and_then(trial))
}

fn passed(check: &Check) -> Result<(), &'static str> {
    if check.status == Status::Ok { Ok(()) } else { Err(check.name) }
}

fn uses(kernel: &Kernel, feature: Feature) -> Result<()> {
    if let Some(fallback) = kernel.fallback(feature) {
        bail!("{}", fallback.cause);
    }
    Ok(())
}

fn hit(kernel: &Kernel) -> Result<()> {
    uses(kernel, Feature::Uprobes).and_then(|()| self_check::uprobe(kernel))
}
