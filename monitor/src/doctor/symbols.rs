//! Where stacks and names come from, tried on the child's own stack and C library.

use super::test_process::TestProcess;
use super::{Check, Group, Status, Topic, permissions};
use crate::process::address_space::AddressSpace;
use crate::process::threads::{self, Reading};
use crate::symbols::{DECODES_FUNCTIONS, Options, Symbols};
use anyhow::{Context, Result, ensure};
use monitor_core::observation::stack::{Stack, StackCopy};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

const LOCK_FUNCTION: &str = "pthread_mutex_lock";
/// glibc does not export this.
const MALLOC_LOCK: &str = "main_arena";

const HELPER: Topic = Topic {
    group: Group::Symbols,
    name: "symbol-helper",
    about: "the unprivileged process that parses binaries starts",
    if_absent: Status::Missing,
    cost: "No process can be examined.",
    remedy: "As root, keep CAP_SETUID and CAP_SETGID, and have user 65534 mapped.",
};
const STACKS: Topic = Topic {
    group: Group::Symbols,
    name: "stacks",
    about: "a sleeping child's stack unwinds to its start",
    if_absent: Status::Missing,
    cost: "Stacks may end early or lack names, and some waits cannot be told apart.",
    remedy: "Run as root, and leave .eh_frame and .dynsym in the C library.",
};
const PTHREAD: Topic = Topic {
    group: Group::Symbols,
    name: "lock-functions",
    about: "the C library's lock functions are found",
    if_absent: Status::Missing,
    cost: "--deep adds nothing for programs that use this C library.",
    remedy: "Use a glibc that has its dynamic symbols.",
};
const LIBC_DEBUG: Topic = Topic {
    group: Group::Symbols,
    name: "libc-symbols",
    about: "the C library's private functions and locks have names",
    if_absent: Status::Optional,
    cost: "The C library's inner frames and its own locks have fewer names.",
    remedy: "Install libc6-dbg, or run `dnf debuginfo-install glibc`.",
};
const DEBUGINFOD: Topic = Topic {
    group: Group::Symbols,
    name: "debuginfod",
    about: "its client is installed and has servers; none was asked",
    if_absent: Status::Optional,
    cost: "--debuginfod fetches nothing, so stripped programs need their debug packages.",
    remedy: "Install debuginfod (elfutils-debuginfod-client on RHEL), and set DEBUGINFOD_URLS.",
};
const CONTAINERS: Topic = Topic {
    group: Group::Symbols,
    name: "container-debug-files",
    about: "openat2 searches inside a process's root",
    if_absent: Status::Optional,
    cost: "Debug files inside a container are not searched; those on the host are.",
    remedy: "Boot Linux 5.6 or later, or name a copy with --debug-dir.",
};
const DECODING: Topic = Topic {
    group: Group::Symbols,
    name: "instruction-decoding",
    about: "machine code is decoded to place probes",
    if_absent: Status::Missing,
    cost: "No proof of an MPI hang, no names for a stripped slurmctld's locks, no holder after a \
           tryrdlock, and dearer uprobes.",
    remedy: "Only x86_64 has it. Keep slurmctld's symbols.",
};

pub fn check(child: &TestProcess, reading: Option<Reading>) -> Vec<Check> {
    let mut checks = Vec::new();
    let mut symbols = Symbols::start(Options::default()).map_err(|error| {
        checks.push(HELPER.judge(Err(error)));
        HELPER.name
    });
    checks.extend(symbols.is_ok().then(|| HELPER.judge(Ok(()))));
    let space = permissions::memory(child)
        .and_then(|()| Ok(AddressSpace::read(child.memory())?))
        .map_err(|_| permissions::MEMORY.name);
    type Test<'a> = &'a dyn Fn(&mut Symbols, &AddressSpace) -> Result<()>;
    let unwinds: Test = &|symbols, space| stack(symbols, space, &reading);
    let tests = [(STACKS, unwinds), (PTHREAD, &sites), (LIBC_DEBUG, &private_names)];
    for (topic, test) in tests {
        checks.push(topic.judge_trial(match (&mut symbols, &space) {
            (Ok(symbols), Ok(space)) => {
                Ok(test(symbols, space).map_err(|it| with_note(it, symbols)))
            }
            (Err(needed), _) => Err(*needed),
            (_, Err(needed)) => Err(*needed),
        }));
    }
    let decodes = DECODES_FUNCTIONS.then_some(()).context("not on this architecture");
    checks.extend([
        DEBUGINFOD.judge(debuginfod()),
        CONTAINERS.judge(confined_open()),
        DECODING.judge(decodes),
    ]);
    checks
}

/// A file that could not be read is the likeliest cause.
fn with_note(error: anyhow::Error, symbols: &mut Symbols) -> anyhow::Error {
    match symbols.take_notes().first() {
        Some(note) => anyhow::anyhow!("{error}: {note}"),
        None => error,
    }
}

fn stack(symbols: &mut Symbols, space: &AddressSpace, reading: &Option<Reading>) -> Result<()> {
    let reading = reading.clone().or_else(|| threads::from_proc(space.memory.pid).pop());
    let registers = reading.and_then(|it| it.registers).context("no registers")?;
    let capture = StackCopy { registers, bytes: space.memory.read(registers.sp, 16 << 10) };
    let Stack { frames, truncated, .. } =
        &*symbols.unwind(space, &[capture], true).pop().unwrap_or_default().stack;
    ensure!(!truncated, "it ends after {}", crate::render::words::count(frames.len(), "frame"));
    ensure!(frames.iter().any(|frame| frame.function.is_some()), "no frame has a name");
    Ok(())
}

fn sites(symbols: &mut Symbols, space: &AddressSpace) -> Result<()> {
    let found = symbols.probe_sites(space, &[LOCK_FUNCTION]);
    ensure!(found.iter().any(|module| !module.functions.is_empty()), "no {LOCK_FUNCTION}");
    Ok(())
}

fn private_names(symbols: &mut Symbols, space: &AddressSpace) -> Result<()> {
    symbols.lookup(space, MALLOC_LOCK).map(drop).context("no debug file under /usr/lib/debug")
}

fn debuginfod() -> Result<()> {
    which::which("debuginfod-find").ok().context("debuginfod-find is not installed")?;
    let servers = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
    ensure!(!servers.trim().is_empty(), "DEBUGINFOD_URLS is empty");
    Ok(())
}

fn confined_open() -> Result<()> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    openat2(CWD, "/", flags, Mode::empty(), ResolveFlags::IN_ROOT).context("openat2")?;
    Ok(())
}
