//! Whether `inspect` and `top` use a running daemon.

use super::say;
use crate::daemon::socket::protocol::Processes;
use crate::daemon::socket::{DEFAULT_PATH, client};
use crate::render::types::Answer;
use anyhow::{Result, ensure};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Within the daemon's rate limit.
const PAUSE: Duration = Duration::from_millis(400);

#[derive(clap::Args, Clone)]
pub struct DaemonFlags {
    /// Ask the daemon that listens here [default: /run/lockmon/socket, if it exists and no flag
    /// says how to look]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Look at the process directly, even if a daemon is running
    #[arg(long, conflicts_with = "socket")]
    no_daemon: bool,
}

/// A daemon that has answered once.
pub struct DaemonClient {
    pub socket: PathBuf,
    pub request: Processes,
    pub answer: Answer,
}

impl DaemonFlags {
    /// `is_tuned`: some flag says how to look. None means to look without the daemon.
    pub fn begin(
        self,
        pids: Vec<u32>,
        all_threads: bool,
        is_tuned: bool,
    ) -> Result<Option<DaemonClient>> {
        self.begin_telling(pids, all_threads, is_tuned, say)
    }

    /// `tell` hears why the usual daemon is not used.
    pub fn begin_telling(
        self,
        pids: Vec<u32>,
        all_threads: bool,
        is_tuned: bool,
        tell: impl FnOnce(String),
    ) -> Result<Option<DaemonClient>> {
        let open = |socket: PathBuf, invite| {
            let request = Processes { pids, all_threads, invite };
            let answer = client::processes(&socket, &request)?;
            Ok(DaemonClient { socket, request, answer })
        };
        if let Some(socket) = self.socket {
            ensure!(
                !is_tuned,
                "the daemon looks by its own settings; drop --socket, or the flags that say how to look"
            );
            return open(socket, true).map(Some);
        }
        if self.no_daemon || is_tuned || !Path::new(DEFAULT_PATH).exists() {
            return Ok(None);
        }
        // Of a process that the daemon has no history of, root sees more by itself.
        let outcome: Result<_> = open(DEFAULT_PATH.into(), !rustix::process::geteuid().is_root());
        Ok(outcome.inspect_err(|error| tell(format!("looking without the daemon ({error})"))).ok())
    }
}

impl DaemonClient {
    fn ask_again(&mut self) -> Result<()> {
        self.answer = client::processes(&self.socket, &self.request)?;
        Ok(())
    }

    /// Asks until the daemon has judged the waits that are under way.
    pub fn verdict(mut self) -> Result<Answer> {
        while self.answer.undecided {
            std::thread::sleep(PAUSE);
            self.ask_again()?;
        }
        Ok(self.answer)
    }
}
