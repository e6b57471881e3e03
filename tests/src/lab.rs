//! One test's private folder, and its claim on the machine.

use std::cell::Cell;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use xshell::{Cmd, Shell};

use crate::turns::Turn;
use crate::{Finished, Process};

/// A test opens exactly one: a second claim could wait for the first.
pub struct Lab {
    /// Makes commands that run in the lab's folder.
    pub sh: Shell,
    folder: TempDir,
    processes_started: Cell<u32>,
    _claim: Turn,
}

impl Lab {
    /// For tests that mostly sleep.
    pub fn shared() -> Self {
        Self::new(Turn::shared())
    }

    /// For tests that burn CPU or measure time. No other test runs meanwhile.
    pub fn exclusive() -> Self {
        Self::new(Turn::exclusive())
    }

    fn new(claim: Turn) -> Self {
        assert!(rustix::process::geteuid().is_root(), "needs root; run `cargo xtask test`");
        let folder = TempDir::with_prefix("lockmon-").unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        let sh = Shell::new().unwrap();
        sh.change_dir(&folder);
        sh.set_var("DEBUGINFOD_URLS", "");
        sh.set_var("XDG_CACHE_HOME", folder.path().join("cache"));
        sh.set_var("no_proxy", "127.0.0.1");
        Self { sh, folder, processes_started: Cell::new(0), _claim: claim }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn create_folder(&self, name: impl AsRef<Path>) -> PathBuf {
        self.sh.create_dir(name).unwrap()
    }

    /// Makes a shell script that anyone may run.
    pub fn write_script(&self, name: &str, lines: &str) {
        // Through `install`, since a file that any thread's fork has open for writing cannot be run.
        self.sh.write_file("script", format!("#!/bin/sh\n{lines}\n")).unwrap();
        self.run(xshell::cmd!(self.sh, "install -D script {name}"));
    }

    pub fn start(&self, command: Cmd) -> Process {
        let number = self.processes_started.replace(self.processes_started.get() + 1);
        Process::start(command, &self.path(format!("process-{number}")))
    }

    /// Runs a command to its end, whatever its status.
    pub fn finish(&self, command: Cmd) -> Finished {
        self.start(command).finish()
    }

    /// Runs a command that must succeed, and returns its stdout.
    #[track_caller]
    pub fn run(&self, command: Cmd) -> String {
        let finished = self.finish(command);
        assert!(finished.status.success(), "{finished}");
        finished.stdout
    }
}
