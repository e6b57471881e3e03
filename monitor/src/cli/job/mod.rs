//! `monitor job`

mod node;
mod saved;
mod unkillable;

use super::flags::Analysis;
use super::output::{self, Printing};
use super::{Outcome, progress, say};
use crate::cluster::errand::Errand;
use crate::cluster::gather::{Method, Program, Subject};
use crate::cluster::gathered::Gathered;
use crate::cluster::{self, JobState, Scheduler, hosts};
use crate::daemon::socket::DEFAULT_PATH;
use crate::render::types::Report;
use crate::render::words;
use crate::units;
use anyhow::{Result, anyhow, ensure};
use itertools::Itertools;
use monitor_core::report::VERSION;
use std::path::PathBuf;
use std::time::Duration;

/// What a node may take beyond the stall: to start a step, sample, and place the probes.
const ALLOWANCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Arguments {
    /// The job's ID, as squeue or qstat shows it. Without one, every MPI rank on the hosts
    #[arg(required_unless_present_any = ["hosts", "hostfile", "on_node"])]
    id: Option<String>,
    /// Look on these hosts, such as n[01-04],gpu1, and ask no scheduler
    #[arg(long, short = 'w', value_name = "LIST")]
    hosts: Vec<String>,
    /// The same for the hosts in an MPI host file, or in $PBS_NODEFILE
    #[arg(long, value_name = "FILE")]
    hostfile: Option<PathBuf>,
    /// Which scheduler to ask [default: by the ID's form, and the commands on the PATH]
    #[arg(long, conflicts_with_all = ["hosts", "hostfile"])]
    scheduler: Option<Scheduler>,
    /// How to reach the nodes [default: srun for a Slurm job, otherwise ssh]
    #[arg(long, value_name = "PROGRAM")]
    launcher: Option<Program>,
    /// Give up on a node after this long [default: 30s more than --stall]
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    timeout: Option<Duration>,
    /// Where the nodes' daemons listen. Root looks without them unless this is given
    /// [default: /run/lockmon/socket]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Show what the daemons have saved, without looking. The default once a job has ended
    #[arg(long, requires = "id", conflicts_with_all = ["hosts", "hostfile"])]
    saved: bool,
    #[command(flatten)]
    folders: saved::Folders,
    /// Have this node's daemon save why this step of the job does not die. For Slurm's
    /// UnkillableStepProgram
    #[arg(long, value_name = "STEP", requires = "id", conflicts_with_all = ["hosts", "hostfile", "saved"])]
    unkillable: Option<String>,
    /// Be one node's part of the command
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "srun")]
    on_node: Option<node::Started>,
    #[arg(long, hide = true, requires = "on_node")]
    owner: Option<u32>,
    #[arg(long, hide = true, requires = "on_node", value_parser = |it: &str| serde_json::from_str::<Errand>(it))]
    errand: Option<Errand>,
    #[command(flatten)]
    printing: Printing,
    #[command(flatten)]
    analysis: Analysis,
}

pub fn run(arguments: Arguments) -> Outcome {
    if let Some(started) = arguments.on_node {
        let Arguments { id, owner, errand, socket, analysis, .. } = arguments;
        return node::answer(node::Request { started, id, owner, errand, socket }, analysis)
            .map(|()| false);
    }
    arguments.printing.check()?;
    arguments.id.as_deref().map(cluster::check_id).transpose()?;
    let socket = arguments.socket.as_deref();
    let places = saved::Places { socket, folders: &arguments.folders };
    match (&arguments.id, &arguments.unkillable) {
        (Some(id), Some(step)) => return unkillable::save(id, step, socket),
        (Some(id), None) if arguments.saved => return places.show(id, &arguments.printing),
        _ => {}
    }
    let subject = match (arguments.subject(), &arguments.id) {
        (Err(error), Some(id)) if arguments.asks_scheduler() => {
            return places.show_instead(id, error, &arguments.printing);
        }
        (subject, _) => subject?,
    };
    let name = subject.id.as_ref().map_or("any MPI run".into(), |id| format!("job {id}"));
    if let Some((_, job)) = &subject.job {
        let caller = rustix::process::geteuid().as_raw();
        ensure!(
            caller == 0 || job.uid.is_none_or(|owner| owner == caller),
            "{name} belongs to another user; only its owner and root may look at it"
        );
        match &job.state {
            JobState::Running => {
                ensure!(!job.nodes.is_empty(), "{name} has no nodes yet; try again")
            }
            JobState::Suspended => return print_suspended(&job.id, &arguments.printing),
            JobState::Other(state) => {
                let error = anyhow!("{name} is {state}; ask while it runs");
                return places.show_instead(&job.id, error, &arguments.printing);
            }
        }
    }
    let gathered = arguments.gather(&subject)?;
    let report = gathered.finish(&name, &subject.nodes, subject.job.is_some())?;
    super::outcome(&arguments.printing.publish(vec![report])?)
}

impl Arguments {
    fn asks_scheduler(&self) -> bool {
        self.hosts.is_empty() && self.hostfile.is_none()
    }

    fn subject(&self) -> Result<Subject> {
        if let Some(id) = self.id.as_ref().filter(|_| self.asks_scheduler()) {
            let scheduler = self.scheduler.unwrap_or_else(|| Scheduler::of(id));
            return Ok(Subject::of(scheduler, scheduler.find(id)?));
        }
        let listed = self.hostfile.as_deref().map(hosts::read).transpose()?.unwrap_or_default();
        let nodes = hosts::expand(&self.hosts.join(","))?.into_iter().chain(listed).unique();
        let nodes = nodes.collect_vec();
        ensure!(!nodes.is_empty(), "the list of hosts is empty; name the job's nodes");
        Ok(Subject { id: self.id.clone(), nodes, job: None })
    }

    fn gather(&self, subject: &Subject) -> Result<Gathered> {
        super::raise_descriptor_limit();
        let method = Method {
            launcher: self.launcher,
            timeout: self.timeout.unwrap_or(self.analysis.stall() + ALLOWANCE),
            socket: self.socket.clone(),
            usual_socket: DEFAULT_PATH.as_ref(),
            max_untrusted_memory: usize::MAX,
            flags: self.analysis.arguments()?,
        };
        method.gather(subject, &*super::stop_flag()?, |launcher, nodes| {
            progress::set("waiting for the nodes");
            say(format!(
                "asking {} through {}{}, for up to {}",
                words::count(nodes, "node"),
                launcher.program(),
                if launcher.owner().is_some() { " as the job's owner" } else { "" },
                words::duration(method.timeout)
            ));
        })
    }
}

fn print_suspended(id: &str, printing: &Printing) -> Outcome {
    let notes = vec![format!("Job {id} is suspended, which is no hang. It was not looked at.")];
    let report = printing.prepare(Report { version: VERSION, notes, ..Report::default() })?;
    if printing.html.is_some() {
        say("there is no page, since the job was not looked at");
    }
    match printing.json {
        true => printing.print(&report)?,
        false => output::print(&format!("NO MPI HANG  job {id}: it is suspended\n"))?,
    }
    Ok(false)
}
