//! Gives up what the helper does not need, before it sees any user's file.

use super::seccomp;
use crate::wire::Wire;
use anyhow::Context;
use procfs::FromRead;
use procfs::process::StatM;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{
    DumpableBehavior, Gid, Resource, Rlimit, Uid, geteuid, getrlimit, getuid,
    set_dumpable_behavior, setrlimit,
};
use rustix::thread::{
    CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs, set_thread_groups,
    set_thread_res_gid, set_thread_res_uid,
};
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::sync::mpsc;
use std::{env, io, process, thread};

const NOBODY: u32 = 65534;
/// Mapped debug files count towards this.
const MAX_ADDRESS_SPACE: u64 = 8 << 30;
const MAX_KEPT_HEAP: u64 = 512 << 20;

pub struct Sandbox {
    /// Its own `statm`, opened while that was allowed.
    usage: File,
}

/// Credentials belong to a thread, so this must run while there is only one. Also returns the socket
/// to the monitor, on which a failure can be told.
pub fn enter() -> anyhow::Result<(Wire, anyhow::Result<Sandbox>)> {
    let closed = close_inherited().context("cannot close inherited descriptors");
    let wire = Wire(io::stdin().as_fd().try_clone_to_owned()?.into());
    Ok((wire, closed.and_then(|()| confine())))
}

fn confine() -> anyhow::Result<Sandbox> {
    let usage = File::open("/proc/self/statm")?;
    // Before Linux 6.4, rustix learns this from /proc/self/auxv, which is about to be closed to us.
    std::hint::black_box(rustix::param::page_size());
    env::set_current_dir("/")?;
    lower_limit(Resource::As, MAX_ADDRESS_SPACE)?;
    lower_limit(Resource::Core, 0)?;
    if getuid().is_root() || geteuid().is_root() {
        become_nobody()
            .context("cannot become user 65534, which takes CAP_SETUID and CAP_SETGID")?;
    }
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    set_no_new_privs(true)?;
    // Other processes of the same user must not read the stacks that pass through here.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let (sender, confined) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let _ = sender.send(seccomp::confine_thread());
        exit_on_hang_up();
    })?;
    confined.recv()?.and_then(|()| seccomp::confine_thread()).context(
        "cannot set a seccomp filter, which takes a kernel built with CONFIG_SECCOMP_FILTER",
    )?;
    Ok(Sandbox { usage })
}

impl Sandbox {
    /// Whether the caches are so large that a valid module could exceed the memory limit.
    pub fn is_bloated(&self) -> bool {
        let (mut text, page) = ([0; 256], rustix::param::page_size() as u64);
        let length = self.usage.read_at(&mut text, 0).unwrap_or(0);
        StatM::from_read(&text[..length]).is_ok_and(|pages| {
            pages.size * page > MAX_ADDRESS_SPACE / 2
                || pages.resident.saturating_sub(pages.shared) * page > MAX_KEPT_HEAP
        })
    }
}

fn close_inherited() -> io::Result<()> {
    // SAFETY: nothing in this process has opened a descriptor yet, so only inherited ones close.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) } == 0 {
        return Ok(());
    }
    // That call came with Linux 5.9.
    let entries = std::fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<i32> = entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
        // SAFETY: as above; the listing's own descriptor has closed already, and fails harmlessly.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

fn lower_limit(resource: Resource, limit: u64) -> rustix::io::Result<()> {
    let limit = Some(getrlimit(resource).maximum.map_or(limit, |maximum| maximum.min(limit)));
    setrlimit(resource, Rlimit { current: limit, maximum: limit })
}

fn become_nobody() -> rustix::io::Result<()> {
    let (user, group) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
    set_thread_groups(&[])?;
    set_thread_res_gid(group, group, group)?;
    set_thread_res_uid(user, user, user)
}

/// Ends the helper with the monitor, even in the middle of a parse that would never finish.
fn exit_on_hang_up() {
    let socket = io::stdin();
    while poll(&mut [PollFd::new(&socket, PollFlags::RDHUP)], None).is_err() {}
    process::exit(0);
}
