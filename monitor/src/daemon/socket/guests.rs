//! Processes that are watched for a while because someone asked about them.

use crate::daemon::config::{Config, Settings};
use crate::daemon::discovery::{Claim, Claims, GroupKey, GroupKind};
use crate::daemon::role::PROCESS;
use crate::probes::Level;
use anyhow::{Result, ensure};
use monitor_core::report::finding::Kind;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const STAY: Duration = Duration::from_secs(20);
const MAX_PER_USER: usize = 64;
const MAX_COUNT: usize = 512;

#[derive(Default)]
pub struct Guests(BTreeMap<u32, Guest>);

struct Guest {
    start_ticks: u64,
    invited_by: u32,
    asked_at: Instant,
}

impl Guests {
    pub fn invite(&mut self, pid: u32, start_ticks: u64, uid: u32) -> Result<()> {
        let theirs = self.0.values().filter(|guest| guest.invited_by == uid).count();
        ensure!(
            self.0.contains_key(&pid) || theirs < MAX_PER_USER && self.0.len() < MAX_COUNT,
            "too many processes are being asked about; try again in {} s",
            STAY.as_secs()
        );
        self.0.insert(pid, Guest { start_ticks, invited_by: uid, asked_at: Instant::now() });
        Ok(())
    }

    /// Each with its start time.
    pub fn present(&mut self) -> Vec<(u32, u64)> {
        self.0.retain(|_, guest| guest.asked_at.elapsed() < STAY);
        self.0.iter().map(|(pid, guest)| (*pid, guest.start_ticks)).collect()
    }
}

/// Guests get no uprobes, so a client's request cannot set a breakpoint in a process.
pub fn claims(guests: Vec<(u32, u64)>, config: &Config) -> Claims {
    let probes = config.defaults.probes.min(Level::Waits);
    let mute = vec![Kind::MpiHang];
    let settings = Settings { probes, mute, follow_forks: false, ..config.defaults.clone() };
    let group = GroupKey { settings, kind: GroupKind::Guests };
    let claim = |start_ticks| Claim {
        start_ticks,
        target: PROCESS.into(),
        is_scheduler: false,
        discovered: false,
        group: group.clone(),
    };
    let claims = guests.into_iter().map(|(pid, start_ticks)| (pid, claim(start_ticks)));
    claims.filter(|(pid, claim)| claim.still_fits(*pid)).collect()
}
