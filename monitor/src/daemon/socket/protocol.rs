//! What goes over the socket.

use crate::cluster::errand::{Errand, Standing};
use crate::daemon::incidents::SavedVerdict;
use crate::render::types::{Answer, Report};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::time::Instant;

/// Raised only when one side would misread the other. Added fields and requests do not count.
pub const VERSION: u32 = 1;
pub const MAX_PIDS: usize = 64;
pub const MAX_REQUEST_BYTES: u64 = 4 << 10;
pub const MAX_REPLY_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
pub struct Envelope<T> {
    pub version: u32,
    /// The sender's, since a PID means something only within one.
    pub pid_namespace: u64,
    pub body: T,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Processes(Processes),
    /// For another daemon: those of these processes that are watched, and are the owner's.
    Errand {
        errand: Errand,
        pids: Vec<u32>,
    },
    /// How many processes each target has.
    Watched,
    /// What has been saved about a job.
    Saved {
        job: u32,
    },
    /// Save why these processes outlive SIGKILL. Only for root.
    Unkillable {
        job: u32,
        step: String,
        pids: Vec<u32>,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Processes {
    pub pids: Vec<u32>,
    /// Stacks for the threads that have nothing to do with a lock, too.
    pub all_threads: bool,
    /// Begin to watch those that are not watched yet, rather than refuse.
    pub invite: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Processes(Box<Answer>),
    Errand {
        report: Box<Report>,
        standing: Standing,
    },
    /// The oldest first.
    Saved(Vec<SavedVerdict>),
    Watched(BTreeMap<String, usize>),
    /// With the cause and the remedy.
    Refused(String),
}

pub fn send(stream: &UnixStream, body: impl Serialize, deadline: Instant) -> io::Result<()> {
    let envelope = Envelope { version: VERSION, pid_namespace: pid_namespace(), body };
    let mut line = serde_json::to_vec(&envelope)?;
    line.push(b'\n');
    Timed { stream, deadline }.write_all(&line)
}

/// The body is left unread, so that the version can be checked first.
pub fn receive(
    stream: &UnixStream,
    largest: u64,
    deadline: Instant,
) -> io::Result<Envelope<serde_json::Value>> {
    let mut line = Vec::new();
    BufReader::new(Timed { stream, deadline }.take(largest)).read_until(b'\n', &mut line)?;
    if line.len() as u64 == largest && !line.ends_with(b"\n") {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(serde_json::from_slice(&line)?)
}

pub fn pid_namespace() -> u64 {
    std::fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino())
}

/// A stream with one deadline for all reads and writes, so that a slow peer cannot extend it.
struct Timed<'a> {
    stream: &'a UnixStream,
    deadline: Instant,
}

impl Timed<'_> {
    fn left(&self) -> io::Result<Option<std::time::Duration>> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        if left.is_zero() { Err(io::ErrorKind::TimedOut.into()) } else { Ok(Some(left)) }
    }
}

impl Read for Timed<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.stream.set_read_timeout(self.left()?)?;
        self.stream.read(bytes)
    }
}

impl Write for Timed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.set_write_timeout(self.left()?)?;
        // Without a limit, one call would wait anew for each piece.
        self.stream.write(&bytes[..bytes.len().min(16 << 10)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
