//! The verdicts that are open, or not yet delivered. Each change is saved, so a restart loses none.

use super::backoff;
use super::delivery::{self, Attempt};
use crate::daemon::incidents::{self, Head, SavedVerdict};
use crate::daemon::reporters::Trouble;
use crate::daemon::{Shared, lock};
use crate::process::table;
use crate::render::escape::printable;
use monitor_core::job_record::{Channel, Ending, Loss, Witness};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use tracing::{info, warn};

/// A program that fails may have done its work all the same.
const MAX_COMMAND_TRIES: u32 = 3;
/// Over a day, at the longest pause between tries.
const MAX_TRIES: u32 = 300;
const WHILE_SUSPENDED: Duration = Duration::from_secs(60);

pub struct Outbox<'a> {
    shared: &'a Shared,
    /// By incident.
    items: BTreeMap<String, Item>,
}

struct Item {
    verdict: SavedVerdict,
    /// Since when this node has shown the trouble, without that being added to the loss.
    shown_since: Option<Instant>,
    /// For each channel that has had to wait: its failures, and when to try again.
    retries: BTreeMap<Channel, (u32, Instant)>,
}

impl<'a> Outbox<'a> {
    pub fn restore(shared: &'a Shared) -> Self {
        let is_unfinished = |head: &Head| {
            head.job.as_ref().is_some_and(|job| {
                job.witness.is_some() && job.ending.is_none() || !job.unsent.is_empty()
            })
        };
        let heads = shared.incidents.job_heads(is_unfinished);
        let verdicts = heads.iter().filter_map(|head| shared.incidents.load(head));
        Self { shared, items: verdicts.map(|it| (it.head.id.clone(), Item::new(it))).collect() }
    }

    pub fn open_verdicts(&self) -> impl Iterator<Item = (Trouble, Witness, &SavedVerdict)> {
        self.items.values().filter_map(|Item { verdict, .. }| {
            let job = verdict.head.job.as_ref().filter(|job| job.ending.is_none())?;
            let trouble =
                Trouble { job: job.id, uid: verdict.head.uid?, topic: job.occasion.topic()? };
            Some((trouble, job.witness?, verdict))
        })
    }

    /// Saves it, and returns its incident's ID. One hang has one incident, so it takes the place of
    /// `earlier`, or else of the one that this node's `own_finding` has opened.
    pub fn post(
        &mut self,
        mut verdict: SavedVerdict,
        earlier: Option<&str>,
        own_finding: Option<&str>,
    ) -> String {
        let head = &mut verdict.head;
        let is_own = |it: &Head| Some(&*it.finding) == own_finding && it.cleared.is_none();
        if let Some(earlier) = earlier {
            head.id = earlier.into();
        } else if let Some(own) = self.shared.incidents.job_heads(is_own).pop() {
            (head.id, head.finding) = (own.id, own.finding);
        }
        if let Some(job) = head.job.as_ref().filter(|job| job.occasion.topic().is_some()) {
            let (incident, kind, summary) = (&head.id, &head.kind, printable(&head.summary));
            warn!(
                event = "job_opened",
                job = job.id,
                uid = head.uid,
                incident,
                kind,
                summary,
                "opened"
            );
        }
        let (id, item) = (head.id.clone(), Item::new(verdict));
        item.save(self.shared);
        self.items.insert(id.clone(), item);
        id
    }

    /// `is_shown`: this node shows the trouble now.
    pub fn update(&mut self, incident: &str, is_shown: bool, ending: Option<Ending>) {
        let Some(item) = self.items.get_mut(incident) else { return };
        let head = &mut item.verdict.head;
        let Some(job) = head.job.as_mut().filter(|job| job.ending.is_none()) else { return };
        let since = std::mem::replace(&mut item.shown_since, is_shown.then(Instant::now));
        // While a job is suspended, its cores are free for others.
        let costs = is_shown && job.witness.is_some_and(|it| !table::is_stopped(it.pid));
        if let (Some(loss), Some(since), true) = (&mut job.loss, since, costs) {
            *loss = Loss::new(loss.cores, loss.seconds + since.elapsed().as_secs_f64());
        }
        let Some(ending) = ending else { return };
        (job.ending, head.cleared) = (Some(ending), Some(incidents::now()));
        if job.occasion.topic().is_some() {
            info!(event = "job_cleared", job = job.id, incident, ?ending, "cleared");
            // Nobody needs an alarm about a job that has gone on, but its comment must say so.
            if ending == Ending::Resumed {
                job.unsent = self.shared.config().jobs.channels.clone();
                job.unsent.retain(|channel| *channel == Channel::AdminComment);
            }
        }
        item.save(self.shared);
    }

    /// Makes the first attempt that is due. Returns whether there was one.
    pub fn deliver_one(&mut self) -> bool {
        self.items.retain(|_, item| !item.is_finished());
        let due = self.items.values_mut().find_map(|item| Some((item.due_channel()?, item)));
        let Some((channel, item)) = due else { return false };
        let failures = item.retries.remove(&channel).map_or(0, |(failures, _)| failures);
        let incident = item.verdict.head.id.clone();
        match delivery::attempt(channel, &item.verdict, &self.shared.config()) {
            Ok(Attempt::Delivered) => {
                lock(&self.shared.metrics).jobs.deliveries += 1;
                info!(incident, ?channel, "delivered");
            }
            Ok(Attempt::Pointless) => {}
            Ok(Attempt::Suspended) => {
                item.retries.insert(channel, (failures, Instant::now() + WHILE_SUSPENDED));
            }
            Err(error) => {
                lock(&self.shared.metrics).jobs.failed_deliveries += 1;
                let most = if channel == Channel::Command { MAX_COMMAND_TRIES } else { MAX_TRIES };
                let (failures, cause) = (failures + 1, printable(&format!("{error:#}")));
                let next = if failures < most { "will try again" } else { "gives up" };
                warn!(incident, ?channel, "cannot deliver a verdict, and {next}: {cause}");
                let retry = (failures, Instant::now() + backoff::after_failure(failures));
                item.retries.extend((failures < most).then_some((channel, retry)));
            }
        }
        if !item.retries.contains_key(&channel) {
            item.verdict.head.job.iter_mut().for_each(|job| job.unsent.retain(|it| *it != channel));
            item.save(self.shared);
        }
        true
    }
}

impl Item {
    fn new(verdict: SavedVerdict) -> Self {
        Self { verdict, shown_since: None, retries: BTreeMap::new() }
    }

    fn save(&self, shared: &Shared) {
        shared.incidents.put(&self.verdict, shared.config().jobs.verdict_dir.as_deref());
    }

    fn is_finished(&self) -> bool {
        self.verdict.head.job.as_ref().is_none_or(|it| it.ending.is_some() && it.unsent.is_empty())
    }

    /// Nothing is sent while it is unclear whether the trouble goes on.
    fn due_channel(&self) -> Option<Channel> {
        let job = self.verdict.head.job.as_ref()?;
        let is_due =
            |it: &Channel| self.retries.get(it).is_none_or(|(_, at)| *at <= Instant::now());
        let channel = job.unsent.iter().copied().find(is_due);
        channel.filter(|_| self.shown_since.is_some() || job.ending.is_some())
    }
}
