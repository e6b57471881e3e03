//! The loop that every command shares: observe, step the engine, and hand its plan back.

use crate::collect::detail::Detail;
use crate::host::Host;
use crate::host::capture::{Replay, Writer};
use crate::host::live::LiveHost;
use crate::render::locks;
use anyhow::Result;
use monitor_core::engine::{Engine, EngineSettings};
use monitor_core::ledger::Change;
use monitor_core::report::Report;
use std::path::Path;

pub struct Session<H = LiveHost> {
    pub host: H,
    pub engine: Engine,
    /// Gets every observation.
    pub capture: Option<Writer>,
}

impl<H: Host> Session<H> {
    pub fn new(mut host: H, settings: EngineSettings) -> Self {
        let engine = Engine::new(settings, locks::name);
        host.follow(engine.plan());
        Self { host, engine, capture: None }
    }

    pub fn step(&mut self, detail: Detail) -> Result<Vec<Change>> {
        let seen = self.host.observe(detail)?;
        self.capture.iter_mut().for_each(|capture| capture.add(&seen));
        let changes = self.engine.step(seen);
        self.host.follow(self.engine.plan());
        Ok(changes)
    }

    /// Every watched process has exited, or the capture has ended.
    pub fn is_over(&self) -> bool {
        self.host.is_over()
    }
}

impl Session<Replay> {
    pub fn replay(path: &Path) -> Result<Self> {
        let replay = Replay::open(path)?;
        let settings = replay.header.settings.clone();
        Ok(Self::new(replay, settings))
    }

    /// The report that the command which made the capture gave.
    pub fn finish(&mut self) -> Result<Report> {
        while !self.is_over() {
            self.step(Detail::AllThreads)?;
        }
        Ok(self.host.header.command.report(&self.engine))
    }
}
