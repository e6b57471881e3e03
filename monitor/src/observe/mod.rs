//! Turns what the probes, `/proc` and memory give into observations for the model.

mod calm;
mod crashes;
mod crowding;
mod doing;
mod duties;
mod file_locks;
pub mod harvest;
mod labels;
mod look;
mod membership;
mod notes;
mod owners;
mod peers;
mod rank_probes;
mod rank_samples;
mod ranks;
mod services;
mod sights;
mod suspects;
mod target;
mod traced;
mod uprobes;
mod waits;

use crate::model::observation::{Observation, Process};
use crate::probes::{self, Event, Kernel, Level};
use crate::process::clock::{self, SchedulerClocks};
use crate::process::handover::Lineage;
use crate::process::table;
use crate::symbols::{self, Symbols};
use crate::workloads::Profiles;
use anyhow::Result;
use harvest::{Harvest, Harvester};
use look::Look;
use monitor_ebpf::settings::{Loss, MOST_WATCHED};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use target::Target;
pub use uprobes::Coverage;

/// How many processes deep a chain of holders is followed.
const MOST_HOPS: usize = 16;
/// An exited process is remembered for this long, for the sake of its last samples.
const AFTERLIFE: Duration = Duration::from_secs(3);
/// Children that exited before they were read are remembered only up to this many processes.
const MOST_REMEMBERED: usize = 8192;
/// How often files are let go of, and how long one is kept for the next process that runs it.
const FILE_LIFE: Duration = Duration::from_secs(5);

pub struct Options {
    pub probes: probes::Options,
    /// Use `/proc` alone, even where BPF would work.
    pub without_bpf: bool,
    /// Leave BPF until `load_probes`, since loading takes longer than a small look.
    pub defers_bpf: bool,
    pub symbols: symbols::Options,
    pub profiles: Profiles,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// As `Locks`, but a process in which nothing waits for a lock may be left without threads.
    Routine,
    /// Stacks only for the threads that wait for locks, and those that hold them.
    Locks,
    AllThreads,
}

pub struct Observer {
    tools: Tools,
    targets: BTreeMap<u32, Target>,
    harvester: Harvester,
    /// What the uprobes of processes that are no longer remembered came to.
    past_coverage: Coverage,
    runs: ranks::Runs,
    crowding: crowding::Crowding,
    /// The probes that have yet to be loaded.
    deferred: Option<probes::Options>,
    files_released: Duration,
}

/// What every step of observing may need.
struct Tools {
    kernel: Option<Kernel>,
    symbols: Symbols,
    profiles: Profiles,
    clocks: SchedulerClocks,
    services: services::ServiceLists,
    notes: notes::Notes,
}

impl Observer {
    /// At the level of the look, it does without BPF if it must.
    pub fn start(pids: &[u32], options: Options) -> Result<Self> {
        crate::features::check_switch()?;
        let targets = pids.iter().map(|pid| Target::open(*pid)).collect::<Result<Vec<_>>>()?;
        let symbols = Symbols::start(options.symbols)?;
        let tools = Tools {
            kernel: None,
            symbols,
            profiles: options.profiles,
            clocks: Default::default(),
            services: Default::default(),
            notes: Default::default(),
        };
        let mut observer = Self {
            tools,
            targets: BTreeMap::new(),
            harvester: Harvester::default(),
            past_coverage: Coverage::default(),
            runs: Default::default(),
            crowding: Default::default(),
            deferred: (!options.without_bpf).then_some(options.probes),
            files_released: clock::now(),
        };
        if options.without_bpf {
            observer.tools.note_no_bpf("--no-bpf");
        } else if !options.defers_bpf {
            observer.load_probes()?;
        }
        for target in targets {
            observer.adopt(target)?;
        }
        uprobes::maintain(&mut observer.tools, &mut observer.targets);
        uprobes::await_attached(&observer.targets);
        Ok(observer)
    }

    /// Returns whether there were any left to load.
    pub fn load_probes(&mut self) -> Result<bool> {
        let Some(options) = self.deferred.take() else { return Ok(false) };
        match Kernel::load(options) {
            Ok(kernel) => {
                for (pid, target) in &mut self.targets {
                    kernel.watch(*pid, !target.process.followed)?;
                    // What `/proc` gave is coarser than what the kernel side gives.
                    (target.started, target.last_look) = (None, None);
                    target.memos.clear();
                }
                kernel.fallbacks.iter().for_each(|it| self.tools.note(it.note.clone()));
                self.tools.kernel = Some(kernel);
            }
            Err(error) if options.level > Level::Look => return Err(error),
            Err(error) => {
                self.tools.note_no_bpf(error.to_string().split(';').next().unwrap_or_default());
            }
        }
        Ok(true)
    }

    /// Whether the latest look has every thread's whole stack, with no frame guessed at.
    pub fn has_exact_stacks(&self) -> bool {
        self.targets.values().flat_map(|target| target.memos.values()).all(|memo| {
            let unwound = memo.sight.as_ref().map(|sight| &sight.unwound);
            unwound.is_some_and(|it| !it.stack.truncated && !it.scanned)
        })
    }

    /// Watches one more process, if it can still be read.
    pub fn add(&mut self, pid: u32) {
        if let Err(error) = Target::open(pid).and_then(|target| self.adopt(target))
            && table::is_alive(pid)
            && !table::is_exiting(pid)
        {
            self.tools.note(format!("{error:#}"));
        }
    }

    /// Stops watching a living process.
    pub fn remove(&mut self, pid: u32) {
        if let Some(kernel) = &self.tools.kernel {
            kernel.unwatch(pid);
        }
        if let Some(target) = self.targets.remove(&pid) {
            self.past_coverage = self.past_coverage.plus(Coverage::of(&target));
        }
    }

    pub fn look(&mut self, detail: Detail) -> Result<Observation> {
        let mut hops = 0..MOST_HOPS;
        loop {
            let (seen, needed) = Look::take(&mut self.tools, &mut self.targets, detail)?;
            let mut found_more = false;
            for pid in &needed {
                if !self.is_live(*pid)
                    && let Ok(mut target) = Target::open(*pid)
                {
                    target.process.followed = true;
                    found_more |= self.adopt(target).is_ok();
                }
            }
            if !found_more || hops.next().is_none() {
                if found_more {
                    self.tools.note(format!(
                        "A chain of holders leads through more than {MOST_HOPS} processes, so \
                         its end may not have been reached; name them all with --pid."
                    ));
                }
                self.follow_successors();
                self.retire(&needed);
                uprobes::maintain(&mut self.tools, &mut self.targets);
                return Ok(seen);
            }
        }
    }

    /// What the probes have gathered since the last call.
    pub fn harvest(&mut self) -> Harvest {
        let Some(kernel) = &mut self.tools.kernel else {
            let roots: Vec<u32> = self.watched().map(|process| process.pid).collect();
            self.follow_forks(table::descendants(&roots));
            self.note_lineages();
            return Harvest::default();
        };
        let (events, probed) = (kernel.drain(), kernel.probed_processes());
        if probed.len() >= MOST_WATCHED as usize {
            self.tools.note(format!(
                "{MOST_WATCHED} processes are watched, which is the limit; further children are not."
            ));
        }
        // The map, not the events, says who is watched, so a lost event loses no process.
        self.follow_forks(probed);
        for event in &events {
            // One that has already exited lives on as a copy of its parent, for its samples.
            if let Event::Fork { parent, child } = event
                && !self.targets.contains_key(child)
                && self.targets.len() < MOST_REMEMBERED
                && let Some(ghost) = self.targets.get(parent).map(|parent| parent.ghost(*child))
            {
                self.targets.insert(*child, ghost);
            }
        }
        self.harvester.reap(&mut self.tools, &mut self.targets, &events)
    }

    /// The living processes that were named, or forked from those.
    pub fn watched(&self) -> impl Iterator<Item = &Process> {
        let live = self.targets.values().filter(|target| target.gone.is_none());
        live.map(|target| &target.process).filter(|process| !process.followed)
    }

    pub fn coverage(&self) -> Coverage {
        self.targets.values().map(Coverage::of).fold(self.past_coverage, Coverage::plus)
    }

    pub fn lost(&self, loss: Loss) -> u64 {
        let unnamed = if loss == Loss::Wait { self.harvester.unnamed_waits } else { 0 };
        unnamed + self.tools.kernel.as_ref().map_or(0, |kernel| kernel.lost(loss))
    }

    /// Sentences on what could not be seen.
    pub fn notes(&mut self) -> Vec<String> {
        for note in self.tools.symbols.take_notes() {
            self.tools.note(note);
        }
        self.tools.notes.all()
    }

    fn follow_forks(&mut self, pids: Vec<u32>) {
        for pid in pids {
            match self.targets.get_mut(&pid).filter(|target| target.gone.is_none()) {
                Some(target) => target.process.followed = false,
                None => self.add(pid),
            }
        }
    }

    /// Without BPF, a daemon's double fork goes unseen, so its successor must be recognised.
    fn note_lineages(&mut self) {
        let daemons =
            self.targets.values_mut().filter(|it| it.process.daemon && !it.process.followed);
        for target in daemons.filter(|it| it.lineage.is_none() && it.gone.is_none()) {
            target.lineage = Lineage::of(target.process.pid);
        }
    }

    fn follow_successors(&mut self) {
        let gone = self.targets.values_mut().filter(|target| target.gone.is_some());
        let lineages: Vec<_> = gone.filter_map(|target| target.lineage.take()).collect();
        self.follow_forks(lineages.iter().flat_map(Lineage::successors).collect());
    }

    fn adopt(&mut self, mut target: Target) -> Result<()> {
        let pid = target.process.pid;
        if let Some(kernel) = &self.tools.kernel {
            let probed = !target.process.followed || kernel.probed_processes().contains(&pid);
            kernel.watch(pid, probed)?;
        }
        target.identify(&mut self.tools);
        self.targets.insert(pid, target);
        Ok(())
    }

    fn is_live(&self, pid: u32) -> bool {
        self.targets.get(&pid).is_some_and(|target| target.gone.is_none())
    }

    fn retire(&mut self, needed: &BTreeSet<u32>) {
        let now = clock::now();
        let is_over = |pid: &u32, target: &mut Target| match target.gone {
            Some(at) => now - at > AFTERLIFE,
            None => target.process.followed && !needed.contains(pid),
        };
        for (pid, target) in self.targets.extract_if(.., is_over) {
            self.past_coverage = self.past_coverage.plus(Coverage::of(&target));
            if let Some(kernel) = self.tools.kernel.as_ref().filter(|_| target.gone.is_none()) {
                kernel.unwatch(pid);
            }
        }
        if now - self.files_released > FILE_LIFE {
            self.files_released = now;
            self.tools.symbols.release(self.targets.values().map(|it| &*it.space), FILE_LIFE);
        }
    }
}

impl Tools {
    fn note_no_bpf(&mut self, cause: &str) {
        self.note(format!(
            "Looked without BPF ({cause}), so frame pointers are worked out rather than \
             read, and a thread that waits for a CPU has no stack."
        ));
    }

    fn note(&mut self, note: String) {
        self.notes.add(note);
    }
}
