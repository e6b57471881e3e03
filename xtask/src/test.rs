//! Running the tests that Debian 12's packages are enough for.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use crate::{build, packages, root};

const DEBIAN_PACKAGES: &[&str] = &[
    "binutils",
    "bpftool",
    "chromium-driver",
    "curl",
    "debuginfod",
    "default-jdk-headless",
    "dwz",
    "fonts-dejavu-core",
    "g++",
    "gdb",
    "gfortran",
    "golang-github-google-pprof-dev",
    "iproute2",
    "less",
    "libc6-dbg",
    "libmpich-dev",
    "libopenmpi-dev",
    "libpython3.11",
    "lz4",
    "make",
    "mpich",
    "munge",
    "musl-tools",
    "node-typescript",
    "nodejs",
    "openmpi-bin",
    "openssh-client",
    "openssh-server",
    "openssl",
    "pdsh",
    "postgresql-15",
    "prometheus",
    "prometheus-alertmanager",
    "protobuf-compiler",
    "python3",
    "redis-server",
    "slurm-client",
    "slurmctld",
    "slurmd",
    "strace",
    "sysbench",
    "tmux",
    "xz-utils",
    "zstd",
];

/// The build and the test run select the same crates, so that features resolve alike and
/// nothing compiles twice.
pub const SELECTION: &[&str] =
    &["-pmonitor", "-pmonitor-core", "-pmonitor-ebpf", "-plockmon-tests", "-pxtask"];

const SUDO_RUNNER: &str = concat!(
    r#"target.'cfg(unix)'.runner = ["sudo", "--preserve-env="#,
    r#"MONITOR,DYNAMIC_MONITOR,GLIBC,MPI,PYTHON_RELEASE,LOOKS,ROUNDS,SEED,CYCLES,LOAD_SECONDS,SAVE_CAPTURES,SCREENSHOTS,RUST_BACKTRACE,RUST_TEST_NOCAPTURE"]"#
);

/// Every target but the end-to-end tests.
const QUICK_TESTS: &[&str] = &["--lib", "--bins", "--test", "[!e]*"];
/// They all start at once, and the harness gives them their turns.
const END_TO_END: &[&str] = &["--test", "e2e", "--", "--test-threads=1000", "--format=terse"];
/// `matrix` and `systemd` run these.
const ELSEWHERE: [&str; 2] = ["--skip=matrix::", "--skip=guest::"];

#[derive(clap::Args)]
pub struct Build {
    /// Test the unoptimised build, which compiles sooner, instead of the static one that ships
    #[arg(long)]
    unoptimised: bool,
}

/// The tests and the monitor, built.
pub struct Suite<'a> {
    sh: &'a Shell,
    monitor: PathBuf,
}

pub fn run(sh: &Shell, build: &Build, filter: Option<String>) -> Result<()> {
    let suite = Suite::build(sh, build)?;
    let quick = suite.cargo_test().args(&filter).args(QUICK_TESTS).run();
    Ok(quick.and(suite.end_to_end().args(&filter).args(ELSEWHERE).run())?)
}

pub fn install_packages(sh: &Shell) -> Result<()> {
    packages::install_missing(sh, DEBIAN_PACKAGES)
}

pub fn compile(sh: &Shell) -> Result<()> {
    build::install_tools(sh)?;
    Ok(cmd!(sh, "cargo build {SELECTION...} --bins --tests").run()?)
}

impl<'a> Suite<'a> {
    pub fn build(sh: &'a Shell, build: &Build) -> Result<Self> {
        install_packages(sh)?;
        compile(sh)?;
        let monitor = match sh.var_os("MONITOR") {
            Some(given) => given.into(),
            None if build.unoptimised => unoptimised(sh),
            None => build::static_binary(sh)?,
        };
        Ok(Self { sh, monitor })
    }

    /// Further arguments go to the test harness.
    pub fn end_to_end(&self) -> Cmd<'a> {
        self.cargo_test().args(END_TO_END)
    }

    fn cargo_test(&self) -> Cmd<'a> {
        let runner: &[&str] = if root::is_root() { &[] } else { &["--config", SUDO_RUNNER] };
        cmd!(self.sh, "cargo test {SELECTION...} {runner...} --no-fail-fast")
            .env("MONITOR", &self.monitor)
            .env("DYNAMIC_MONITOR", unoptimised(self.sh))
    }
}

fn unoptimised(sh: &Shell) -> PathBuf {
    build::target_folder(sh).join("debug/monitor")
}
