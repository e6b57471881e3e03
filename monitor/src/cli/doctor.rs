//! `monitor doctor`

use super::Outcome;
use super::output::print;
use crate::daemon::socket::{DEFAULT_PATH, client};
use crate::doctor::{self, Daemon, Status};
use crate::render::escape::json_line;
use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

const EXAMPLES: &str = "\
Examples:
  sudo monitor doctor
      See what works on this node, and what each missing thing costs.
  monitor doctor
      See what you can do without root.
  sudo monitor doctor --json | jq -r '.checks[] | select(.status == \"missing\") | .name'
      List what is missing, for a node health check.
  sudo LOCKMON_WITHOUT=task-iterator,attach-cookies monitor doctor
      See what a kernel without those features would give.

Only the monitor and a child of its own are examined, and no setting of the machine is changed.
It exits with 0 if everything that is needed works, 1 if something is missing, and 2 on trouble.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Print the checks as JSON
    #[arg(long)]
    json: bool,
    /// Where the daemon listens, to ask what it watches
    #[arg(long, value_name = "PATH", default_value = DEFAULT_PATH)]
    socket: PathBuf,
}

pub fn run(arguments: Arguments) -> Outcome {
    // A daemon that was killed leaves its socket behind.
    let is_absent = || {
        UnixStream::connect(&arguments.socket).is_err_and(|it| {
            matches!(it.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused)
        })
    };
    let daemon = match client::watched(&arguments.socket) {
        Ok(targets) => Daemon::Running { targets },
        Err(_) if is_absent() => Daemon::Absent,
        Err(error) => Daemon::Unknown { cause: error.to_string() },
    };
    let checkup = doctor::examine(daemon)?;
    if arguments.json {
        print(&json_line(&checkup)?)?;
    } else {
        print(&doctor::text::render(&checkup))?;
    }
    Ok(checkup.with_status(Status::Missing).next().is_some())
}
