//! Attaches one process's uprobes with their cookies, by whichever means the kernel has.

use super::keeper::{Batch, Lapsed, Lease, Method};
use super::suspension::Delay;
use super::table::Layout;
use super::{Level, Shared, Table, lock, support};
use crate::features::Feature;
use crate::process::address_space::AddressSpace;
use crate::process::memory::Memory;
use anyhow::{Context, Result, anyhow};
use aya::programs::{ProgramError, UProbe};
use itertools::Itertools;
use monitor_ebpf::cookies::{self, LANES};
use monitor_ebpf::holds::{Cookie, action};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

const WORKLOAD: &str = "workload_call";
const PTHREAD: &str = "pthread_call";

#[derive(Clone)]
pub struct Site {
    pub program: &'static str,
    pub file: Arc<File>,
    pub offset: u64,
    pub cookie: u64,
}

/// Dropping it removes the probes, and waits for that.
pub struct Uprobes {
    lease: Lease,
    method: Method,
    anchor: u32,
    _delay: Delay,
}

impl Site {
    pub fn for_holds(file: Arc<File>, offset: u64, cookie: Cookie) -> Self {
        let program = if cookie.action >= action::LOCK_SET { WORKLOAD } else { PTHREAD };
        Self { program, file, offset, cookie: zerocopy::transmute!(cookie) }
    }

    /// At the start of one of the monitor's functions, where a hit does nothing but add its cost.
    pub fn in_monitor(function: extern "C" fn(), cost: u32) -> Result<Self> {
        let (pid, address) = (std::process::id(), function as usize as u64);
        let space = AddressSpace::read(Memory { pid, tid: pid })?;
        let code = space.mapping(address).context("the monitor's own code is not mapped")?;
        let cookie = Cookie { action: action::LOCK_SET, detail: 0, stack_bytes: 0, cost };
        Ok(Self::for_holds(
            File::open("/proc/self/exe")?.into(),
            address - code.start + code.offset,
            cookie,
        ))
    }
}

impl Uprobes {
    /// `anchor` is a live thread of the process. `records` loses the process's entry if the probes lapse.
    pub fn open(
        shared: &Shared,
        pid: u32,
        anchor: u32,
        records: &Table<u32, impl Layout>,
    ) -> Result<Self> {
        Feature::Uprobes.allowed()?;
        let delay = Delay::new()?;
        // One link can be made only through a process's first thread.
        let method = best_method(shared, anchor == pid);
        let lease = Lease::open(pid, records.descriptor()?.as_fd())?;
        Ok(Self { lease, method, anchor, _delay: delay })
    }

    pub fn attaches_many_at_once(&self) -> bool {
        self.method == Method::OneLink
    }

    /// The most often hit are to come last. The error may be `Lapsed`.
    pub fn attach(&mut self, shared: &Shared, sites: &[Site]) -> Result<()> {
        let mut placed: Vec<(String, &Site)> = sites
            .iter()
            .map(|site| Ok((program_for(shared, site)?, site)))
            .collect::<Result<_>>()?;
        let key = |(program, site): &(String, &Site)| (program.clone(), site.file.as_raw_fd());
        if self.attaches_many_at_once() {
            placed.sort_by_key(key);
        }
        for alike in placed.chunk_by(|one, other| key(one) == key(other)) {
            let (name, first) = &alike[0];
            let program = load(shared, name, self.method)?;
            let probes = alike.iter().map(|(_, site)| (site.offset, site.cookie)).collect_vec();
            let batch = Batch { method: self.method, tid: self.anchor, probes };
            self.lease.attach(batch, program.as_fd(), first.file.as_fd())?;
        }
        Ok(())
    }

    /// Unless this is called several times a second, the probes are removed.
    pub fn renew(&mut self) -> Result<(), Lapsed> {
        self.lease.renew()
    }

    /// Takes the breakpoints out of the children that were forked with them.
    pub fn sweep(&mut self) -> Result<(), Lapsed> {
        self.lease.sweep()
    }
}

/// Has the verifier check the programs that a level needs.
pub fn load_for(shared: &Shared, level: Level) -> Result<()> {
    for (name, needed_from) in [(WORKLOAD, Level::Locks), (PTHREAD, Level::Deep)] {
        if level >= needed_from {
            support::uprobes()?;
            load(shared, name, best_method(shared, true))?;
        }
    }
    Ok(())
}

fn best_method(shared: &Shared, may_use_one_link: bool) -> Method {
    match (&shared.multi, &shared.cookies) {
        (Some(_), _) if may_use_one_link => Method::OneLink,
        (_, None) => Method::Events,
        (_, Some(_)) => Method::EventsWithoutCookies,
    }
}

/// On first use, so that no other watch pays for it.
fn load(shared: &Shared, name: &str, method: Method) -> Result<OwnedFd> {
    if let Some(multi) = shared.multi.as_ref().filter(|_| method == Method::OneLink) {
        return lock(multi).get(name);
    }
    let mut programs = lock(&shared.programs);
    let program: &mut UProbe = super::attach::program(&mut programs, name)?;
    if let Err(ProgramError::NotLoaded) = program.fd() {
        program
            .load()
            .map_err(|error| anyhow!("{name}: {}", crate::error::cause(&error.into())))?;
    }
    Ok(program.fd()?.as_fd().try_clone_to_owned()?)
}

fn program_for(shared: &Shared, site: &Site) -> Result<String> {
    let lane = shared.cookies.as_ref().map_or(Ok(0), |table| claim_lane(table, site))?;
    Ok(if lane == 0 { site.program.into() } else { format!("{}_{lane}", site.program) })
}

/// An entry is never changed or removed, so no probe can come to mean something else.
fn claim_lane(table: &Table<u32, u64>, site: &Site) -> Result<u32> {
    static CLAIMING: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _alone = lock(&CLAIMING);
    let key = |lane| cookies::key(lane, site.offset);
    let fits = |lane: &u32| table.get(&key(*lane)).is_none_or(|cookie| cookie == site.cookie);
    let lane = (0..LANES).find(fits).with_context(|| {
        format!("without attach cookies, only {LANES} probes can share an offset in their pages")
    })?;
    table.insert(&key(lane), &site.cookie)?;
    Ok(lane)
}
