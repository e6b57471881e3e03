//! What every step of a look may need.

use super::long_waits::LongWaits;
use super::python_state::Sharers;
use crate::probes::{Counting, Kernel};
use crate::process::clock::SchedulerClocks;
use crate::process::open_files::{Listing, OpenFiles};
use crate::symbols::Symbols;
use crate::workloads::Profiles;
use monitor_core::Time;
use monitor_core::observation::ids::LockId;
use monitor_core::observation::note::Note;
use std::collections::{BTreeSet, HashMap};

/// The engine keeps fewer than this, so more in one look would add nothing.
const MAX_NOTES: usize = 256;

pub struct Tools {
    pub kernel: Option<Kernel>,
    pub symbols: Symbols,
    pub profiles: Profiles,
    pub clocks: SchedulerClocks,
    /// By the name of a profile: when the services that it depends on were listed, and their pids.
    pub services: HashMap<String, (Time, Vec<u32>)>,
    pub open_files: OpenFiles,
    pub last_ending_check: Time,
    /// When the look behind the latest observation began.
    pub last_observed: Time,
    pub long_waits: LongWaits,
    /// The processes in which the latest look found some wait that could be part of a finding.
    pub suspects: BTreeSet<u32>,
    /// By device and inode: the processes that map some shared memory.
    pub sharers: HashMap<(u64, u64), (Listing, Vec<u32>)>,
    /// The processes that share each `multiprocessing` lock that is waited for.
    pub sem_locks: HashMap<LockId, Sharers>,
    notes: Vec<Note>,
}

impl Tools {
    pub fn new(symbols: Symbols, profiles: Profiles) -> Self {
        let (clocks, services, open_files, last_ending_check, suspects, sharers, sem_locks, notes) =
            Default::default();
        Self {
            kernel: None,
            last_observed: Time::ZERO,
            long_waits: LongWaits::default(),
            symbols,
            profiles,
            clocks,
            services,
            open_files,
            last_ending_check,
            suspects,
            sharers,
            sem_locks,
            notes,
        }
    }

    /// Whether the wait probes have had no gap since the latest observation.
    pub fn has_seen_every_release(&self) -> bool {
        let is_recent = |since| since > self.last_observed;
        self.kernel.as_ref().is_none_or(
            |it| matches!(it.counting(), Counting::ExactSince(since) if !is_recent(since)),
        )
    }

    pub fn note(&mut self, note: Note) {
        if self.notes.len() < MAX_NOTES && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn take_notes(&mut self) -> Vec<Note> {
        for cause in self.symbols.take_notes() {
            self.note(Note::Symbols { cause });
        }
        std::mem::take(&mut self.notes)
    }
}
