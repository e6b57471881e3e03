//! The state of one process's uprobes.

use super::program::Program;
use crate::probes::tracer::{Status, Tracer};
use monitor_core::observation::events::Coverage;
use std::sync::Arc;

#[derive(Default)]
pub struct Probing {
    pub tracer: Option<Tracer>,
    /// The program and the thread that the present plan was made for.
    pub planned: Option<(Arc<Program>, u32)>,
    pub ended: Status,
}

impl Probing {
    pub fn coverage(&self) -> Coverage {
        let Status { cost, gaps, detached, .. } = self.status();
        Coverage { cost, gaps, detached }
    }

    pub fn is_on(&self) -> bool {
        self.tracer.is_some()
    }

    pub fn status(&self) -> Status {
        self.tracer.as_ref().map_or_else(|| self.ended.clone(), Tracer::status)
    }
}
