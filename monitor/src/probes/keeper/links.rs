//! The descriptors that hold one lease's uprobes.

use super::{Batch, Method};
use crate::probes::{support, syscalls};
use perf_event::events::Raw;
use perf_event::{Builder, Counter};
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

/// How many of the last probes take nearly all the hits: the plain lock and unlock calls.
const OFTEN_HIT: usize = 7;

#[derive(Default)]
pub struct Links {
    multi: Vec<Multi>,
    events: Vec<(Option<OwnedFd>, Counter)>,
}

struct Multi {
    link: OwnedFd,
    program: OwnedFd,
    file: File,
    probes: Vec<(u64, u64)>,
}

impl Links {
    pub fn add(&mut self, batch: Batch, program: OwnedFd, file: File) -> io::Result<()> {
        let Batch { method, tid, probes } = batch;
        if method == Method::OneLink {
            let link = syscalls::link_multi(program.as_fd(), &path(&file)?, &probes, tid)?;
            self.multi.push(Multi { link, program, file, probes });
            return Ok(());
        }
        let (source, path) = (support::uprobe_source()?, path(&file)?);
        for (offset, cookie) in probes {
            // The library's own type for a uprobe cannot be made into an event.
            let mut event = Builder::new(Raw::new(0).config1(path.as_ptr() as u64).config2(offset));
            event.attrs_mut().type_ = source;
            let event = event.observe_pid(tid as i32).any_cpu().enabled(true).build()?;
            let link = match method {
                Method::Events => Some(syscalls::link_event(program.as_fd(), &event, cookie)?),
                _ => syscalls::set_event_program(program.as_fd(), &event).map(|()| None)?,
            };
            self.events.push((link, event));
        }
        Ok(())
    }

    /// A forked child has its parent's breakpoints. A perf event's go at their first hit, but a
    /// link's stay until the kernel next removes a probe from those places, as it is made to here.
    pub fn sweep(&self) {
        for Multi { program, file, probes, .. } in &self.multi {
            let own = std::process::id();
            let _ = path(file)
                .and_then(|path| syscalls::link_multi(program.as_fd(), &path, probes, own));
        }
    }

    pub fn remove(mut self) {
        drop_together(self.multi.into_iter().map(|it| it.link));
        // The kernel removes perf events one at a time, so the most often hit go first.
        for _ in 0..OFTEN_HIT {
            self.events.pop();
        }
        drop_together(self.events.into_iter().rev());
    }
}

/// In parallel, so that they share the kernel's RCU grace periods.
fn drop_together(links: impl Iterator<Item: Send>) {
    std::thread::scope(|scope| {
        for link in links {
            // If no thread can be had, the link is dropped here instead.
            let _ = std::thread::Builder::new().spawn_scoped(scope, move || drop(link));
        }
    });
}

fn path(file: &File) -> io::Result<CString> {
    Ok(CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?)
}
