//! Saves what a job was doing shortly before its time limit, when Slurm runs no hook.

use super::backoff;
use super::gathering::{Gatherer, Whose};
use super::signs::Node;
use crate::cluster::JobState;
use crate::cluster::slurm_control::Job;
use crate::daemon::incidents::SavedVerdict;
use crate::daemon::lock;
use crate::render::escape::printable;
use crate::render::types::Report;
use anyhow::Result;
use monitor_core::job_record::{JobRecord, Occasion};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use tracing::warn;

/// A time limit can be shortened.
const RECHECK: Duration = Duration::from_secs(3600);
/// A job with no batch script shows nothing here between two of its steps.
const RETENTION: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct LastLooks(BTreeMap<Whose, Deadline>);

struct Deadline {
    /// When to ask the controller how long the job has left.
    check_at: Instant,
    /// When the look is due, by its latest answer.
    look_at: Option<Instant>,
    failures: u32,
    last_seen: Instant,
    stall: Duration,
}

impl LastLooks {
    /// Checks one job that is due. Returns whether there was one. `has_hang`: a verdict says more
    /// than a look would.
    pub fn take_one(
        &mut self,
        node: &Node,
        gatherer: &Gatherer,
        has_hang: impl Fn(Whose) -> bool,
    ) -> bool {
        let Some(lead) = gatherer.shared.config().jobs.last_look else { return false };
        let now = Instant::now();
        self.follow(node, now);
        let mut due = self.0.iter_mut().filter(|(_, it)| it.last_seen == now && it.check_at <= now);
        let Some((whose, deadline)) = due.find(|(whose, _)| !has_hang(**whose)) else {
            return false;
        };
        let found = Job::find(whose.0, whose.1);
        deadline.failures = if found.is_ok() { 0 } else { deadline.failures + 1 };
        let report = match found {
            Ok(Some(job)) if deadline.is_reached(&job, lead) => {
                Some(look((*whose, &job), node, gatherer, deadline.stall))
            }
            Ok(Some(_)) => None,
            Ok(None) => {
                deadline.check_at = now + RECHECK;
                None
            }
            // It will end the job as soon as it is back.
            Err(error) => {
                deadline.check_at = Instant::now() + backoff::after_failure(deadline.failures);
                deadline.look_at.take_if(|at| *at <= now).map(|_| Err(error))
            }
        };
        report.into_iter().for_each(|report| save(*whose, report, node, gatherer));
        true
    }

    /// The node that has a job's script, or its first task, looks after it. A job that ends within
    /// the stall costs the controller nothing.
    fn follow(&mut self, node: &Node, now: Instant) {
        let leads =
            node.members().filter(|(_, it, step)| step.is_batch() || it.task.rank == Some(0));
        for (_, member, step) in leads {
            let stall = member.stall;
            let check_at = now + stall.mul_f64(1.0 + backoff::share_of(step.job) / 5.0);
            let new = Deadline { check_at, look_at: None, failures: 0, last_seen: now, stall };
            self.0.entry((step.job, member.task.uid)).or_insert(new).last_seen = now;
        }
        self.0.retain(|_, deadline| now - deadline.last_seen < RETENTION);
    }
}

impl Deadline {
    /// Also sets the next check.
    fn is_reached(&mut self, job: &Job, lead: Duration) -> bool {
        let (now, wait) = (Instant::now(), job.time_left.map(|left| left.saturating_sub(lead)));
        let is_running = job.allocation.state == JobState::Running;
        let is_reached = is_running && wait.is_some_and(|wait| wait.is_zero());
        self.look_at = wait.filter(|_| is_running && !is_reached).map(|wait| now + wait);
        // A suspended job's time stands still.
        let least = if is_running { Duration::ZERO } else { self.stall };
        let pause = wait.filter(|_| !is_reached).map_or(RECHECK, |it| it.max(least).min(RECHECK));
        self.check_at = now + pause;
        is_reached
    }
}

fn look(job: (Whose, &Job), node: &Node, gatherer: &Gatherer, stall: Duration) -> Result<Report> {
    let (mut report, _) = gatherer.gather(job, node, None, stall)?;
    // Without ranks or findings, only stacks say where the job was.
    if report.threads.is_empty() && report.jobs.is_empty() {
        report.threads = gatherer.own_part(job.0, node)?.threads;
    }
    Ok(report)
}

fn save((id, uid): Whose, report: Result<Report>, node: &Node, gatherer: &Gatherer) {
    let report = report.or_else(|error| {
        lock(&gatherer.shared.metrics).jobs.failed_gathers += 1;
        gatherer.own_part_instead((id, uid), node, &error)
    });
    match report {
        Ok(report) => {
            let verdict =
                SavedVerdict::new(JobRecord::new(id, Occasion::TimeLimit), Some(uid), report);
            let config = gatherer.shared.config();
            gatherer.shared.incidents.put(&verdict, config.jobs.verdict_dir.as_deref());
        }
        Err(error) => warn!(job = id, "cannot take a last look: {}", printable(&error.to_string())),
    }
}
