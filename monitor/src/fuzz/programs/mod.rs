//! Real programs to take seeds from.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use tempfile::TempPath;

/// A program that has said that it is ready. It is killed when this is dropped.
pub struct Running {
    child: Child,
    pub first_line: String,
}

/// Runs a compiler in the crate's folder.
pub fn compile(line: &str) -> TempPath {
    let output = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let mut words = line.split_whitespace();
    let mut compiler = Command::new(words.next().unwrap());
    compiler.current_dir(env!("CARGO_MANIFEST_DIR")).args(words).arg("-o").arg(&output);
    assert!(compiler.status().expect(line).success(), "{line}");
    output
}

/// Each argument starts a thread that waits in the way that it names.
pub fn waiters() -> TempPath {
    compile("gcc -O1 -pthread -Wl,--build-id src/fuzz/programs/waiters.c")
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = started.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let line = BufReader::new(child.stdout.as_mut().unwrap()).lines().next();
        Self { child, first_line: line.expect("it has ended early").unwrap() }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
