//! Finds out which job and rank a process is.

use crate::process::address_space::AddressSpace;
use crate::process::environment;
use crate::symbols::Symbols;
use monitor_core::mpi::identity::{self, Clues};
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
    let has_mpi =
        identity::claims_a_rank(&clues.environment) && symbols.lookup(space, "PMPI_Init").is_some();
    Some((launch, identity::identify(&Clues { has_mpi, ..clues })))
}
