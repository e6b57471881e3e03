//! The life of a job's trouble: seen on this node, gathered, reported once, and over.

use super::backoff;
use super::episode::Episode;
use super::gathering::Gatherer;
use super::inquiry::{Inquiry, Look, inquire};
use super::outbox::Outbox;
use super::signs::{Node, Sign};
use crate::cluster::errand::{Offer, Standing, Turn};
use crate::daemon::incidents::SavedVerdict;
use crate::daemon::reporters::{Stage, Trouble};
use crate::daemon::{Shared, lock};
use crate::render::escape::printable;
use monitor_core::job_record::{Ending, JobRecord, Occasion, Topic};
use std::collections::BTreeMap;
use std::time::Instant;
use tracing::warn;

pub struct Episodes<'a> {
    shared: &'a Shared,
    open: BTreeMap<Trouble, Episode>,
    outbox: Outbox<'a>,
}

impl<'a> Episodes<'a> {
    /// Takes up what an earlier daemon reported, so that nobody is told twice.
    pub fn restore(shared: &'a Shared) -> Self {
        let outbox = Outbox::restore(shared);
        let mut open = BTreeMap::new();
        for (trouble, witness, verdict) in outbox.open_verdicts() {
            lock(&shared.reporters).set(trouble, Stage::ReportedHere);
            let mut episode = Episode::new(witness);
            episode.incident = Some(verdict.head.id.clone());
            episode.settle(&verdict.report, shared.config().defaults.stall);
            open.insert(trouble, episode);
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
        let inquiry = inquire(sign, node, gatherer, Some(Offer { topic, turn }));
        let (standing, has_verdict) = match &inquiry {
            Inquiry::Gathered(look) => (look.standing, look.has_verdict(topic)),
            _ => (Standing::Accepted, false),
        };
        let is_ours = lock(&self.shared.reporters).finish(sign.trouble, standing, has_verdict);
        match inquiry {
            Inquiry::NoController(_) => episode.retry(),
            // Each try is a step on every node, so even a failed one is not soon repeated.
            _ => episode.look_again(sign.stall),
        }
        let (cause, part) = match inquiry {
            Inquiry::Gathered(look) if is_ours => return self.report(episode, sign, node, *look),
            Inquiry::Gathered(look) if !has_verdict && look.is_incomplete() => (
                format!("some ranks were not seen. {}", look.report.notes.join(". ")),
                Some(look.report),
            ),
            Inquiry::Gathered(_) | Inquiry::NotRunning => return,
            Inquiry::NoController(error) | Inquiry::NoNodes(error) => {
                (format!("{error:#}"), gatherer.own_part_instead((id, uid), node, &error).ok())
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
        let Trouble { job: id, uid, topic } = sign.trouble;
        let (loss, mut report) = (look.loss(topic, episode.began.elapsed()), look.report);
        report.findings.retain(|it| Topic::of(it.kind).is_none_or(|other| other == topic));
        let record = JobRecord {
            loss,
            witness: Some(sign.witness),
            unsent: self.shared.config().jobs.channels.clone(),
            ..JobRecord::new(id, topic.into())
        };
        episode.settle(&report, sign.stall);
        let own_finding = node.mpi_hang_of(sign.witness).filter(|_| topic == Topic::Hang);
        let verdict = SavedVerdict::new(record, Some(uid), report);
        episode.incident =
            Some(self.outbox.post(verdict, episode.incident.as_deref(), own_finding));
    }

    /// A rank elsewhere may have got going again, while this node's ranks still wait for it.
    fn check_on(&mut self, episode: &mut Episode, sign: &Sign, node: &Node, gatherer: &Gatherer) {
        let Some(incident) = episode.incident.clone() else { return };
        episode.look_again(sign.stall);
        let Inquiry::Gathered(look) = inquire(sign, node, gatherer, None) else { return };
        if look.shows_recovery() || episode.is_superseded_by(&look.report) {
            self.outbox.update(&incident, false, Some(Ending::Resumed));
            *episode = Episode::new(sign.witness);
            episode.look_again(sign.stall);
            lock(&self.shared.reporters).set(sign.trouble, Stage::Open);
        }
    }

    fn is_reported_here(&self, trouble: Trouble) -> bool {
        lock(&self.shared.reporters).stage(trouble) == Stage::ReportedHere
    }
}
