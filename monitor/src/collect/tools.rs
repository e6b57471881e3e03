//! What every step of a look may need.

use super::python_state::Sharers;
use crate::probes::Kernel;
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
