//! Accepts connections, and serves each on a thread that ends within a deadline.

use super::limits::Limits;
use super::privacy::Peer;
use super::protocol::{self, Envelope, MAX_REQUEST_BYTES, Reply, Request, VERSION};
use super::{answer, jobs};
use crate::daemon::{Shared, lock, spawn};
use crate::render::convert::ToText;
use anyhow::{Context, Result, anyhow, ensure};
use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// For the request to arrive, and again for the reply to be taken.
const TRANSFER_DEADLINE: Duration = Duration::from_secs(3);

/// Removes its file when dropped.
pub struct Listener {
    listener: UnixListener,
    path: PathBuf,
}

/// A request's place within the limits.
struct Permit(Arc<Mutex<Limits>>, Peer);

impl Listener {
    pub fn bind(path: &Path) -> Result<Self> {
        let bind = || {
            if let Some(folder) = path.parent().filter(|it| !it.exists() && *it != Path::new("")) {
                fs::create_dir_all(folder)?;
                fs::set_permissions(folder, Permissions::from_mode(0o755))?;
            }
            let is_socket = fs::symlink_metadata(path).is_ok_and(|it| it.file_type().is_socket());
            if is_socket && UnixStream::connect(path).is_err() {
                fs::remove_file(path)?;
            }
            UnixListener::bind(path)
        };
        let listener = bind().map_err(|error| {
            let path = path.display();
            anyhow!("cannot listen on {path}: {error}; stop what uses it, or give another --socket")
        })?;
        Ok(Self { listener, path: path.into() })
    }

    pub(in crate::daemon) fn serve(&self, allow_users: bool, shared: Arc<Shared>) -> Result<()> {
        let mode = if allow_users { 0o666 } else { 0o600 };
        fs::set_permissions(&self.path, Permissions::from_mode(mode))?;
        let (listener, limits) = (self.listener.try_clone()?, Arc::default());
        let accept = move || {
            for stream in listener.incoming() {
                match stream {
                    Ok(stream) => accept(stream, allow_users, &limits, &shared),
                    Err(_) => std::thread::sleep(Duration::from_millis(100)),
                }
            }
        };
        spawn("socket", accept).map(drop)
    }
}

fn accept(
    stream: UnixStream,
    allow_users: bool,
    limits: &Arc<Mutex<Limits>>,
    shared: &Arc<Shared>,
) {
    let turn = match Permit::take(&stream, allow_users, limits) {
        Ok(turn) => turn,
        // A line this short fits the socket's buffer, so this cannot block.
        Err(error) => return reply(&stream, Err(error), shared),
    };
    let shared = shared.clone();
    let converse = move || reply(&stream, respond(&stream, turn.peer(), &shared), &shared);
    if let Err(error) = spawn("request", converse) {
        tracing::error!("cannot start a thread: {error}");
    }
}

fn respond(stream: &UnixStream, peer: Peer, shared: &Shared) -> Result<Reply> {
    let request = protocol::receive(stream, MAX_REQUEST_BYTES, Instant::now() + TRANSFER_DEADLINE)
        .context("that is not a request; use `monitor inspect` or `monitor top`")?;
    carry_out(decode(request)?, peer, shared)
}

pub(super) fn decode(request: Envelope<serde_json::Value>) -> Result<Request> {
    ensure!(request.version == VERSION, "it speaks version {VERSION}; use the same release");
    ensure!(
        request.pid_namespace == protocol::pid_namespace(),
        "it is in another PID namespace; ask from outside the container"
    );
    serde_json::from_value(request.body).context("it knows no such request; upgrade it")
}

pub(super) fn carry_out(request: Request, peer: Peer, shared: &Shared) -> Result<Reply> {
    match request {
        Request::Processes(request) => {
            Ok(Reply::Processes(answer::processes(&request, peer, shared)?.to_text().into()))
        }
        Request::Errand { errand, pids } => jobs::errand(errand, &pids, peer, shared),
        Request::Watched => Ok(Reply::Watched(answer::targets(shared))),
        Request::Saved { job } => jobs::saved(job, peer, shared),
        Request::Unkillable { job, step, pids } => jobs::unkillable(job, step, &pids, peer, shared),
    }
}

fn reply(stream: &UnixStream, outcome: Result<Reply>, shared: &Shared) {
    let reply = outcome.unwrap_or_else(|error| {
        lock(&shared.metrics).refused_requests += 1;
        Reply::Refused(error.to_string())
    });
    if let Err(error) = protocol::send(stream, reply, Instant::now() + TRANSFER_DEADLINE) {
        tracing::debug!("cannot reply on the socket: {error}");
    }
}

impl Permit {
    fn take(stream: &UnixStream, allow_users: bool, limits: &Arc<Mutex<Limits>>) -> Result<Self> {
        let peer = peer_of(stream)?;
        ensure!(allow_users || peer.uid == 0, "it serves only root; ask for --allow-users");
        ensure!(lock(limits).admit(peer.uid, Instant::now()), "too many requests; wait a moment");
        Ok(Self(limits.clone(), peer))
    }

    fn peer(&self) -> Peer {
        self.1
    }
}

/// rustix's version cannot represent the zero PID of a peer outside our namespace.
fn peer_of(stream: &UnixStream) -> Result<Peer> {
    use std::os::fd::AsRawFd;
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let (fd, mut size) = (stream.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the kernel writes at most `size` bytes to `peer`, for which any bytes are valid.
    let status = unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut size)
    };
    ensure!(status == 0, std::io::Error::last_os_error());
    Ok(Peer { uid: peer.uid, gid: peer.gid })
}

impl Drop for Permit {
    fn drop(&mut self) {
        lock(&self.0).leave(self.1.uid);
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // One that stays behind is replaced at the next start.
        let _ = fs::remove_file(&self.path);
    }
}
