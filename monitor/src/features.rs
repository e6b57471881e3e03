//! The kernel features that not every kernel has, and the switch that does without them.

use anyhow::{Result, anyhow, ensure};
use clap::ValueEnum;
use itertools::Itertools;
use std::sync::LazyLock;

/// Names features, with commas between, to treat as missing.
pub const SWITCH: &str = "LOCKMON_WITHOUT";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Feature {
    Btf,
    RingBuffer,
    MemoryAccounting,
    TaskIterator,
    RegisterHelper,
    BtfTracepoints,
    Tracefs,
    Uprobes,
    AttachCookies,
    UprobeLinks,
    PerfSampling,
    ProcSched,
}

static SWITCHED_OFF: LazyLock<Result<Vec<Feature>, String>> =
    LazyLock::new(|| parse(&std::env::var_os(SWITCH).unwrap_or_default().to_string_lossy()));

impl Feature {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    /// Fails as a kernel without the feature would, if it has been switched off.
    pub fn allowed(self) -> Result<()> {
        let is_off = SWITCHED_OFF.as_ref().is_ok_and(|off| off.contains(&self));
        ensure!(!is_off, "{SWITCH} names {}", self.name());
        Ok(())
    }
}

pub fn check_switch() -> Result<()> {
    SWITCHED_OFF.as_ref().map(drop).map_err(|unknown| {
        let names = Feature::value_variants().iter().map(|feature| feature.name()).join(", ");
        anyhow!("{SWITCH} names `{unknown}`, which is no feature; choose from {names}")
    })
}

/// The error is the name that is unknown.
fn parse(list: &str) -> Result<Vec<Feature>, String> {
    let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
    names.map(|name| Feature::from_str(name, true).map_err(|_| name.to_owned())).collect()
}
