//! `cargo xtask`: every command that a developer needs, each doing its own set-up.

mod accounts;
mod bench;
mod build;
mod components;
mod cross;
mod demo;
mod fuzz;
mod imports;
mod lint;
mod matrix;
mod package;
mod packages;
mod picture;
mod prepare;
mod root;
mod running;
mod soak;
mod terminal;
mod test;
mod vm;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

/// Builds, tests, demonstrates and benchmarks lockmon, installing whatever is missing.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build target/release/monitor
    Build,
    /// Start a server that deadlocks, and show the diagnosis
    Demo,
    /// Run every test that needs only Debian 12's packages, or those whose name contains FILTER
    Test {
        filter: Option<String>,
        #[command(flatten)]
        build: test::Build,
    },
    /// Run the tests on other releases of glibc, MPI and Slurm, which it installs
    Matrix(matrix::Arguments),
    /// Boot the .deb's unit under systemd in QEMU, and stress that kernel with many monitors
    Systemd(vm::systemd::Arguments),
    /// Install and build what `test`, `matrix --ends`, `vm` and `systemd` need
    #[command(hide = true)]
    Prepare,
    /// Check formatting, imports and dependencies, and run clippy on the user-space and the kernel code
    Lint,
    /// Run the end-to-end lock cases on other kernels, under QEMU
    Vm(vm::Arguments),
    /// Check that the user-space and the kernel code compile for aarch64
    Cross,
    /// Measure what watching costs, in all benchmarks or those whose name contains FILTER
    Bench { filter: Option<String> },
    /// Regenerate docs/top.svg from the real program
    Picture,
    /// The part of `picture` that needs root
    #[command(hide = true)]
    TakePicture,
    /// Write a static binary, a .deb, an .rpm and a tarball to target/dist
    Package {
        /// Then install and upgrade each under a scratch root, and have it diagnose a deadlock
        #[arg(long)]
        check: bool,
    },
    /// The part of `package --check` that needs root
    #[command(hide = true)]
    TryPackages { older: std::path::PathBuf, newer: std::path::PathBuf, server: std::path::PathBuf },
    /// Fuzz each parser for DURATION, guided by coverage
    Fuzz(fuzz::Arguments),
    /// Run the daemon under churn, and fail if its memory or descriptors grow
    Soak {
        #[arg(default_value = "30m", value_parser = humantime::parse_duration)]
        duration: Duration,
    },
    /// The part of `soak` that needs root and a PID namespace
    #[command(hide = true)]
    SoakContained {
        #[arg(value_parser = humantime::parse_duration)]
        duration: Duration,
        monitor: String,
        churn: String,
    },
    /// The part of `bench` that needs root
    #[command(hide = true)]
    Measure { filter: Option<String> },
}

fn main() -> Result<()> {
    // `cargo run` set these, and ring's build script would take that for a reason to run again.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|it| name.to_string_lossy().starts_with(it))
        {
            // SAFETY: there is no other thread yet.
            unsafe { std::env::remove_var(name) };
        }
    }
    let sh = Shell::new()?;
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(""));
    match Task::parse() {
        Task::Build => build::run(&sh),
        Task::Demo => demo::run(&sh),
        Task::Test { filter, build } => test::run(&sh, &build, filter),
        Task::Matrix(arguments) => matrix::run(&sh, &arguments),
        Task::Systemd(arguments) => vm::systemd::run(&sh, &arguments),
        Task::Prepare => prepare::run(&sh),
        Task::Package { check } => package::run(&sh, check),
        Task::TryPackages { older, newer, server } => {
            package::trial::run(&sh, &older, &newer, &server)
        }
        Task::Lint => lint::run(&sh),
        Task::Vm(arguments) => vm::run(&sh, arguments),
        Task::Cross => cross::run(&sh),
        Task::Bench { filter } => bench::run(&sh, filter),
        Task::Picture => picture::run(&sh),
        Task::TakePicture => picture::take(&sh),
        Task::Fuzz(arguments) => fuzz::run(&sh, &arguments),
        Task::Soak { duration } => soak::run(&sh, duration),
        Task::SoakContained { duration, monitor, churn } => {
            soak::contained(&sh, duration, &monitor, &churn)
        }
        Task::Measure { filter } => bench::measure(&sh, &filter.unwrap_or_default()),
    }
}
