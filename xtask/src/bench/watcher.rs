//! The tools whose cost is measured.

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::build;
use crate::running::Running;

#[derive(PartialEq)]
pub enum Watcher {
    /// The monitor, with these arguments.
    Monitor(&'static str),
    BpftraceLocks,
    BpftraceWaits,
}

impl Watcher {
    pub const DAEMON: Self = Self::Monitor("daemon --web.listen-address 127.0.0.1:0");

    pub fn name(&self) -> &'static str {
        match self {
            Self::Monitor(arguments) => arguments,
            Self::BpftraceLocks => "bpftrace, counting the same two functions",
            Self::BpftraceWaits => "bpftrace, wait time by address and stack",
        }
    }

    /// Returns once the probes are attached.
    pub fn start(&self, sh: &Shell, pid: &str) -> Result<Running> {
        let mut watcher = Running::start(match self {
            Self::Monitor(arguments) => {
                let monitor = sh.cmd(build::artifact(sh, "monitor"));
                monitor.args(arguments.split(' ')).args(["--pid", pid])
            }
            Self::BpftraceLocks => bpftrace(sh, pid, &counting_locks(sh)),
            Self::BpftraceWaits => bpftrace(sh, pid, &timing_waits(pid)),
        })?;
        watcher.wait_for("watching")?;
        Ok(watcher)
    }

    /// Returns once the probes have gone. The daemon's go with it, and it is slow to stop by itself.
    pub fn stop(&self, mut watching: Running) -> Result<()> {
        ensure!(watching.is_alive()?, "`{}` ended too soon", self.name());
        if *self == Self::DAEMON { Ok(()) } else { watching.interrupt() }
    }
}

fn counting_locks(sh: &Shell) -> String {
    let libc = build::artifact(sh, "workload-libc/libc.so.6");
    format!(
        "uprobe:{0}:pthread_mutex_lock, uprobe:{0}:pthread_mutex_unlock {{ @calls = count(); }}",
        libc.display()
    )
}

fn timing_waits(pid: &str) -> String {
    format!(
        "tracepoint:syscalls:sys_enter_futex /pid == {pid} && (args->op & 127) == 0/ {{
             @since[tid] = nsecs; @word[tid] = args->uaddr;
         }}
         tracepoint:syscalls:sys_exit_futex /@since[tid]/ {{
             @waited[@word[tid], ustack] = sum(nsecs - @since[tid]); delete(@since[tid]);
         }}"
    )
}

fn bpftrace<'a>(sh: &'a Shell, pid: &str, probes: &str) -> Cmd<'a> {
    let program = format!(r#"{probes} interval:s:1 {{ printf("watching\n"); }}"#);
    // It may need tracefs, which must not appear among the host's mounts.
    let script = r#"mount -t tracefs none /sys/kernel/tracing; exec "$@""#;
    cmd!(sh, "unshare --mount sh -c {script} sh bpftrace -B none -p {pid} -e {program}")
}
