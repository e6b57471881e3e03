//! Running as a system service: signals, capabilities and service manager notifications.

use anyhow::{Context, Result};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};
use sd_notify::NotifyState;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// `docs/security.md` gives the reason for each.
const NEEDED: CapabilitySet = CapabilitySet::BPF
    .union(CapabilitySet::PERFMON)
    .union(CapabilitySet::SYS_ADMIN)
    .union(CapabilitySet::SYS_PTRACE)
    .union(CapabilitySet::DAC_READ_SEARCH)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::KILL);

#[derive(Default)]
pub struct Signals {
    stop: Arc<AtomicBool>,
    reload: Arc<AtomicBool>,
}

impl Signals {
    pub fn register() -> Result<Self> {
        let signals = Self::default();
        signal_hook::flag::register(libc::SIGINT, signals.stop.clone())?;
        signal_hook::flag::register(libc::SIGTERM, signals.stop.clone())?;
        signal_hook::flag::register(libc::SIGHUP, signals.reload.clone())?;
        Ok(signals)
    }

    pub fn should_stop(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    pub fn take_reload(&self) -> bool {
        self.reload.swap(false, Ordering::Relaxed)
    }
}

/// Capabilities belong to a thread, so this must run while there is only one.
/// `gives_files`: it will hand copies of verdicts to their jobs' owners.
pub fn drop_capabilities(gives_files: bool) -> Result<()> {
    let wanted = if gives_files { NEEDED | CapabilitySet::CHOWN } else { NEEDED };
    let kept = capabilities(None)?.permitted & wanted;
    let sets =
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    set_capabilities(None, sets).context("cannot drop capabilities")?;
    Ok(rustix::thread::set_no_new_privs(true)?)
}

/// Does nothing unless a service manager listens.
pub fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::debug!("cannot notify the service manager: {error}");
    }
}

#[test]
fn the_unit_grants_exactly_what_is_kept() {
    let unit = include_str!("../../../packaging/lockmon.service");
    let granted =
        unit.lines().find_map(|line| line.strip_prefix("CapabilityBoundingSet=")).unwrap();
    let granted = granted.split(' ').map(|name| CapabilitySet::from_name(&name[4..]).unwrap());
    assert_eq!(granted.collect::<CapabilitySet>(), NEEDED);
}
