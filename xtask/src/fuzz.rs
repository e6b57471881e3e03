//! Runs the parsers under libFuzzer, or the blind `fuzz_*` tests for longer.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use lockmon_tests::Component;
use xshell::{Shell, cmd};

use crate::{build, components, packages};

const COVERAGE: &str = "-Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=3 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(default_value = "10s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Only those whose name starts like this
    #[arg(long, default_value = "")]
    parser: String,
    /// Run the tests named `fuzz_*` instead, which damage the smaller parsers' input without guidance
    #[arg(long)]
    blind: bool,
    /// Repeat an earlier blind run
    #[arg(long, requires = "blind")]
    seed: Option<u64>,
}

pub fn run(sh: &Shell, arguments: &Arguments) -> Result<()> {
    ensure!(arguments.duration.as_secs() > 0, "give a duration of at least 1s");
    packages::install_missing(sh, &["g++", "gdb", "python3"])?;
    build::install_tools(sh)?;
    if arguments.blind { blind(sh, arguments) } else { guided(sh, arguments) }
}

fn guided(sh: &Shell, Arguments { duration, parser, .. }: &Arguments) -> Result<()> {
    // With a target named, the flags do not reach build scripts.
    let host = cmd!(sh, "rustc --print host-tuple").read()?;
    cmd!(sh, "cargo build -p lockmon-fuzz --features link --profile fuzz --target {host}")
        .env("RUSTFLAGS", COVERAGE)
        .run()?;
    let fuzzer = build::target_folder(sh).join(host).join("fuzz/lockmon-fuzz");
    let all = cmd!(sh, "{fuzzer}").env_remove("FUZZ_TARGET").read()?;
    let names = Vec::from_iter(all.lines().filter(|name| name.starts_with(parser)));
    let all = all.replace('\n', ", ");
    ensure!(!names.is_empty(), "there is no parser `{parser}`; name one of {all}, or add --blind");
    names.into_iter().try_for_each(|name| one(sh, &fuzzer, name, *duration))
}

/// Goes on from the corpus that earlier runs have left.
fn one(sh: &Shell, fuzzer: &Path, name: &str, duration: Duration) -> Result<()> {
    let folder = build::target_folder(sh).join("fuzzing").join(name);
    let (corpus, seeds) =
        (sh.create_dir(folder.join("corpus"))?, sh.create_dir(folder.join("seeds"))?);
    let seconds = duration.as_secs().to_string();
    let mut command = cmd!(sh, "{fuzzer} -max_total_time={seconds} -artifact_prefix={folder}/")
        .args(["-print_final_stats=1", "-entropic_scale_per_exec_time=1"])
        .args([&corpus, &seeds])
        .env("FUZZ_TARGET", name)
        .env("FUZZ_SEEDS", &seeds);
    if name == "python" {
        command = command.env("FUZZ_PYTHONS", std::env::join_paths(pythons(sh)?)?);
    }
    command.run().with_context(|| {
        format!(
            "fuzzing `{name}` failed. If it has written a FILE to {folder}:\n  \
             repeat it:      FUZZ_TARGET={name} {fuzzer} FILE\n  \
             shrink it:      add -minimize_crash=1 -max_total_time=60 -exact_artifact_path=SMALL\n  \
             make it a test: gzip -9n <SMALL >monitor/tests/finds/{name}-what-went-wrong.gz\n\
             `cargo test --lib no_find_comes_back` then fails until the fault is fixed",
            folder = folder.display(),
            fuzzer = fuzzer.display()
        )
    })
}

/// Each release lays out its objects in its own way. Debian's is 3.11.
fn pythons(sh: &Shell) -> Result<Vec<PathBuf>> {
    let others = [9, 10, 12, 13, 14].map(Component::Python);
    components::install_missing(sh, &others)?;
    let others = others.map(|it| it.folder().join("bin/python3"));
    Ok([&others[..], &["/usr/bin/python3".into()]].concat())
}

fn blind(sh: &Shell, Arguments { duration, parser, seed, .. }: &Arguments) -> Result<()> {
    let seed = seed.unwrap_or(SystemTime::UNIX_EPOCH.elapsed()?.as_secs());
    let filter = format!("fuzz_{parser}");
    cmd!(sh, "cargo test --profile fuzz -pmonitor --lib {filter}")
        .args(["--", "--nocapture", "--test-threads=1"])
        .env("FUZZ_SECONDS", duration.as_secs().to_string())
        .env("FUZZ_SEED", seed.to_string())
        .run()
        .with_context(|| format!("fuzzing failed; repeat it with --blind --seed {seed}"))
}
