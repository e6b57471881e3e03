//! Asks the controller and the nodes about a sign of trouble, and weighs what they say.

use super::gathering::Gatherer;
use super::signs::{Node, Sign};
use crate::cluster::JobState;
use crate::cluster::errand::{Offer, Standing};
use crate::cluster::slurm_control::Job;
use crate::daemon::reporters::Trouble;
use crate::render::types::Report;
use anyhow::Error;
use monitor_core::job_record::{Loss, Topic};
use monitor_core::report::job::JobStatus;
use std::time::Duration;

pub enum Inquiry {
    Gathered(Box<Look>),
    /// It is suspended, over, or not this user's.
    NotRunning,
    NoController(Error),
    NoNodes(Error),
}

pub struct Look {
    job: Job,
    pub report: Report,
    pub standing: Standing,
}

pub fn inquire(sign: &Sign, node: &Node, gatherer: &Gatherer, offer: Option<Offer>) -> Inquiry {
    let Trouble { job: id, uid, .. } = sign.trouble;
    let running =
        || Job::find(id, uid).map(|job| job.filter(|it| it.allocation.state == JobState::Running));
    let job = match running() {
        Ok(Some(job)) => job,
        Ok(None) => return Inquiry::NotRunning,
        Err(error) => return Inquiry::NoController(error),
    };
    match gatherer.gather(((id, uid), &job), node, offer, sign.stall) {
        // A job that was suspended or cancelled meanwhile may show some ranks stopped or gone, and
        // the others waiting for them.
        Ok((report, _)) if !report.findings.is_empty() && matches!(running(), Ok(None)) => {
            Inquiry::NotRunning
        }
        Ok((report, standing)) => Inquiry::Gathered(Look { job, report, standing }.into()),
        Err(error) => Inquiry::NoNodes(error),
    }
}

impl Look {
    pub fn has_verdict(&self, topic: Topic) -> bool {
        topic.findings(&self.report).next().is_some()
    }

    /// Every rank that was seen has stalled, and the others could not be seen.
    pub fn is_incomplete(&self) -> bool {
        self.report.jobs.iter().any(|run| run.status() == JobStatus::StalledInPart)
    }

    pub fn shows_recovery(&self) -> bool {
        let moves = |it| matches!(it, JobStatus::Computing(_) | JobStatus::Progressing);
        self.report.jobs.iter().map(|run| run.status()).any(moves)
            && self.report.silent_nodes.is_empty()
            && !self.has_verdict(Topic::Hang)
    }

    /// `seen_for`: how long this node has shown the trouble.
    pub fn loss(&self, topic: Topic, seen_for: Duration) -> Option<Loss> {
        let Loss { cores, seconds, .. } = Loss::of(topic, &self.report)?;
        // A confinement's finding covers only its latest measurement.
        let seconds = match topic {
            Topic::Confinement => seconds.max(seen_for.as_secs_f64()),
            Topic::Hang => seconds,
        };
        // The grants come from the job's environment, and only the controller is to be trusted.
        let elapsed = self.job.elapsed.map_or(f64::MAX, |it| it.as_secs_f64());
        Some(Loss::new(cores.min(self.job.cpus.into()), seconds.min(elapsed)))
    }
}
