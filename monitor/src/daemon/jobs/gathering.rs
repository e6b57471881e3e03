//! Gets one report on a job, as its owner may see it, from the daemons of its nodes.

use super::signs::Node;
use crate::cluster::Scheduler;
use crate::cluster::answer::NodeView;
use crate::cluster::errand::{Errand, Offer, Standing};
use crate::cluster::gather::{Method, Subject};
use crate::cluster::gathered::Gathered;
use crate::cluster::slurm_control::Job;
use crate::daemon::socket::answer;
use crate::daemon::socket::privacy::Peer;
use crate::daemon::{Shared, lock};
use crate::process::identity::sole_credentials;
use crate::render::types::Report;
use anyhow::{Context, Error, Result};
use itertools::Itertools;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

/// To start a step on each node, and for each node's daemon to answer.
const TIMEOUT: Duration = Duration::from_secs(45);
/// So that no job's owner can make the daemon run out of memory. A rank takes about 5 KiB.
const MAX_NODE_MEMORY: usize = 4 << 20;
const MAX_JOB_MEMORY: usize = 256 << 20;

pub struct Gatherer<'a> {
    pub socket: Option<&'a Path>,
    pub shared: &'a Shared,
}

/// The job and its owner.
pub type Whose = (u32, u32);

impl Gatherer<'_> {
    pub fn gather(
        &self,
        (whose, job): (Whose, &Job),
        node: &Node,
        offer: Option<Offer>,
        stall: Duration,
    ) -> Result<(Report, Standing)> {
        let (id, uid) = whose;
        let errand = Errand { job: id, uid, gid: job.allocation.gid.unwrap_or(u32::MAX), offer };
        let subject = Subject::of(Scheduler::Slurm, job.allocation.clone());
        let (mut gathered, mut threads) = (Gathered::default(), Vec::new());
        if let [only] = &subject.nodes[..] {
            let mut report = self.own_part(whose, node)?;
            threads = std::mem::take(&mut report.threads);
            gathered.add(only, NodeView { report, ..NodeView::default() }, None);
        } else {
            gathered = self.ask_nodes(&subject, errand, stall)?;
        }
        lock(&self.shared.metrics).jobs.gathers += 1;
        let standing = gathered.standing;
        let report = gathered.finish(&format!("job {id}"), &subject.nodes, true)?;
        Ok((Report { threads, ..report }, standing))
    }

    /// The job's processes on this node, which takes neither the controller nor a launcher.
    pub fn own_part(&self, (id, uid): Whose, node: &Node) -> Result<Report> {
        let members = node.members().filter(|(_, it, step)| (step.job, it.task.uid) == (id, uid));
        let pids = members.map(|(pid, ..)| pid).collect_vec();
        let group = pids.iter().find_map(|pid| sole_credentials(*pid));
        answer::of_job(&pids, Peer { uid, gid: group.map_or(u32::MAX, |it| it.gid) }, self.shared)
    }

    /// For when the rest cannot be had.
    pub fn own_part_instead(&self, whose: Whose, node: &Node, cause: &Error) -> Result<Report> {
        let notes = vec![format!("Only this node was looked at: {cause:#}")];
        Ok(Report { notes, ..self.own_part(whose, node)? })
    }

    fn ask_nodes(&self, subject: &Subject, errand: Errand, stall: Duration) -> Result<Gathered> {
        let socket = self.socket.context("the daemon has no socket; restart it with --socket")?;
        let flags = [
            format!("--errand={}", serde_json::to_string(&errand)?),
            format!("--stall={}ns", stall.as_nanos()),
        ];
        let method = Method {
            launcher: None,
            timeout: TIMEOUT,
            socket: Some(socket.into()),
            usual_socket: socket,
            max_untrusted_memory: MAX_NODE_MEMORY.min(MAX_JOB_MEMORY / subject.nodes.len().max(1)),
            flags: flags.map(Into::into).into(),
        };
        method.gather(subject, &AtomicBool::new(false), |launcher, nodes| {
            tracing::info!(job = errand.job, nodes, launcher = launcher.program(), "gathering");
        })
    }
}
