//! Running the end-to-end tests on the releases that sites run.

use std::time::Instant;

use anyhow::{Result, ensure};
use lockmon_tests::{Component, GLIBCS, Mpi};
use xshell::Shell;

use crate::components;
use crate::test::{Build, Suite};

/// The hang cases and their healthy twins, seen late and live.
const LOCK_TESTS: &str = "abandoned:: across_processes:: activity:: blame:: crash::a_ crash::without \
    deep:: healthy::at_rest healthy::contended healthy::threads lock_order:: primitives:: queues:: \
    waits::descriptors waits::ownerless waits::ending waits::retries";
/// Those that run under each MPI.
const MPI_TESTS: &str = "mpi::library:: mpi::peers::library::";
/// Those that run under each Python.
const PYTHON_TESTS: &str = "python::hangs:: python::stacks:: cores::by_gcore::python";
/// What `--ends` leaves out, to fit in CI. The tests that need the machine to themselves take longest.
const SLOW_TESTS: [&str; 17] = [
    "::daemon",
    "::waits",
    "waits::descriptors",
    "waits::ending",
    "activity::",
    "healthy::contended",
    "healthy::threads",
    "lock_order::",
    "queues::",
    "spin_held",
    "spin_trylock",
    "library::an_outlier",
    "library::each_thread",
    "library::healthy_jobs",
    "library::polling",
    "library::random_peers_in_fortran",
    "library::random_peers_on_two_nodes",
];
/// These need a runtime that was built for this machine's glibc, or for none.
const OTHER_RUNTIMES: &str = "--skip=cpp_ --skip=rust_ --skip=musl_ --skip=user_fault";
/// Cases that need a later release: the first release that has them, and their names.
const NEWER_CASES: [(&str, &str); 2] = [
    // `pthread_mutex_clocklock` and its kin.
    ("2.30", "--skip=clock"),
    // Earlier, `syslog` copies to stderr before it takes its lock.
    ("2.33", "--skip=syslog"),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Only the rows whose name contains this, such as glibc-2.28, intel, python or slurm
    row: Option<String>,
    /// Leave out the releases between the oldest and the newest, and the slowest tests
    #[arg(long)]
    ends: bool,
    #[command(flatten)]
    build: Build,
}

/// One release of one component. Debian 12's own are covered by `cargo xtask test`.
struct Row {
    component: Component,
    /// What it needs besides.
    also: Vec<Component>,
    variable: Option<(&'static str, String)>,
    tests: String,
    is_end: bool,
}

pub fn run(sh: &Shell, arguments: &Arguments) -> Result<()> {
    let is_wanted = |row: &Row| {
        (row.is_end || !arguments.ends)
            && arguments.row.as_ref().is_none_or(|it| row.name().contains(it))
    };
    let chosen: Vec<_> = rows().filter(is_wanted).collect();
    let names = Vec::from_iter(rows().map(|row| row.name())).join(", ");
    ensure!(!chosen.is_empty(), "no row is called that; there are {names}");
    install(sh, &chosen)?;
    let (suite, mut failed) = (Suite::build(sh, &arguments.build)?, Vec::new());
    for row in chosen {
        let began = Instant::now();
        let tests =
            suite.end_to_end().args(row.tests.split_whitespace()).envs(row.variable.clone());
        // This machine's glibc is nearly as new, and `test` has watched its cases from their start.
        let live = (row.component == GLIBCS[GLIBCS.len() - 1].1 && row.variable.is_some())
            .then_some("::live");
        let slow = SLOW_TESTS.into_iter().chain(live).filter(|_| arguments.ends);
        let passed = tests.args(slow.map(|name| format!("--skip={name}"))).quiet().run().is_ok();
        let verdict = if passed { "passed" } else { "FAILED" };
        eprintln!("{} {verdict}, in {} s.", row.name(), began.elapsed().as_secs());
        failed.extend((!passed).then(|| row.name()));
    }
    ensure!(failed.is_empty(), "tests failed on {}", failed.join(", "));
    Ok(())
}

pub fn install_ends(sh: &Shell) -> Result<()> {
    install(sh, &Vec::from_iter(rows().filter(|row| row.is_end)))
}

fn install(sh: &Shell, rows: &[Row]) -> Result<()> {
    let needed = rows.iter().flat_map(|row| [row.component].into_iter().chain(row.also.clone()));
    components::install_missing(sh, &Vec::from_iter(needed))
}

fn rows() -> impl Iterator<Item = Row> {
    let glibcs = GLIBCS.into_iter().enumerate().map(|(index, (version, component))| {
        let too_new = NEWER_CASES.iter().filter(|(first, _)| version < *first).map(|it| it.1);
        let too_new = Vec::from_iter(too_new).join(" ");
        Row {
            component,
            also: Vec::new(),
            variable: Some(("GLIBC", version.into())),
            tests: format!("{LOCK_TESTS} {OTHER_RUNTIMES} {too_new}"),
            is_end: index == 0 || index == GLIBCS.len() - 1,
        }
    });
    let mpis = Mpi::ALL.into_iter().filter_map(|mpi| {
        let (variable, tests) = (Some(("MPI", format!("{mpi:?}"))), MPI_TESTS.into());
        Some(Row { component: mpi.component()?, also: Vec::new(), variable, tests, is_end: true })
    });
    let slurm = Row {
        component: Component::Debian13,
        also: vec![Component::Mpich5],
        variable: None,
        tests: "matrix::slurm_24::".into(),
        is_end: true,
    };
    let pythons = (9..=14).map(|minor| Row {
        component: Component::Python(minor),
        also: vec![Component::PySpy],
        variable: Some(("PYTHON_RELEASE", format!("3.{minor}"))),
        tests: PYTHON_TESTS.into(),
        is_end: minor == 9 || minor == 14,
    });
    let packages = Row {
        component: Component::PythonPackages,
        also: vec![Component::FreeThreadedPython, Component::Python(8)],
        variable: None,
        tests: "python::matrix::".into(),
        is_end: false,
    };
    glibcs.chain(mpis).chain([slurm]).chain(pythons).chain([packages])
}

impl Row {
    fn name(&self) -> String {
        match (&self.variable, self.component) {
            (Some(("GLIBC", version)), _) => format!("glibc-{version}"),
            (_, Component::Debian13) => "slurm-24.11".into(),
            _ => self.component.folder().file_name().unwrap_or_default().display().to_string(),
        }
    }
}
