//! The host that looks at running processes, and keeps track of which ones to look at.

use super::Host;
use crate::collect::cpu_use::CpuMeter;
use crate::collect::detail::Detail;
use crate::collect::events::EventReader;
use crate::collect::ranks::{self, Ranks};
use crate::collect::target::Target;
use crate::collect::tools::Tools;
use crate::collect::{steps, uprobes};
use crate::error;
use crate::probes::{self, Event, Kernel, Level};
use crate::process::handover::Lineage;
use crate::process::{clock, environment, table};
use crate::symbols::{self, Symbols};
use crate::workloads::Profiles;
use anyhow::Result;
use monitor_core::observation::Observation;
use monitor_core::observation::events::{Coverage, Events, ProbeTotals};
use monitor_core::observation::note::Note;
use monitor_core::observation::process::Process;
use monitor_core::plan::Plan;
use monitor_ebpf::settings::{Loss, MAX_WATCHED};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// How many processes deep a chain of holders is followed.
const MAX_HOPS: usize = 16;
/// An exited process is remembered for this long, for the sake of its last samples.
const RETENTION: Duration = Duration::from_secs(3);
/// Children that exited before they were read are remembered only up to this many processes.
const MAX_REMEMBERED: usize = 8192;
/// How often files are let go of, and how long one is kept for the next process that runs it.
const FILE_RETENTION: Duration = Duration::from_secs(5);

pub struct Options {
    pub probes: probes::Options,
    /// Use `/proc` alone, even where BPF would work.
    pub without_bpf: bool,
    /// Leave BPF until `load_probes`, since loading takes longer than a small look.
    pub defers_bpf: bool,
    pub symbols: symbols::Options,
    pub profiles: Profiles,
}

pub struct LiveHost {
    tools: Tools,
    targets: BTreeMap<u32, Target>,
    event_reader: EventReader,
    /// What the uprobes of processes that are no longer remembered came to.
    past_coverage: Coverage,
    plan: Plan,
    ranks: Ranks,
    cpus: CpuMeter,
    follows_forks: bool,
    /// The probes were loaded after a look, and no observation has said so yet.
    starts_over: bool,
    /// The probes that have yet to be loaded.
    deferred: Option<probes::Options>,
    files_released: Duration,
}

impl Host for LiveHost {
    fn observe(&mut self, detail: Detail) -> Result<Observation> {
        let mut events = self.events();
        if self.plan.samples_ranks {
            ranks::choose(&mut self.tools, &mut self.targets, &self.plan, detail);
        }
        let mut seen = self.look(detail)?;
        if self.plan.samples_ranks {
            seen.runs = self.ranks.sample(&mut self.tools, &self.targets, &seen);
        }
        self.tools.last_observed = seen.at;
        self.tools.long_waits.report(&mut events);
        events.counters.append(&mut seen.events.counters);
        events.samples.append(&mut seen.events.samples);
        self.cpus.measure(&self.targets, &mut seen, self.plan.cpu_span);
        Ok(Observation {
            node: environment::node_name(),
            starts_over: std::mem::take(&mut self.starts_over),
            events,
            probes: self.probe_totals(),
            notes: self.tools.take_notes(),
            ..seen
        })
    }

    fn follow(&mut self, plan: Plan) {
        self.ranks.place_probes(&mut self.tools, &self.targets, &plan);
        self.plan = plan;
    }

    fn is_over(&self) -> bool {
        self.watched().next().is_none()
    }
}

impl LiveHost {
    /// At the level of the look, it does without BPF if it must.
    pub fn start(pids: &[u32], options: Options) -> Result<Self> {
        crate::features::check_switch()?;
        let targets = pids.iter().map(|pid| Target::open(*pid)).collect::<Result<Vec<_>>>()?;
        let symbols = Symbols::start(options.symbols)?;
        let tools = Tools::new(symbols, options.profiles);
        let mut host = Self {
            tools,
            targets: BTreeMap::new(),
            event_reader: EventReader::default(),
            past_coverage: Coverage::default(),
            plan: Plan::default(),
            ranks: Ranks::default(),
            cpus: CpuMeter::default(),
            follows_forks: options.probes.follow_forks,
            starts_over: false,
            deferred: (!options.without_bpf).then_some(options.probes),
            files_released: clock::now(),
        };
        if options.without_bpf {
            host.tools.note(Note::NoBpf { cause: "--no-bpf".into() });
        } else if !options.defers_bpf {
            host.load_probes()?;
        }
        for target in targets {
            host.adopt(target)?;
        }
        uprobes::maintain(&mut host.tools, &mut host.targets)?;
        uprobes::await_attached(&host.targets);
        Ok(host)
    }

    /// Returns whether there were any left to load.
    pub fn load_probes(&mut self) -> Result<bool> {
        let Some(options) = self.deferred.take() else { return Ok(false) };
        self.starts_over = true;
        match Kernel::load(options) {
            Ok(kernel) => {
                for (pid, target) in &mut self.targets {
                    kernel.watch(*pid, !target.process.followed)?;
                    // What `/proc` gave is coarser than what the kernel side gives.
                    (target.started, target.last_look) = (None, None);
                    target.threads.clear();
                }
                kernel.fallbacks.iter().for_each(|it| self.tools.note(it.note.clone()));
                if let Some(cause) = kernel.no_failed_tries.clone() {
                    self.tools.note(Note::CannotSeeLockRetries { cause });
                }
                self.tools.kernel = Some(kernel);
            }
            Err(error) if options.level > Level::Look => return Err(error),
            Err(error) => {
                self.tools.note(Note::NoBpf { cause: error::cause(&error) });
            }
        }
        Ok(true)
    }

    /// Whether the latest look has every thread's whole stack, with no frame guessed at.
    pub fn has_exact_stacks(&self) -> bool {
        self.targets.values().flat_map(|target| target.threads.values()).all(|state| {
            let unwound = state.sample.as_ref().map(|sample| &sample.unwound);
            unwound.is_some_and(|it| !it.stack.truncated && !it.scanned)
        })
    }

    /// Watches one more process, if it can still be read.
    pub fn add(&mut self, pid: u32) {
        if let Err(error) = Target::open(pid).and_then(|target| self.adopt(target))
            && table::is_alive(pid)
            && !table::is_exiting(pid)
        {
            self.tools.note(Note::CannotWatch { cause: format!("{error:#}") });
        }
    }

    /// Stops watching a living process.
    pub fn remove(&mut self, pid: u32) {
        if let Some(kernel) = &self.tools.kernel {
            kernel.unwatch(pid);
        }
        if let Some(target) = self.targets.remove(&pid) {
            self.past_coverage = self.past_coverage + target.probing.coverage();
        }
    }

    fn look(&mut self, detail: Detail) -> Result<Observation> {
        let mut hops = 0..MAX_HOPS;
        loop {
            let (seen, needed) =
                steps::take(&mut self.tools, &mut self.targets, detail, self.plan.resolve_after)?;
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
                    self.tools.note(Note::HolderChainTooLong { limit: MAX_HOPS });
                }
                self.follow_successors();
                self.retire(&needed);
                uprobes::maintain(&mut self.tools, &mut self.targets)?;
                return Ok(seen);
            }
        }
    }

    /// What the probes have gathered since the last call.
    fn events(&mut self) -> Events {
        let Some(kernel) = &mut self.tools.kernel else {
            if self.follows_forks {
                let roots: Vec<u32> = self.watched().map(|process| process.pid).collect();
                self.follow_forks(table::descendants(&roots));
                self.note_lineages();
            }
            return Events::default();
        };
        let (events, probed) = (kernel.drain(), kernel.probed_processes());
        if probed.len() >= MAX_WATCHED as usize {
            self.tools.note(Note::TooManyProcesses { limit: MAX_WATCHED });
        }
        // The map, not the events, says who is watched, so a lost event loses no process.
        self.follow_forks(probed);
        for event in &events {
            // One that has already exited lives on as a copy of its parent, for its samples.
            if let Event::Fork { parent, child } = event
                && !self.targets.contains_key(child)
                && self.targets.len() < MAX_REMEMBERED
                && let Some(exited_child) =
                    self.targets.get(parent).map(|parent| parent.exited_child(*child))
            {
                self.targets.insert(*child, exited_child);
            }
        }
        self.event_reader.read(&mut self.tools, &mut self.targets, &events)
    }

    /// The living processes that were named, or forked from those.
    pub fn watched(&self) -> impl Iterator<Item = &Process> {
        let live = self.targets.values().filter(|target| target.gone.is_none());
        live.map(|target| &target.process).filter(|process| !process.followed)
    }

    fn probe_totals(&self) -> ProbeTotals {
        let lost = |loss| self.tools.kernel.as_ref().map_or(0, |kernel| kernel.lost(loss));
        ProbeTotals {
            uprobes: self
                .targets
                .values()
                .fold(self.past_coverage, |sum, it| sum + it.probing.coverage()),
            waits: self.tools.kernel.as_ref().map(Kernel::wait_coverage).unwrap_or_default(),
            lost_events: lost(Loss::Event),
            lost_waits: lost(Loss::Wait) + self.event_reader.unnamed_waits,
            lost_holds: lost(Loss::Hold),
        }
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
            Some(at) => now - at > RETENTION,
            None => target.process.followed && !needed.contains(pid),
        };
        for (pid, target) in self.targets.extract_if(.., is_over) {
            self.past_coverage = self.past_coverage + target.probing.coverage();
            if let Some(kernel) = self.tools.kernel.as_ref().filter(|_| target.gone.is_none()) {
                kernel.unwatch(pid);
            }
        }
        if now - self.files_released > FILE_RETENTION {
            self.files_released = now;
            self.tools.symbols.release(self.targets.values().map(|it| &*it.space), FILE_RETENTION);
        }
    }
}
