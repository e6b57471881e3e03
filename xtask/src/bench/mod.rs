//! What watching costs, as ratios to the same work unwatched.
//!
//! The bare work and the watched are measured in turn, so that drift in the machine's speed falls on
//! both sides of a ratio.

mod controller;
mod daemon;
mod inspect;
mod loops;
mod mpi;
mod pairs;
mod probes;
mod ratio;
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
const ON_LABS: [(&str, Benchmark); 14] = [
    ("wait-estimate", probes::estimate),
    ("uprobe-exit", probes::exit),
    ("slurm-share", controller::share),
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
    ("daemon-login-node", daemon::login_node),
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
    // The figures are those of the binary that ships.
    let monitor = build::static_binary(sh)?;
    sh.create_dir(build::artifact(sh, ""))?;
    sh.remove_path(build::artifact(sh, "monitor"))?;
    sh.copy_file(monitor, build::artifact(sh, "monitor"))?;
    build::compile_c(sh, "xtask/programs/workload.c", "workload")?;
    build::compile_c(sh, "xtask/programs/crowd.c", "crowd")?;
    build::compile_c(sh, "xtask/programs/logins.c", "logins")?;
    mpi::prepare(sh)?;
    top::prepare(sh)?;
    // The workload loads its own copy of libc, so no uprobe can touch another process.
    let libc = cmd!(sh, "cc -print-file-name=libc.so.6").read()?;
    let folder = sh.create_dir(build::artifact(sh, "workload-libc"))?;
    sh.copy_file(libc, folder)?;

    let kept = ["CARGO_TARGET_DIR", "BENCH_SECONDS"]
        .map(|name| sh.var(name).map(|value| format!("{name}={value}")));
    let xtask =
        root::command(sh, "env").args(kept.into_iter().flatten()).arg(std::env::current_exe()?);
    Ok(xtask.args(["measure", &filter]).quiet().run()?)
}

pub fn measure(sh: &Shell, filter: &str) -> Result<()> {
    println!(
        "Median (least to most), and ratio [95% confidence interval], on {}.",
        cmd!(sh, "uname -srm").read()?
    );
    loops::measure(sh, filter)?;
    for (name, benchmark) in ON_LABS.iter().filter(|(name, _)| name.contains(filter)) {
        print!("\n{name}: ");
        benchmark(sh)?;
    }
    top::measure(sh, filter)?;
    mpi::measure(sh, filter)
}
