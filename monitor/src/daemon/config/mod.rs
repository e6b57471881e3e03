//! What to watch and how, with every name resolved.

mod file;
#[cfg(test)]
mod tests;
pub mod values;

use crate::probes::Level;
use crate::process::accounts;
use crate::process::identity::{FIRST_ORDINARY_UID, Identity, SCHEDULERS};
use anyhow::{Context, Result, ensure};
use file::{File, Section};
use monitor_core::job_record::Channel;
use monitor_core::report::finding::Kind;
use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;
use wildmatch::WildMatch;

const MAX_FILE_BYTES: u64 = 1 << 20;
/// Their IDs are often in the ordinary range: Debian gives `slurm` 64030.
const SCHEDULER_ACCOUNTS: [&str; 2] = ["slurm", "munge"];

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// Watch the scheduler daemons that no rule mentions.
    pub schedulers: bool,
    pub system_users: BTreeSet<u32>,
    pub defaults: Settings,
    /// The first that matches a process decides.
    pub rules: Vec<Rule>,
    pub incident_bytes: u64,
    pub alertmanager: Alertmanager,
    pub jobs: Jobs,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub probes: Level,
    pub long_hold: Duration,
    pub stall: Duration,
    /// The share of one core that uprobes may cost each process.
    pub budget: Option<f64>,
    /// The share of any workload's time that timing waits may take.
    pub wait_budget: Option<f64>,
    pub follow_forks: bool,
    /// Lock orders to leave out, by the name of a lock or function.
    pub suppress: Vec<String>,
    /// Kinds of finding that are neither logged, counted, saved nor sent.
    pub mute: Vec<Kind>,
}

/// The settings given by one source, such as the command line.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overrides {
    pub probes: Option<Level>,
    pub long_hold: Option<Duration>,
    pub stall: Option<Duration>,
    pub budget: Option<Option<f64>>,
    pub wait_budget: Option<Option<f64>>,
    pub follow_forks: Option<bool>,
    pub suppress: Vec<String>,
    pub mute: Option<Vec<Kind>>,
}

/// Every selector that is given must match. With none, `name` is a scheduler daemon's.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub name: String,
    executable: Option<WildMatch>,
    user: Option<u32>,
    cgroup: Option<WildMatch>,
    unit: Option<WildMatch>,
    pub settings: Settings,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Alertmanager {
    pub urls: Vec<String>,
    /// The PEM text of the authorities to trust, instead of the public ones.
    pub authorities: Option<Vec<u8>>,
    pub page_after: Duration,
    pub resolve_after: Duration,
}

/// Verdicts on whole Slurm jobs.
#[derive(Clone, Debug, PartialEq)]
pub struct Jobs {
    pub gather: bool,
    pub channels: Vec<Channel>,
    /// The site's program and its arguments.
    pub command: Vec<String>,
    /// How long before a job's time limit it is looked at.
    pub last_look: Option<Duration>,
    /// A folder that the site shares between its machines.
    pub verdict_dir: Option<PathBuf>,
}

impl Config {
    /// `flags` override the file's defaults, but not its targets. User names are looked up here,
    /// and nowhere else.
    pub fn load(path: Option<&Path>, flags: &Overrides) -> Result<Self> {
        let Some(path) = path else { return Self::parse("", flags) };
        let config = read_text(path).and_then(|text| Self::parse(&text, flags));
        config.with_context(|| format!("cannot use the configuration {}", path.display()))
    }

    pub fn parse(text: &str, flags: &Overrides) -> Result<Self> {
        let file = File::parse(text)?;
        let defaults = Settings::default().with(&file.defaults.get_ref().overrides()).with(flags);
        let accounts = SCHEDULER_ACCOUNTS.into_iter().filter_map(accounts::uid);
        let configured = file.system_users.iter().map(|user| user.0);
        Ok(Self {
            schedulers: file.schedulers.unwrap_or(true),
            system_users: accounts.chain(configured).collect(),
            rules: file.target.iter().map(|it| Rule::new(it.get_ref(), &defaults)).collect(),
            defaults,
            incident_bytes: file.incidents.max_size.map_or(100 << 20, |size| size.0),
            alertmanager: file.alertmanager.resolve(),
            jobs: file.jobs.resolve(),
        })
    }

    pub fn is_system_user(&self, uid: u32) -> bool {
        uid < FIRST_ORDINARY_UID || self.system_users.contains(&uid)
    }
}

pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| anyhow::anyhow!("{error}; check the path and its permissions"))?;
    ensure!(read as u64 <= MAX_FILE_BYTES, "it is over 1 MiB; is it the right file?");
    String::from_utf8(bytes).ok().context("it is not UTF-8 text; save it as UTF-8")
}

impl Default for Settings {
    /// By default, no uprobe is attached to a scheduler daemon.
    fn default() -> Self {
        Self {
            probes: Level::Waits,
            long_hold: Duration::from_secs(5),
            stall: Duration::from_secs(300),
            budget: Some(0.01),
            wait_budget: Some(0.002),
            follow_forks: true,
            suppress: Vec::new(),
            mute: Vec::new(),
        }
    }
}

impl Settings {
    fn with(&self, other: &Overrides) -> Self {
        Self {
            probes: other.probes.unwrap_or(self.probes),
            long_hold: other.long_hold.unwrap_or(self.long_hold),
            stall: other.stall.unwrap_or(self.stall),
            budget: other.budget.unwrap_or(self.budget),
            wait_budget: other.wait_budget.unwrap_or(self.wait_budget),
            follow_forks: other.follow_forks.unwrap_or(self.follow_forks),
            suppress: [&self.suppress[..], &other.suppress].concat(),
            mute: other.mute.as_ref().unwrap_or(&self.mute).clone(),
        }
    }
}

impl Rule {
    fn new(section: &Section, defaults: &Settings) -> Self {
        Self {
            name: section.name.as_ref().map(|name| name.0.clone()).unwrap_or_default(),
            executable: section.executable.as_ref().map(|path| WildMatch::new(&path.0)),
            user: section.user.as_ref().map(|user| user.0),
            cgroup: section.cgroup.as_ref().map(|path| WildMatch::new(&path.0)),
            unit: section.unit.as_ref().map(|unit| WildMatch::new(&unit.0)),
            settings: defaults.with(&section.overrides()),
        }
    }

    /// `scheduler`: the daemon that the process has been shown to be.
    pub fn matches(&self, process: &Identity, scheduler: Option<&str>) -> bool {
        if SCHEDULERS.contains(&self.name.as_str()) {
            return scheduler == Some(&self.name);
        }
        self.executable.as_ref().is_none_or(|it| it.matches(&process.executable))
            && self.user.is_none_or(|uid| process.uid() == Some(uid))
            && self.cgroup.as_ref().is_none_or(|it| process.cgroups().any(|path| it.matches(path)))
            && self.unit.as_ref().is_none_or(|it| process.units().any(|unit| it.matches(unit)))
    }
}
