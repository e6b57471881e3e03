//! The flags that say how to look.

use crate::collect::tools::Tools;
use crate::daemon::config::{Overrides, Settings};
use crate::host::live::{self, LiveHost};
use crate::probes::{self, Level, WaitSource};
use crate::session::Session;
use crate::symbols::Symbols;
use crate::workloads::Profiles;
use crate::{symbols, units};
use anyhow::Result;
use clap::Args;
use monitor_core::engine::EngineSettings;
use monitor_core::report::finding::Kind;
use monitor_core::thresholds::Thresholds;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

const LONG_HOLD: Duration = Duration::from_secs(5);
const STALL: Duration = Duration::from_secs(10);

#[derive(Args, Clone, Default, PartialEq)]
pub struct Analysis {
    /// How long a waiter may be blocked before that is a finding [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    long_hold: Option<Duration>,
    /// How long an MPI job may show no progress [default: 10s; 5m in the daemon]
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    stall: Option<Duration>,
    #[arg(skip)]
    ignores_ranks: bool,
    #[arg(skip)]
    pub defers_bpf: bool,
    /// Look for separate debug files here, instead of in /usr/lib/debug
    #[arg(long, value_name = "FOLDER")]
    debug_dir: Vec<PathBuf>,
    /// Fetch missing debug files from the servers in DEBUGINFOD_URLS
    #[arg(long)]
    debuginfod: bool,
    /// A workload profile to try before the shipped ones
    #[arg(long, value_name = "FILE")]
    profile: Vec<PathBuf>,
    /// Use only /proc and memory reads; implies --probes look
    #[arg(long)]
    pub no_bpf: bool,
}

#[derive(Args)]
pub struct Probing {
    /// How far to go for evidence [default: locks; waits in the daemon]
    #[arg(long, value_name = "LEVEL", conflicts_with = "no_bpf")]
    probes: Option<Level>,
    /// Short for --probes deep
    #[arg(long, conflicts_with_all = ["probes", "no_bpf"])]
    deep: bool,
    /// Where the wait probes attach
    #[arg(long, default_value = "sched", value_name = "SOURCE")]
    pub wait_source: WaitSource,
    /// What uprobes may cost each process, in percent of one core [default: 10; 1 in the daemon]
    #[arg(long, value_name = "PERCENT|off", value_parser = budget)]
    budget: Option<Budget>,
    /// What timing waits may cost any workload, in percent; past that they are sampled and the
    /// figures are estimates [default: off; 0.2 in the daemon]
    #[arg(long, value_name = "PERCENT|off", value_parser = budget)]
    wait_budget: Option<Budget>,
    /// Leave out lock orders in which a lock or function matches this pattern (* and ?)
    #[arg(long, value_name = "PATTERN")]
    suppress: Vec<String>,
}

#[derive(Clone, Copy)]
struct Budget(Option<f64>);

impl Analysis {
    pub fn watch(
        self,
        pids: &[u32],
        mut probes: probes::Options,
        suppressed: &[String],
    ) -> Result<Session> {
        if self.no_bpf {
            probes.level = Level::Look;
        }
        super::raise_descriptor_limit();
        let thresholds = Thresholds { long_hold: self.long_hold(), stall: self.stall() };
        let symbols = self.symbol_options();
        let profiles = Profiles::load(&self.profile)?;
        let options = live::Options {
            probes,
            without_bpf: self.no_bpf,
            defers_bpf: self.defers_bpf,
            symbols,
            profiles,
        };
        let settings = EngineSettings {
            thresholds,
            suppress: suppressed.into(),
            samples_ranks: !self.ignores_ranks,
        };
        Ok(Session::new(LiveHost::start(pids, options)?, settings))
    }

    /// For reading cores. A `sysroot` may hold its machine's debug files.
    pub fn tools(&self, sysroot: Option<&Path>) -> Result<Tools> {
        super::raise_descriptor_limit();
        let mut options = self.symbol_options();
        if let Some(root) = sysroot.filter(|_| self.debug_dir.is_empty()) {
            options.debug_dirs = vec![root.join("usr/lib/debug"), "/usr/lib/debug".into()];
        }
        Ok(Tools::new(Symbols::start(options)?, Profiles::load(&self.profile)?))
    }

    fn symbol_options(&self) -> symbols::Options {
        symbols::Options {
            debug_dirs: self.debug_dir.clone(),
            debuginfod: self.debuginfod,
            helper: None,
        }
    }

    pub fn long_hold(&self) -> Duration {
        self.long_hold.unwrap_or(LONG_HOLD)
    }

    pub fn stall(&self) -> Duration {
        self.stall.unwrap_or(STALL)
    }

    /// The same flags, for a command line that runs in another folder.
    pub fn arguments(&self) -> Result<Vec<OsString>> {
        let spans = [("--long-hold", self.long_hold()), ("--stall", self.stall())];
        let spans = spans.map(|(flag, span)| format!("{flag}={}ns", span.as_nanos()).into());
        let switches = [("--debuginfod", self.debuginfod), ("--no-bpf", self.no_bpf)];
        let switches = switches.into_iter().filter(|(_, on)| *on).map(|(flag, _)| flag.into());
        let folders = self.debug_dir.iter().map(|path| ("--debug-dir", path));
        let paths = folders.chain(self.profile.iter().map(|path| ("--profile", path)));
        let mut words: Vec<OsString> = spans.into_iter().chain(switches).collect();
        for (flag, path) in paths {
            words.extend([flag.into(), std::path::absolute(path)?.into()]);
        }
        Ok(words)
    }

    pub fn is_tuned(&self) -> bool {
        *self != Self::default()
    }

    /// With the thresholds of one of the daemon's targets.
    pub fn with(&self, settings: &Settings) -> Self {
        Self {
            long_hold: Some(settings.long_hold),
            stall: Some(settings.stall),
            ignores_ranks: settings.mute.contains(&Kind::MpiHang),
            ..self.clone()
        }
    }

    pub fn check_profiles(&self) -> Result<()> {
        Profiles::load(&self.profile).map(drop)
    }
}

impl Probing {
    /// The same flags at another level.
    pub fn at(&self, level: Level) -> Self {
        Self { probes: Some(level), deep: false, suppress: self.suppress.clone(), ..*self }
    }

    pub fn watch(
        self,
        pids: &[u32],
        analysis: Analysis,
        defaults: probes::Options,
    ) -> Result<Session> {
        let probes = probes::Options {
            level: if self.deep { Level::Deep } else { self.probes.unwrap_or(defaults.level) },
            wait_source: self.wait_source,
            budget: self.budget.map_or(defaults.budget, |budget| budget.0),
            wait_budget: self.wait_budget.map_or(defaults.wait_budget, |budget| budget.0),
            ..defaults
        };
        analysis.watch(pids, probes, &self.suppress)
    }

    pub fn is_tuned(&self, analysis: &Analysis) -> bool {
        analysis.is_tuned()
            || self.wait_source != WaitSource::Sched
            || self.overrides(analysis) != Overrides::default()
    }

    /// What these flags say of the daemon's settings.
    pub fn overrides(&self, analysis: &Analysis) -> Overrides {
        let implied = self.deep.then_some(Level::Deep).or(analysis.no_bpf.then_some(Level::Look));
        Overrides {
            probes: implied.or(self.probes),
            long_hold: analysis.long_hold,
            stall: analysis.stall,
            budget: self.budget.map(|budget| budget.0),
            wait_budget: self.wait_budget.map(|budget| budget.0),
            suppress: self.suppress.clone(),
            ..Overrides::default()
        }
    }
}

fn budget(text: &str) -> Result<Budget> {
    units::share_of_core(text).map(Budget)
}
