//! Running the monitor.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use xshell::{Cmd, cmd};

use crate::{Lab, Process, Report, Signal};

pub const LONG_HOLD: &str = "--long-hold=1s";
/// Saves what [`Lab::assert_replays`] reads.
pub const CAPTURE: &str = "--capture=capture";

/// Lets waits that have begun grow older than [`LONG_HOLD`].
pub fn outlast_long_hold() {
    sleep(Duration::from_millis(1600));
}

/// The same for a running monitor, which also needs two looks that agree.
pub fn watch_past_long_hold() {
    sleep(Duration::from_secs(3));
}

impl Lab {
    /// `MONITOR`, or else the release build.
    pub fn monitor_path(&self) -> PathBuf {
        binary("MONITOR", "target/release/monitor")
    }

    /// `DYNAMIC_MONITOR`, or else the unoptimised build.
    pub fn dynamic_monitor_path(&self) -> PathBuf {
        binary("DYNAMIC_MONITOR", "target/debug/monitor")
    }

    /// Copies the monitor to `./monitor`, where every user and every root can reach it.
    pub fn install_monitor(&self) {
        let monitor = self.monitor_path();
        self.run(cmd!(self.sh, "install {monitor} monitor"));
    }

    /// `arguments` are split at spaces.
    pub fn monitor(&self, arguments: &str) -> Cmd<'_> {
        self.sh.cmd(self.monitor_path()).args(arguments.split_whitespace())
    }

    /// The monitor, in a mount namespace where the kernel seems to have no BTF.
    pub fn monitor_without_btf(&self) -> Cmd<'_> {
        let script = r#"mount -t tmpfs none /sys/kernel/btf && exec "$@""#;
        cmd!(self.sh, "unshare --mount sh -c {script} sh").arg(self.monitor_path())
    }

    /// The monitor, on a kernel that seems not to have these system calls.
    pub fn monitor_lacking(&self, calls: &str) -> Cmd<'_> {
        let strace = cmd!(self.sh, "strace --follow-forks --seccomp-bpf --output=/dev/null");
        let failures = [format!("--trace={calls}"), format!("--inject={calls}:error=ENOSYS")];
        strace.args(failures).arg(self.monitor_path())
    }

    /// The monitor, with the usual limit of old systems and no right to raise it.
    pub fn monitor_with_little_locked_memory(&self) -> Cmd<'_> {
        cmd!(self.sh, "prlimit --memlock=65536 setpriv --bounding-set=-sys_resource")
            .arg(self.monitor_path())
    }

    #[track_caller]
    pub fn inspect(&self, pid: u32, options: &str) -> Report {
        self.report(self.monitor(&format!("inspect --pid={pid} {options}")))
    }

    /// Runs a command of the monitor to its end, with a short threshold and JSON output.
    #[track_caller]
    pub fn report(&self, command: Cmd) -> Report {
        Report::of(&self.finish(command.args(["--json", LONG_HOLD])))
    }

    /// The capture must give the very report that its command gave.
    #[track_caller]
    pub fn assert_replays(&self, report: &Report) {
        let replayed = Report::of(&self.finish(self.monitor("replay capture --json")));
        assert!(replayed.json == report.json, "{report}\nwas replayed as\n{replayed}");
    }

    /// Starts to record, and returns once the probes are attached.
    #[track_caller]
    pub fn record(&self, pid: u32, options: &str) -> Recording {
        let command = self.monitor(&format!("record --pid={pid} --json {LONG_HOLD} {options}"));
        let process = self.start(command);
        process.wait_for_line("watching");
        Recording(process)
    }

    /// Has `gcore` save a process, in a file that anyone may read.
    pub fn gcore(&self, pid: u32) -> PathBuf {
        let (core, pid) = (self.path(format!("core.{pid}")), pid.to_string());
        // Reading no symbols saves most of gdb's time.
        self.run(
            cmd!(self.sh, "gdb -nx -batch --readnever -p {pid} -ex")
                .arg(format!("gcore {}", core.display())),
        );
        self.run(cmd!(self.sh, "chmod a+r {core}"));
        core
    }

    /// The core that the kernel writes into the lab's folder, once `process` has died.
    #[track_caller]
    pub fn kernel_core(&self, process: &Process) -> PathBuf {
        let pattern = self.sh.read_file("/proc/sys/kernel/core_pattern").unwrap();
        assert!(
            pattern.starts_with("core"),
            "needs a kernel.core_pattern of `core`, not {pattern}"
        );
        process.finish();
        let mut files = self.sh.read_dir(".").unwrap().into_iter();
        let core = files.find(|it| it.file_name().unwrap().to_string_lossy().starts_with("core"));
        core.unwrap_or_else(|| panic!("no core was written: {process}"))
    }

    /// An option that hides libc's debug symbols.
    pub fn no_debug_files(&self) -> String {
        format!("--debug-dir={}", self.create_folder("no-debug-files").display())
    }

    /// Runs a program as `nobody`, from a copy, since that user may not reach the original.
    pub fn unprivileged(&self, program: impl AsRef<Path>) -> Cmd<'_> {
        let program = program.as_ref();
        let copy = self.path(program.file_name().unwrap());
        self.run(cmd!(self.sh, "install {program} {copy}"));
        cmd!(self.sh, "setpriv --reuid=65534 --regid=65534 --clear-groups --pdeathsig=keep {copy}")
    }
}

/// A relative path starts at the workspace.
fn binary(variable: &str, default: &str) -> PathBuf {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let path = workspace.join(std::env::var_os(variable).unwrap_or(default.into()));
    assert!(path.is_file(), "{} is missing; run `cargo xtask test`", path.display());
    path
}

pub struct Recording(Process);

impl Recording {
    /// Presses Ctrl-C.
    #[track_caller]
    pub fn stop(&self) -> Report {
        self.signal(Signal::INT);
        self.report()
    }

    /// Waits for the recording to end by itself.
    #[track_caller]
    pub fn report(&self) -> Report {
        Report::of(&self.finish())
    }
}

impl Deref for Recording {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.0
    }
}
