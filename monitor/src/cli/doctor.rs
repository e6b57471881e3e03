//! `monitor doctor`

use super::Outcome;
use super::flags::print;
use crate::doctor::{self, Status};
use crate::render::escape::json_line;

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
}

pub fn run(arguments: Arguments) -> Outcome {
    let checkup = doctor::examine()?;
    if arguments.json {
        print(&json_line(&checkup)?)?;
    } else {
        print(&doctor::text::render(&checkup))?;
    }
    Ok(checkup.with_status(Status::Missing).next().is_some())
}
