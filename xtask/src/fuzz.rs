//! Runs the `fuzz_*` tests for longer, from a new seed, and with overflow checks.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{build, packages};

const CHECKS: [&str; 6] = [
    "--config",
    "profile.release.package.monitor-core.overflow-checks=true",
    "--config",
    "profile.release.package.monitor.overflow-checks=true",
    "--config",
    "profile.release.package.monitor.debug-assertions=true",
];

pub fn run(sh: &Shell, each: Duration, parser: &str, seed: Option<u64>) -> Result<()> {
    packages::install_missing(sh, &["g++"])?;
    build::install_tools(sh)?;
    let seed = seed.unwrap_or(SystemTime::UNIX_EPOCH.elapsed()?.as_secs());
    let filter = format!("fuzz_{parser}");
    cmd!(sh, "cargo test --release -pmonitor --lib {CHECKS...} {filter}")
        .args(["--", "--nocapture", "--test-threads=1"])
        .env("FUZZ_SECONDS", each.as_secs().to_string())
        .env("FUZZ_SEED", seed.to_string())
        .run()
        .with_context(|| format!("fuzzing failed; repeat it with --seed {seed}"))
}
