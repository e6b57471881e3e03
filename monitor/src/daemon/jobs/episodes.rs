//! The life of a job's trouble: seen on this node, gathered, reported once, and over.

use super::backoff;
use super::gathering::Gatherer;
use super::outbox::Outbox;
use super::signs::{Condition, Node, Sign};
use crate::cluster::JobState;
use crate::cluster::errand::{Offer, Standing, Turn};
use crate::cluster::slurm_control::Job;
use crate::daemon::incidents::SavedVerdict;
use crate::daemon::reporters::{Stage, Trouble};
use crate::daemon::{Shared, lock};
use crate::render::escape::printable;
use crate::render::types::Report;
use anyhow::Result;
use monitor_core::job_record::{Ending, JobRecord, Loss, Occasion, Topic, Witness};
use monitor_core::report::job::{JobStatus, RankState};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use tracing::warn;

/// A job that is being killed may move for a moment, which is no recovery.
const SURVIVAL: Duration = Duration::from_secs(2);
/// A restarted daemon needs a while to make a finding again.
const MIN_ABSENCE: Duration = Duration::from_secs(10);

pub struct Episodes<'a> {
    shared: &'a Shared,
    open: BTreeMap<Trouble, Episode>,
    outbox: Outbox<'a>,
}

struct Episode {
    witness: Witness,
    /// None while this node does not show the trouble.
    sign: Option<Sign>,
    began: Instant,
    /// When to gather. None if there is no need.
    due: Option<Instant>,
    looks: u32,
    failures: u32,
    /// Its incident in the outbox.
    incident: Option<String>,
    /// When it will count as over, unless its witness exits first.
    over_at: Option<Instant>,
}

/// What a gather brought.
struct Look {
    job: Job,
    report: Report,
    standing: Standing,
}

impl<'a> Episodes<'a> {
    /// Takes up what an earlier daemon reported, so that nobody is told twice.
    pub fn restore(shared: &'a Shared) -> Self {
        let outbox = Outbox::restore(shared);
        let mut open = BTreeMap::new();
        for (trouble, witness, verdict) in outbox.open_verdicts() {
            lock(&shared.reporters).set(trouble, Stage::ReportedHere);
            let due = may_resume_unseen(&verdict.report).then(Instant::now);
            let incident = Some(verdict.head.id.clone());
            open.insert(trouble, Episode { incident, due, looks: 1, ..Episode::new(witness) });
        }
        Self { shared, open, outbox }
    }

    pub fn has_hang(&self, (job, uid): (u32, u32)) -> bool {
        let trouble = Trouble { job, uid, topic: Topic::Hang };
        self.open.contains_key(&trouble) && self.is_reported_here(trouble)
    }

    pub fn deliver_one(&mut self) -> bool {
        self.outbox.deliver_one()
    }

    /// Opens and closes episodes by what this node shows now.
    pub fn review(&mut self, node: &Node) {
        let (mut signs, now) = (node.signs(), Instant::now());
        for (trouble, sign) in &signs {
            self.open.entry(*trouble).or_insert_with(|| Episode::new(sign.witness));
            lock(&self.shared.reporters).stage(*trouble);
        }
        let stall = self.shared.config().defaults.stall;
        for (trouble, mut episode) in std::mem::take(&mut self.open) {
            episode.follow(signs.remove(&trouble), now);
            let ending = episode.ending(node.condition(episode.witness), now, stall);
            if let Some(incident) = &episode.incident {
                self.outbox.update(incident, episode.sign.is_some(), ending);
            }
            // A program that is confined in some of its phases is told so once.
            let is_remembered = trouble.topic == Topic::Confinement
                && ending == Some(Ending::Resumed)
                && self.is_reported_here(trouble);
            let is_over = ending.is_some() || episode.incident.is_none() && episode.sign.is_none();
            if is_over && !is_remembered {
                lock(&self.shared.reporters).forget(trouble);
            } else {
                self.open.insert(trouble, episode);
            }
        }
    }

    /// Gathers the job that has been due for longest. Returns whether there was one.
    pub fn gather_one(&mut self, node: &Node, gatherer: &Gatherer) -> bool {
        let due = self.open.values().filter_map(|it| Some((it.due?, it.sign.clone()?)));
        let due = due.filter(|(at, _)| *at <= Instant::now()).min_by_key(|(at, _)| *at);
        let Some((_, sign)) = due else { return false };
        let Some(mut episode) = self.open.remove(&sign.trouble) else { return false };
        let stage = lock(&self.shared.reporters).stage(sign.trouble);
        episode.due = None;
        match stage {
            Stage::ReportedElsewhere => {}
            Stage::ReportedHere => self.check_on(&mut episode, &sign, node, gatherer),
            _ => self.investigate(&mut episode, &sign, node, gatherer),
        }
        self.open.insert(sign.trouble, episode);
        true
    }

    fn investigate(
        &mut self,
        episode: &mut Episode,
        sign: &Sign,
        node: &Node,
        gatherer: &Gatherer,
    ) {
        let Trouble { job: id, uid, topic } = sign.trouble;
        let turn = Turn { rank: sign.rank, tie: backoff::lot() };
        if !lock(&self.shared.reporters).begin(sign.trouble, turn) {
            return episode.look_again(sign.stall);
        }
        let look = look(sign, node, gatherer, Some(Offer { topic, turn }));
        let seen = look.as_ref().ok().and_then(Option::as_ref);
        let has_verdict = seen.is_some_and(|it| topic.findings(&it.report).next().is_some());
        let standing = seen.map_or(Standing::Accepted, |it| it.standing);
        let is_ours = lock(&self.shared.reporters).finish(sign.trouble, standing, has_verdict);
        let (cause, part) = match look {
            Ok(Some(look)) if is_ours => return self.report(episode, sign, node, look),
            Ok(Some(Look { report, .. })) if !has_verdict && is_left_open(&report) => {
                // A node that is down stays so for long, and each try is a step on every node.
                episode.look_again(sign.stall);
                (report.notes.join(". "), Some(report))
            }
            Ok(_) => return episode.look_again(sign.stall),
            Err(error) => {
                episode.failures += 1;
                episode.due = Some(Instant::now() + backoff::after_failure(episode.failures));
                let cause = format!("{error:#}");
                let part = gatherer.own_part((id, uid), node).ok();
                let notes = vec![format!("Only this node was looked at: {cause}")];
                (cause, part.map(|part| Report { notes, ..part }))
            }
        };
        lock(&self.shared.metrics).jobs.failed_gathers += 1;
        warn!(job = id, "cannot gather all of a job, and will try again: {}", printable(&cause));
        // The job may be gone before the next try.
        if let Some(part) = part.filter(|it| !it.processes.is_empty()) {
            let verdict =
                SavedVerdict::new(JobRecord::new(id, Occasion::Incomplete), Some(uid), part);
            episode.incident = Some(self.outbox.post(verdict, episode.incident.as_deref(), None));
        }
    }

    fn report(&mut self, episode: &mut Episode, sign: &Sign, node: &Node, look: Look) {
        let (Trouble { job: id, uid, topic }, Look { job, mut report, .. }) = (sign.trouble, look);
        report.findings.retain(|it| Topic::of(it.kind).is_none_or(|other| other == topic));
        let loss = Loss::of(topic, &report).map(|loss| {
            // A confinement's finding covers only its latest measurement.
            let seen_for =
                if topic == Topic::Confinement { episode.began.elapsed() } else { Duration::ZERO };
            // The grants come from the job's environment, and only the controller is to be trusted.
            let elapsed = job.elapsed.map_or(f64::MAX, |it| it.as_secs_f64() + 60.0);
            let seconds = loss.seconds.max(seen_for.as_secs_f64()).min(elapsed);
            Loss::new(loss.cores.min(job.cpus.into()), seconds)
        });
        let record = JobRecord {
            loss,
            witness: Some(sign.witness),
            unsent: self.shared.config().jobs.channels.clone(),
            ..JobRecord::new(id, topic.into())
        };
        (episode.witness, episode.looks) = (sign.witness, 0);
        if may_resume_unseen(&report) {
            episode.look_again(sign.stall);
        }
        let own_finding = node.mpi_hang_of(sign.witness).filter(|_| topic == Topic::Hang);
        let verdict = SavedVerdict::new(record, Some(uid), report);
        episode.incident =
            Some(self.outbox.post(verdict, episode.incident.as_deref(), own_finding));
    }

    /// A rank elsewhere may have got going again, while this node's ranks still wait for it.
    fn check_on(&mut self, episode: &mut Episode, sign: &Sign, node: &Node, gatherer: &Gatherer) {
        let Some(incident) = episode.incident.clone() else { return };
        episode.look_again(sign.stall);
        let Ok(Some(Look { report, .. })) = look(sign, node, gatherer, None) else { return };
        let mut statuses = report.jobs.iter().map(|run| run.status());
        let moves =
            statuses.any(|it| matches!(it, JobStatus::Computing(_) | JobStatus::Progressing));
        if moves && report.silent_nodes.is_empty() && Topic::Hang.findings(&report).next().is_none()
        {
            self.outbox.update(&incident, false, Some(Ending::Resumed));
            (episode.incident, episode.looks) = (None, 0);
            episode.look_again(sign.stall);
            lock(&self.shared.reporters).set(sign.trouble, Stage::Open);
        }
    }

    fn is_reported_here(&self, trouble: Trouble) -> bool {
        lock(&self.shared.reporters).stage(trouble) == Stage::ReportedHere
    }
}

impl Episode {
    fn new(witness: Witness) -> Self {
        let (sign, due, looks, failures, incident, over_at) = Default::default();
        Self { witness, sign, began: Instant::now(), due, looks, failures, incident, over_at }
    }

    fn follow(&mut self, sign: Option<Sign>, now: Instant) {
        if let Some(sign) = &sign {
            let is_untried = self.looks + self.failures == 0 && self.incident.is_none();
            if is_untried && (self.sign.is_none() || self.due.is_some()) {
                self.due = self.due.into_iter().chain([now + sign.delay()]).min();
            }
            self.witness = sign.witness;
        }
        self.sign = sign;
    }

    /// A suspended job shows no sign and no progress, so its trouble stays open.
    fn ending(&mut self, witness: Condition, now: Instant, stall: Duration) -> Option<Ending> {
        self.over_at = match witness {
            _ if self.sign.is_some() => None,
            Condition::Exited => return Some(Ending::Exited),
            Condition::Moving => self.over_at.or(Some(now + SURVIVAL)),
            Condition::Watched => self.over_at.or(Some(now + stall.max(MIN_ABSENCE))),
            Condition::Unknown => self.over_at.filter(|_| self.witness.is_rank),
        };
        self.over_at.filter(|at| *at <= now).map(|_| Ending::Resumed)
    }

    fn look_again(&mut self, stall: Duration) {
        (self.looks, self.failures) = (self.looks + 1, 0);
        self.due = Some(Instant::now() + backoff::after_look(self.looks, stall));
    }
}

/// None unless the controller says that the job runs, and is this user's.
fn look(
    sign: &Sign,
    node: &Node,
    gatherer: &Gatherer,
    offer: Option<Offer>,
) -> Result<Option<Look>> {
    let Trouble { job: id, uid, .. } = sign.trouble;
    let running =
        || Job::find(id, uid).map(|job| job.filter(|it| it.allocation.state == JobState::Running));
    let Some(job) = running()? else { return Ok(None) };
    let (report, standing) = gatherer.gather(((id, uid), &job), node, offer, sign.stall)?;
    // A job that was suspended or cancelled meanwhile may show some ranks stopped or gone, and the
    // others waiting for them.
    let has_changed = !report.findings.is_empty() && matches!(running(), Ok(None));
    Ok((!has_changed).then_some(Look { job, report, standing }))
}

/// Every rank that was seen has stalled, and the others could not be seen.
fn is_left_open(report: &Report) -> bool {
    report.jobs.iter().any(|run| run.status() == JobStatus::StalledInPart)
}

/// Some rank of a run on several nodes could go on by itself, without a call completing here.
fn may_resume_unseen(report: &Report) -> bool {
    report.findings.iter().filter_map(|finding| finding.batch.mpi.as_ref()).any(|run| {
        run.ranks
            .iter()
            .any(|rank| rank.node != run.ranks[0].node && rank.state != RankState::Waiting)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use Condition::*;

    /// The first ending when the sign has gone, and the witness is seen like this once a second.
    fn ending(is_rank: bool, conditions: &[Condition]) -> Option<Ending> {
        let mut episode = Episode::new(Witness { pid: 1, start_ticks: 0, is_rank });
        let start = Instant::now();
        let at = (0..).map(|second| start + Duration::from_secs(second));
        conditions.iter().zip(at).find_map(|(it, now)| episode.ending(*it, now, MIN_ABSENCE))
    }

    #[test]
    fn only_a_job_that_moves_and_lives_on_has_resumed() {
        assert_eq!(ending(true, &[Moving, Unknown, Unknown]), Some(Ending::Resumed));
        assert_eq!(ending(true, &[Moving, Exited]), Some(Ending::Exited));
        assert_eq!(ending(true, &[Unknown; 100]), None);
        assert_eq!(ending(false, &[Watched; 11]), Some(Ending::Resumed));
        assert_eq!(ending(false, &[&[Watched][..], &[Unknown; 100], &[Watched; 5]].concat()), None);
    }
}
