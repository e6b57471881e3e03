//! Attaches one uprobe with its cookie, by whichever means the kernel has.

use super::suspension::Delay;
use super::{Shared, Table, lock};
use crate::features::Feature;
use anyhow::{Context, Result, anyhow};
use aya::programs::uprobe::{UProbeAttachPoint, UProbeLink, UProbeScope};
use aya::programs::{ProgramError, UProbe};
use monitor_ebpf::cookies::{self, LANES};
use monitor_ebpf::holds::{Cookie, action};
use std::path::Path;

pub struct Site<'a> {
    pub program: &'a str,
    pub file: &'a Path,
    pub offset: u64,
    pub cookie: u64,
}

/// Dropping it removes the probe, which takes the kernel about a tenth of a second.
pub struct Link {
    _probe: UProbeLink,
    _delay: Delay,
}

/// `tid` is a live thread of the process to probe.
pub fn attach(shared: &Shared, site: Site, tid: u32) -> Result<Link> {
    Feature::Uprobes.allowed()?;
    let delay = Delay::new()?;
    let scope = UProbeScope::OneProcess(tid.try_into().map_err(|_| anyhow!("no live thread"))?);
    let mut programs = lock(&shared.programs);
    let (lane, cookie) = match &shared.cookies {
        Some(table) => (claim_lane(table, &site)?, None),
        None => (0, Some(site.cookie)),
    };
    let name = if lane == 0 { site.program.into() } else { format!("{}_{lane}", site.program) };
    let program: &mut UProbe = super::attach::program(&mut programs, &name)?;
    // Loaded on first use, so that no other watch pays for it.
    if let Err(ProgramError::NotLoaded) = program.fd() {
        program.load().map_err(|error| anyhow!(crate::error::cause(&error.into())))?;
    }
    let point = UProbeAttachPoint { location: site.offset.into(), cookie };
    let id = program.attach(point, site.file, scope)?;
    Ok(Link { _probe: program.take_link(id)?, _delay: delay })
}

/// Removes the probes in parallel, so that they share the kernel's RCU grace periods.
pub fn detach(links: Vec<Link>) {
    std::thread::scope(|scope| {
        for link in links.into_iter().rev() {
            // If no thread can be had, the link is dropped here instead.
            let _ = std::thread::Builder::new().spawn_scoped(scope, move || drop(link));
        }
    });
}

/// An entry is never changed or removed, so no probe can come to mean something else.
fn claim_lane(table: &Table<u32, u64>, site: &Site) -> Result<u32> {
    let key = |lane| cookies::key(lane, site.offset);
    let fits = |lane: &u32| table.get(&key(*lane)).is_none_or(|cookie| cookie == site.cookie);
    let lane = (0..LANES).find(fits).with_context(|| {
        format!("without attach cookies, only {LANES} probes can share an offset in their pages")
    })?;
    table.insert(&key(lane), &site.cookie)?;
    Ok(lane)
}

pub fn attach_hold_probe(
    shared: &Shared,
    file: &Path,
    offset: u64,
    tid: u32,
    cookie: Cookie,
) -> Result<Link> {
    let name = if cookie.action >= action::LOCK_SET { "workload_call" } else { "pthread_call" };
    let site = Site { program: name, file, offset, cookie: zerocopy::transmute!(cookie) };
    attach(shared, site, tid)
}
