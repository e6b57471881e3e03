//! Finds out which job and rank a process is.

use crate::process::address_space::AddressSpace;
use crate::process::environment;
use crate::symbols::Symbols;
use monitor_core::mpi::identity::{self, Clues};
use monitor_core::mpi::torch;
use monitor_core::observation::job::Membership;

/// How a process was started, beyond what a report shows.
#[derive(Clone, Default)]
pub struct Launch {
    pub launcher: Option<u32>,
    pub preloaded: Vec<String>,
    /// Its name when this was read. An exec changes that.
    pub name: String,
}

/// None if the process has gone.
pub fn read(
    symbols: &mut Symbols,
    space: &AddressSpace,
    name: &str,
) -> Option<(Launch, Option<Membership>)> {
    let (clues, launcher) = environment::job_clues(space.memory.pid, space.memory.tid)?;
    let launch = Launch {
        launcher,
        preloaded: environment::preloaded(&clues.environment),
        name: name.into(),
    };
    Some((launch, identify(symbols, space, clues)))
}

/// Adds to `clues` whether the process has a library to communicate with.
pub fn identify(symbols: &mut Symbols, space: &AddressSpace, clues: Clues) -> Option<Membership> {
    let has_torch = || space.mappings.iter().any(|it| torch::is_library_file(it.file_name()));
    let has_mpi = identity::is_under_torchrun(&clues.environment) && has_torch()
        || identity::claims_a_rank(&clues.environment)
            && symbols.lookup(space, "PMPI_Init").is_some();
    identity::identify(&Clues { has_mpi, ..clues })
}
