//! What this user may do.

use super::Group::Permissions;
use super::test_process::TestProcess;
use super::{Check, Status, Topic};
use crate::probes::support;
use crate::process::read_text;
use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use rustix::thread::{CapabilitySet, capabilities};

const YAMA: &str = "/proc/sys/kernel/yama/ptrace_scope";

pub const MEMORY: Topic = Topic {
    group: Permissions,
    name: "memory",
    about: "reading the memory of a child",
    if_absent: Status::Missing,
    cost: "No process can be examined.",
    remedy: "Run as root. Set kernel.yama.ptrace_scope below 3, and let any seccomp filter pass \
             process_vm_readv.",
};
const OWN_PROCESSES: Topic = Topic {
    group: Permissions,
    name: "own-processes",
    about: "Yama lets you read all your processes",
    if_absent: Status::Missing,
    cost: "Only a command that `monitor record` starts can be examined.",
    remedy: "Run as root, or have `monitor daemon --allow-users` running.",
};
const OTHER_USERS: Topic = Topic {
    group: Permissions,
    name: "other-users",
    about: "the capabilities to read other users' processes",
    if_absent: Status::Missing,
    cost: "Scheduler daemons and other users' jobs cannot be examined.",
    remedy: "Run as root.",
};
pub const BPF: Topic = Topic {
    group: Permissions,
    name: "bpf",
    about: "loading a BPF program",
    if_absent: Status::Missing,
    cost: "Only inspect and --probes look work, from /proc: no timed waits, hold times, crash \
           reports or proof of an MPI hang.",
    remedy: "Run as root, outside any user namespace, or have `monitor daemon --allow-users` \
             running.",
};

pub fn check(child: &TestProcess) -> Vec<Check> {
    vec![
        MEMORY.judge(memory(child)),
        OWN_PROCESSES.judge(own_processes()),
        OTHER_USERS.judge(holds(CapabilitySet::SYS_PTRACE | CapabilitySet::DAC_READ_SEARCH)),
        BPF.judge(support::bpf()),
    ]
}

pub fn memory(child: &TestProcess) -> Result<()> {
    let space = crate::process::address_space::AddressSpace::read(child.memory())?;
    let stack = space.mappings.iter().find(|mapping| mapping.path == "[stack]");
    let top = stack.context("the child has no stack")?.end;
    ensure!(!child.memory().read(top - 1, 1).is_empty(), "process_vm_readv was refused");
    Ok(())
}

/// Yama has a special rule for child processes, so its setting is read rather than tested.
fn own_processes() -> Result<()> {
    let scope = read_text(YAMA).ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0u32);
    if scope == 0 || scope < 3 && holds(CapabilitySet::SYS_PTRACE).is_ok() {
        return Ok(());
    }
    bail!("kernel.yama.ptrace_scope is {scope}")
}

fn holds(needed: CapabilitySet) -> Result<()> {
    let lacking = needed - capabilities(None)?.effective;
    let names = lacking.iter_names().map(|(name, _)| format!("CAP_{name}")).join(" or ");
    ensure!(lacking.is_empty(), "no {names}");
    Ok(())
}
