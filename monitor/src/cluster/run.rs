//! Runs a program to its end, within a deadline.

use itertools::Itertools;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::process::{Command, ExitStatus};
use std::time::Duration;
use wait_timeout::ChildExt;

const MAX_OUTPUT_BYTES: u64 = 64 << 20;
const MAX_COMPLAINT_BYTES: u64 = 4 << 10;

pub struct Output {
    pub status: ExitStatus,
    pub text: String,
    /// The start of its stderr, on one line.
    pub complaint: String,
}

/// Its streams are files, so neither a program that reads nothing nor a child that it leaves behind
/// can block us.
pub fn to_end(command: &mut Command, input: &[u8], deadline: Duration) -> io::Result<Output> {
    let file = || memfd_create("lockmon", MemfdFlags::CLOEXEC).map(File::from);
    let (mut stdin, stdout, stderr) = (file()?, file()?, file()?);
    stdin.write_all(input)?;
    stdin.rewind()?;
    let mut child =
        command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).spawn()?;
    let Some(status) = child.wait_timeout(deadline)? else {
        // It leads a group only if the caller asked for that.
        let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        child.kill()?;
        // On a dead file server it may not die soon.
        std::thread::Builder::new().spawn(move || child.wait())?;
        let cause = format!("it did not end within {}", humantime::format_duration(deadline));
        return Err(io::Error::new(ErrorKind::TimedOut, cause));
    };
    let complaint = read(stderr, MAX_COMPLAINT_BYTES)?.lines().join("; ");
    Ok(Output { status, text: read(stdout, MAX_OUTPUT_BYTES)?, complaint })
}

fn read(mut file: File, most: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(most).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[test]
fn input_arrives_and_a_program_that_hangs_is_ended() {
    let sh = |script, seconds| {
        let deadline = Duration::from_secs_f64(seconds);
        to_end(Command::new("sh").args(["-c", script]), b"in", deadline)
    };
    let output = sh("cat; echo a >&2; echo b >&2; exit 3", 60.0).unwrap();
    assert_eq!((output.status.code(), &*output.text, &*output.complaint), (Some(3), "in", "a; b"));
    assert_eq!(sh("exec sleep 60", 0.05).err().map(|it| it.kind()), Some(ErrorKind::TimedOut));
}
