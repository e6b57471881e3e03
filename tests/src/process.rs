//! A child process that cannot outlive its test.

use std::fmt;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};
use xshell::Cmd;

use crate::wait_for;

/// Leads its own process group, which is killed on drop. Output goes to files, so it never blocks.
pub struct Process {
    child: Child,
    command: String,
    logs: PathBuf,
}

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    command: String,
}

impl Process {
    pub fn start(command: Cmd, logs: &Path) -> Self {
        let text = command.to_string();
        let log = |stream| File::create(logs.with_extension(stream)).unwrap();
        let mut command = Command::from(command);
        command.process_group(0).stdin(Stdio::piped()).stdout(log("out")).stderr(log("err"));
        // Ctrl-C ends the tests without running any drop, and does not reach other groups.
        let die_with_test = || Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?);
        // SAFETY: the closure makes one system call; it neither allocates nor takes a lock.
        unsafe { command.pre_exec(die_with_test) };
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot run `{text}`: {error}"));
        Self { child, command: text, logs: logs.to_owned() }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        self.log("out")
    }

    pub fn stderr(&self) -> String {
        self.log("err")
    }

    fn log(&self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.logs.with_extension(stream)).unwrap()).into_owned()
    }

    pub fn send_line(&self, line: &str) {
        let mut stdin = self.child.stdin.as_ref().unwrap();
        stdin.write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for a whole line with `text` on stdout or stderr, and returns it.
    #[track_caller]
    pub fn wait_for_line(&self, text: &str) -> String {
        wait_for(&format!("`{text}`"), || {
            let was_running = self.is_running();
            let (stdout, stderr) = (self.stdout(), self.stderr());
            let mut lines = stdout.split_inclusive('\n').chain(stderr.split_inclusive('\n'));
            match lines.find(|line| line.contains(text) && line.ends_with('\n')) {
                Some(line) => Ok(line.trim_end().to_owned()),
                None if was_running => Err(self.to_string()),
                None => panic!("ended without saying `{text}`: {self}"),
            }
        })
    }

    pub fn is_running(&self) -> bool {
        self.status().is_none()
    }

    /// Leaves the process unreaped, so that its id is still ours when we kill its group.
    fn status(&self) -> Option<ExitStatus> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let ended = process::waitid(WaitId::Pid(Pid::from_child(&self.child)), options).unwrap()?;
        ended
            .exit_status()
            .map(|code| code << 8)
            .or(ended.terminating_signal())
            .map(ExitStatus::from_raw)
    }

    #[track_caller]
    pub fn finish(&self) -> Finished {
        let status = wait_for("an exit", || self.status().ok_or_else(|| self.to_string()));
        Finished {
            status,
            stdout: self.stdout(),
            stderr: self.stderr(),
            command: self.command.clone(),
        }
    }

    /// The process that a wrapper such as `unshare --fork` started.
    pub fn first_child(&self) -> u32 {
        let children = format!("/proc/{0}/task/{0}/children", self.pid());
        wait_for("a child", || {
            let pids = fs::read_to_string(&children).unwrap();
            let first = pids.split_whitespace().next().ok_or_else(|| self.to_string())?;
            Ok(first.parse().unwrap())
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = process::kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
    }
}

impl fmt::Display for Process {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "`{}`\n{}{}", self.command, self.stdout(), self.stderr())
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "`{}`: {}\n{}{}", self.command, self.status, self.stdout, self.stderr)
    }
}
