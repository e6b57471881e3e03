//! A sleeping child to try things on, so that no other process is touched.

use crate::process::memory::Memory;
use crate::process::table;
use anyhow::{Context, Result, ensure};
use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// One of the machine's own programs, since a static monitor does not use the machine's C library.
const PROGRAM: &str = "/bin/cat";
const DEADLINE: Duration = Duration::from_secs(10);

pub(super) struct TestProcess(Child);

impl TestProcess {
    pub fn start() -> Result<Self> {
        let child = Command::new(PROGRAM).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let failure = || format!("cannot run {PROGRAM} to examine it; install coreutils");
        let mut child = Self(child.with_context(failure)?);
        child.echo().with_context(failure)?;
        let began = Instant::now();
        let unseen = "cannot see the child to examine; check that /proc is mounted";
        while table::stat(child.pid()).context(unseen)?.state != 'S' {
            ensure!(began.elapsed() < DEADLINE, "the child to examine gets no CPU; try again");
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(child)
    }

    /// After an answer, the child has loaded its libraries and goes back to its read.
    fn echo(&mut self) -> Result<()> {
        self.0.stdin.as_mut().context("it has no input")?.write_all(b"\n")?;
        Ok(self.0.stdout.as_mut().context("it has no output")?.read_exact(&mut [0])?)
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn memory(&self) -> Memory {
        Memory { pid: self.pid(), tid: self.pid() }
    }
}

impl Drop for TestProcess {
    fn drop(&mut self) {
        // It can only have ended already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
