//! The keeper's main: a thread for each lease, since attaching can block on a target's mmap lock.

use super::links::Links;
use super::{Opening, Order, Reply};
use crate::probes::syscalls;
use crate::process::deadline::Deadline;
use crate::wire::Wire;
use anyhow::{Context, Result};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};
use std::time::Duration;

/// This leaves time to remove the probes within two seconds.
pub const TERM: Duration = Duration::from_millis(1500);

pub fn serve() -> Result<()> {
    let _ = rustix::thread::set_name(c"probe-keeper");
    let monitor = Wire(UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?));
    monitor.0.local_addr().context("the probe keeper is for the monitor's own use")?;
    std::thread::scope(|scope| {
        let (mut leases, mut files) = (Vec::<Weak<Wire>>::new(), Vec::new());
        while let Ok(Opening { pid }) = monitor.receive(Some(&mut files), None) {
            let Ok([socket, map]) = <[File; 2]>::try_from(std::mem::take(&mut files)) else {
                continue;
            };
            let wire = Arc::new(Wire(OwnedFd::from(socket).into()));
            leases.retain(|lease| lease.strong_count() > 0);
            leases.push(Arc::downgrade(&wire));
            // Without a thread the socket closes, which the monitor reports.
            let _ = std::thread::Builder::new().spawn_scoped(scope, move || hold(&wire, pid, &map));
        }
        leases
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|wire| _ = wire.0.shutdown(Shutdown::Read));
    });
    Ok(())
}

fn hold(wire: &Wire, pid: u32, map: &File) {
    let mut links = Links::default();
    let Err(ending) = obey(wire, &mut links);
    // From here on, a renewal fails.
    let _ = wire.0.shutdown(Shutdown::Read);
    if ending.kind() == ErrorKind::TimedOut {
        let _ = syscalls::remove_entry(map.as_fd(), pid);
    }
    links.remove();
}

fn obey(wire: &Wire, links: &mut Links) -> io::Result<std::convert::Infallible> {
    wire.send(&Reply::Ok(()), &[], None)?;
    let mut deadline = Deadline::new(TERM);
    loop {
        let mut files = Vec::new();
        match wire.receive(Some(&mut files), Some(&deadline))? {
            Order::Attach(batch) => {
                let files = <[File; 2]>::try_from(files)
                    .map_err(|_| io::Error::other("too many files are open"));
                let attached =
                    files.and_then(|[program, file]| links.add(batch, program.into(), file));
                let reply: Reply =
                    attached.map_err(|error| format!("cannot attach a uprobe: {error}"));
                wire.send(&reply, &[], None)?;
                deadline = Deadline::new(TERM);
            }
            Order::Sweep => {
                deadline = Deadline::new(TERM);
                links.sweep();
            }
            Order::Renew => deadline = Deadline::new(TERM),
        }
    }
}
