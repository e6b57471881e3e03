//! Asking a running daemon.

use super::protocol::{self, MAX_REPLY_BYTES, Processes, Reply, Request, VERSION};
use crate::cluster::errand::{Errand, Standing};
use crate::daemon::incidents::SavedVerdict;
use crate::render::types::{Answer, Report};
use anyhow::{Result, anyhow, ensure};
use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

const DEADLINE: Duration = Duration::from_secs(20);

pub fn processes(socket: &Path, request: &Processes) -> Result<Answer> {
    match ask(socket, &Request::Processes(request.clone()))? {
        Reply::Processes(answer) => Ok(*answer),
        other => Err(refusal(other)),
    }
}

pub fn errand(socket: &Path, errand: Errand, pids: &[u32]) -> Result<(Report, Standing)> {
    match ask(socket, &Request::Errand { errand, pids: pids.into() })? {
        Reply::Errand { report, standing } => Ok((*report, standing)),
        other => Err(refusal(other)),
    }
}

/// For the requests that are answered with saved verdicts.
pub fn verdicts(socket: &Path, request: &Request) -> Result<Vec<SavedVerdict>> {
    match ask(socket, request)? {
        Reply::Saved(verdicts) => Ok(verdicts),
        other => Err(refusal(other)),
    }
}

pub fn watched(socket: &Path) -> Result<BTreeMap<String, usize>> {
    match ask(socket, &Request::Watched)? {
        Reply::Watched(targets) => Ok(targets),
        other => Err(refusal(other)),
    }
}

fn refusal(reply: Reply) -> anyhow::Error {
    match reply {
        Reply::Refused(reason) => anyhow!("the daemon refused: {reason}"),
        _ => anyhow!("the daemon answered another question; restart it after an upgrade"),
    }
}

pub fn ask(socket: &Path, request: &Request) -> Result<Reply> {
    let trouble = |error: std::io::Error| match error.kind() {
        std::io::ErrorKind::FileTooLarge => {
            anyhow!(
                "the daemon's answer is over {} MiB; name fewer processes",
                MAX_REPLY_BYTES >> 20
            )
        }
        _ => anyhow!("cannot ask the daemon at {}: {error}; check that it runs", socket.display()),
    };
    let deadline = Instant::now() + DEADLINE;
    let stream = UnixStream::connect(socket).map_err(trouble)?;
    // A daemon that refuses may hang up before it has read, and its reason is still to be had.
    let sent = protocol::send(&stream, request, deadline);
    let reply = protocol::receive(&stream, MAX_REPLY_BYTES, deadline);
    let reply = reply.map_err(|error| trouble(sent.err().unwrap_or(error)))?;
    ensure!(
        reply.version == VERSION,
        "the daemon speaks version {} and this is version {VERSION}; restart it after an upgrade",
        reply.version
    );
    serde_json::from_value(reply.body).map_err(|error| trouble(error.into()))
}
