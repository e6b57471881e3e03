//! What watching costs, as ratios to the same work unwatched.
//!
//! Each round measures the bare work and then each watcher, so that drift in the machine's speed
//! falls on both sides of a ratio.

mod controller;
mod daemon;
mod inspect;
mod loops;
mod mpi;
mod sent_on;
mod spread;
mod top;
mod usage;
mod watcher;

use anyhow::{Result, ensure};

use lockmon_tests::Component;
use xshell::{Shell, cmd};

use crate::{build, components, packages, root};

const DEBIAN_PACKAGES: &[&str] = &[
    "bpftrace",
    "chromium-driver",
    "curl",
    "elfutils",
    "gdb",
    "iproute2",
    "libmpich-dev",
    "mpich",
    "munge",
    "slurm-client",
    "slurmctld",
    "slurmd",
    "time",
];

type Benchmark = fn(&Shell) -> Result<()>;

/// Those that are set up as the end-to-end tests are.
const ON_LABS: [(&str, Benchmark); 10] = [
    ("slurm-throughput", controller::throughput),
    ("inspect-stall", inspect::stall),
    ("inspect-threads", inspect::threads),
    ("inspect-descriptors", inspect::descriptors),
    ("inspect-python", inspect::python),
    ("core-large", sent_on::core),
    ("html-large", sent_on::page),
    ("daemon-latency", daemon::latency),
    ("daemon-idle", daemon::idle),
    ("daemon-scale", daemon::scale),
];

pub fn run(sh: &Shell, filter: Option<String>) -> Result<()> {
    let filter = filter.unwrap_or_default();
    let on_labs = ON_LABS.iter().map(|(name, _)| *name);
    let names: Vec<_> = loops::names().chain(on_labs).chain(top::NAMES).chain(mpi::NAMES).collect();
    let known = names.iter().any(|name| name.contains(&filter));
    ensure!(known, "no benchmark matches `{filter}`; choose from {}", names.join(", "));

    packages::install_missing(sh, DEBIAN_PACKAGES)?;
    if "inspect-python".contains(&filter) {
        components::install_missing(sh, &[Component::PySpy])?;
    }
    build::run(sh)?;
    build::compile_c(sh, "xtask/programs/workload.c", "workload")?;
    build::compile_c(sh, "xtask/programs/crowd.c", "crowd")?;
    mpi::prepare(sh)?;
    top::prepare(sh)?;
    // The workload loads its own copy of libc, so no uprobe can touch another process.
    let libc = cmd!(sh, "cc -print-file-name=libc.so.6").read()?;
    let folder = sh.create_dir(build::artifact(sh, "workload-libc"))?;
    sh.copy_file(libc, folder)?;

    let target = sh.var("CARGO_TARGET_DIR").map(|folder| format!("CARGO_TARGET_DIR={folder}"));
    let xtask = root::command(sh, "env").args(target).arg(std::env::current_exe()?);
    Ok(xtask.args(["measure", &filter]).quiet().run()?)
}

pub fn measure(sh: &Shell, filter: &str) -> Result<()> {
    println!("Median (least to most) over the rounds, on {}.", cmd!(sh, "uname -srm").read()?);
    loops::measure(sh, filter)?;
    for (name, benchmark) in ON_LABS.iter().filter(|(name, _)| name.contains(filter)) {
        print!("\n{name}: ");
        benchmark(sh)?;
    }
    top::measure(sh, filter)?;
    mpi::measure(sh, filter)
}
