//! Where observations come from: this machine, a core file, or a capture.

use crate::collect::detail::Detail;
use anyhow::Result;
use monitor_core::observation::Observation;
use monitor_core::plan::Plan;

pub mod capture;
pub mod core_file;
pub mod live;

pub trait Host {
    fn observe(&mut self, detail: Detail) -> Result<Observation>;

    /// Takes the engine's plan for the next observations.
    fn follow(&mut self, plan: Plan);

    /// Nothing is left to observe.
    fn is_over(&self) -> bool;
}
