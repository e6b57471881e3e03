//! The kernel features that need no BPF.

use super::Group::Kernel;
use super::test_process::TestProcess;
use super::{Check, Status, Topic, permissions};
use crate::features::Feature;
use crate::process::{cpus, sampler, sockets, threads};
use anyhow::{Context, Result, bail, ensure};
use monitor_core::observation::ids::ThreadId;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// On a crowded machine, the thread to be sampled may wait long for a CPU.
const SAMPLE_DEADLINE: Duration = Duration::from_secs(5);

const PERF_SAMPLING: Topic = Topic {
    group: Kernel,
    name: "perf-sampling",
    about: "the stack of a running thread of our own",
    if_absent: Status::Missing,
    cost: "A thread that is on a CPU has no stack, so spin locks and polling MPI ranks go \
           unexplained.",
    remedy: "Run as root, or set kernel.perf_event_paranoid to 2 or less.",
};
const SYSCALL_FILE: Topic = Topic {
    group: Kernel,
    name: "proc-syscall",
    about: "/proc shows the call that a child sleeps in",
    if_absent: Status::Missing,
    cost: "Without the task iterator, no wait can be seen.",
    remedy: "Run as root, on a kernel built with CONFIG_HAVE_ARCH_TRACEHOOK.",
};
const SLEEP_AGE: Topic = Topic {
    group: Kernel,
    name: "proc-sched",
    about: "/proc shows when a child last ran",
    if_absent: Status::Missing,
    cost: "A wait that began before the first look is timed only from that look.",
    remedy: "Boot a kernel built with CONFIG_SCHED_DEBUG.",
};
const CPU_WAITS: Topic = Topic {
    group: Kernel,
    name: "proc-schedstat",
    about: "/proc shows how long a child waited for a CPU",
    if_absent: Status::Missing,
    cost: "Threads that starve on too few CPUs are not found.",
    remedy: "Boot a kernel built with CONFIG_SCHED_INFO.",
};
const SOCKET_PEERS: Topic = Topic {
    group: Kernel,
    name: "socket-peers",
    about: "the other end of a Unix socket of our own",
    if_absent: Status::Optional,
    cost: "A holder that waits on a Unix socket, as for munged, is shown without its peer.",
    remedy: "Run `modprobe unix_diag`.",
};

pub fn check(child: &TestProcess) -> Vec<Check> {
    let pid = child.pid();
    let reading = threads::from_proc(pid).pop().unwrap_or_default();
    let call = reading.syscall.map(drop).context("/proc/PID/syscall cannot be read");
    let stamp = reading.last_ran.map(drop).context("/proc/PID/sched has no se.exec_start");
    let may_read = permissions::memory(child).map_err(|_| permissions::MEMORY.name);
    let times = cpus::times(ThreadId { pid, tid: pid });
    vec![
        PERF_SAMPLING.judge(sample()),
        SYSCALL_FILE.judge_trial(may_read.map(|()| call)),
        SLEEP_AGE.judge(Feature::ProcSched.allowed().and(stamp)),
        CPU_WAITS.judge(times.map(drop).context("/proc/PID/schedstat cannot be read")),
        SOCKET_PEERS.judge(socket_peer()),
    ]
}

fn sample() -> Result<()> {
    if let Some(refusal) = sampler::refusal() {
        bail!("{refusal}");
    }
    let (tid, done) = (rustix::thread::gettid().as_raw_pid() as u32, AtomicBool::new(false));
    let sample_us = || {
        let (began, mut sampled) = (Instant::now(), false);
        while !sampled && began.elapsed() < SAMPLE_DEADLINE {
            sampled = sampler::sample(&[tid]).iter().flatten().any(|it| !it.bytes.is_empty());
        }
        done.store(true, Ordering::Relaxed);
        sampled
    };
    std::thread::scope(|scope| {
        let sampling = std::thread::Builder::new().spawn_scoped(scope, sample_us)?;
        while !done.load(Ordering::Relaxed) {
            std::hint::spin_loop();
        }
        ensure!(sampling.join().unwrap_or(false), "no sample came");
        Ok(())
    })
}

fn socket_peer() -> Result<()> {
    let (ours, theirs) = UnixStream::pair()?;
    let inode = |socket| rustix::fs::fstat(socket).map(|status| status.st_ino);
    let peer = sockets::describe(std::process::id(), inode(&ours)?).peer;
    ensure!(peer == Some(inode(&theirs)?), "the kernel did not name it");
    Ok(())
}
