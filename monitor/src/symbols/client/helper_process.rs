//! Starts the helper, and ends it when dropped.

use crate::process::deadline::Deadline;
use crate::symbols::Options;
use crate::symbols::protocol::Greeting;
use crate::wire::{self, Wire};
use anyhow::Context;
use std::net::Shutdown;

use std::path::Path;
use std::process::Child;
use std::thread;
use std::time::Duration;

const START_DEADLINE: Duration = Duration::from_secs(10);

pub struct HelperProcess {
    pub wire: Wire,
    pub(super) child: Option<Child>,
}

impl HelperProcess {
    pub fn start(options: &Options) -> anyhow::Result<Self> {
        let program = options.helper.as_deref().unwrap_or(Path::new("/proc/self/exe"));
        Self::spawn(program)
            .with_context(|| format!("cannot start the symbol helper {}", program.display()))
    }

    fn spawn(program: &Path) -> anyhow::Result<Self> {
        let (wire, mut command) = wire::peer(program, "symbol-helper")?;
        command.args(crate::heap::prefers_speed().then_some("--brief"));
        let helper = Self { wire, child: Some(command.spawn()?) };
        // It holds the helper's end of the socket, which must close if the helper dies.
        drop(command);
        let greeting: Greeting = helper.wire.receive(None, Some(&Deadline::new(START_DEADLINE)))?;
        greeting.map_err(anyhow::Error::msg)?;
        Ok(helper)
    }
}

impl Drop for HelperProcess {
    fn drop(&mut self) {
        let _ = self.wire.0.shutdown(Shutdown::Both);
        if let Some(child) = self.child.take() {
            kill(child);
        }
    }
}

/// Does not wait: a process that is reading from a dead file server may take for ever to die.
pub fn kill(mut child: Child) {
    let _ = child.kill();
    let _ = thread::Builder::new().name("reaper".into()).spawn(move || child.wait());
}
