//! The monitor's side of a lease, and the start and end of the keeper.

use super::{Batch, Opening, Order, Reply};
use crate::probes::lock;
use crate::wire::{self, Wire};
use anyhow::{Context, Result};
use rustix::thread::{capabilities, configure_capability_in_ambient_set, set_capabilities};
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use wait_timeout::ChildExt;

const RENEWAL: Duration = Duration::from_millis(200);
/// Removing a probe from a wedged target can block for ever.
const EXIT_DEADLINE: Duration = Duration::from_secs(15);

static KEEPER: Mutex<Option<(Wire, Child)>> = Mutex::new(None);

/// Dropping it waits until the probes have gone.
pub struct Lease {
    wire: Wire,
    renewed: Instant,
}

/// The keeper has removed a lease's probes unasked.
#[derive(Debug)]
pub struct Lapsed;

impl Lease {
    pub fn open(pid: u32, map: BorrowedFd) -> Result<Self> {
        let open = || -> Result<Self> {
            let (ours, theirs) = UnixStream::pair()?;
            send_opening(pid, &[theirs.as_fd(), map])?;
            drop(theirs);
            let wire = Wire(ours);
            wire.receive::<Reply>(None, None)?.map_err(anyhow::Error::msg)?;
            Ok(Self { wire, renewed: Instant::now() })
        };
        open().context("cannot start the process that holds the uprobes")
    }

    pub fn attach(&mut self, batch: Batch, program: BorrowedFd, file: BorrowedFd) -> Result<()> {
        self.wire.send(&Order::Attach(batch), &[program, file], None).map_err(|_| Lapsed)?;
        self.wire.receive::<Reply>(None, None).map_err(|_| Lapsed)?.map_err(anyhow::Error::msg)
    }

    /// To be called several times a second.
    pub fn renew(&mut self) -> Result<(), Lapsed> {
        if self.renewed.elapsed() < RENEWAL { Ok(()) } else { self.send(&Order::Renew) }
    }

    pub fn sweep(&mut self) -> Result<(), Lapsed> {
        self.send(&Order::Sweep)
    }

    fn send(&mut self, order: &Order) -> Result<(), Lapsed> {
        self.wire.send(order, &[], None).map_err(|_| Lapsed)?;
        self.renewed = Instant::now();
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = self.wire.0.shutdown(Shutdown::Write);
        // The keeper closes its end last.
        let _ = io::copy(&mut self.wire.0, &mut io::sink());
    }
}

impl std::fmt::Display for Lapsed {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("the uprobes were removed while the monitor was held up")
    }
}

impl std::error::Error for Lapsed {}

/// Ends every lease, so that no breakpoint outlasts a monitor that exits by itself.
pub fn finish() {
    let mut keeper = lock(&KEEPER);
    if let Some((wire, child)) = keeper.as_mut() {
        let _ = wire.0.shutdown(Shutdown::Both);
        let _ = child.wait_timeout(EXIT_DEADLINE);
    }
    // It stays locked, so that no thread starts another keeper on the way out.
    std::mem::forget(keeper);
}

fn send_opening(pid: u32, files: &[BorrowedFd]) -> io::Result<()> {
    let mut keeper = lock(&KEEPER);
    keeper.take_if(|(_, child)| !matches!(child.try_wait(), Ok(None)));
    let (wire, _) = match &mut *keeper {
        Some(running) => running,
        none => none.insert(start()?),
    };
    wire.send(&Opening { pid }, files, None)
}

fn start() -> io::Result<(Wire, Child)> {
    let (wire, mut command) = wire::peer("/proc/self/exe".as_ref(), "probe-keeper")?;
    let mut held = capabilities(None)?;
    held.inheritable = held.permitted;
    // For a user other than root, only ambient capabilities last through an exec.
    let pass_on = move || {
        let _ = set_capabilities(None, held);
        held.permitted.iter().for_each(|it| _ = configure_capability_in_ambient_set(it, true));
        Ok(())
    };
    if !rustix::process::geteuid().is_root() {
        // SAFETY: it only makes system calls, which is sound between fork and exec.
        unsafe { command.pre_exec(pass_on) };
    }
    Ok((wire, command.spawn()?))
}
