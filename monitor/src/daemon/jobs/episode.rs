//! One trouble of one job: when to gather it next, and when it is over.

use super::backoff;
use super::signs::{Condition, Sign};
use crate::render::types::{Job, Report};
use monitor_core::job_record::{Ending, Witness};
use monitor_core::report::job::RankState;
use std::time::{Duration, Instant};

/// A job that is being killed may move for a moment, which is no recovery.
const SURVIVAL: Duration = Duration::from_secs(2);
/// A restarted daemon needs a while to make a finding again.
const MIN_ABSENCE: Duration = Duration::from_secs(10);

pub struct Episode {
    pub witness: Witness,
    /// None while this node does not show the trouble.
    pub sign: Option<Sign>,
    pub began: Instant,
    /// When to gather. None if there is no need.
    pub due: Option<Instant>,
    looks: u32,
    failures: u32,
    /// Its incident in the outbox.
    pub incident: Option<String>,
    /// A deadlock that was found on another node may well last while this node's ranks move.
    ends_with_progress: bool,
    /// The ranks have moved since such a verdict, so the next sign may be of another hang.
    has_moved: bool,
    /// When it will count as over, unless its witness exits first.
    over_at: Option<Instant>,
}

impl Episode {
    pub fn new(witness: Witness) -> Self {
        let (sign, due, looks, failures, incident, over_at, has_moved) = Default::default();
        let (began, ends_with_progress) = (Instant::now(), true);
        Self {
            witness,
            sign,
            began,
            ends_with_progress,
            due,
            looks,
            failures,
            incident,
            over_at,
            has_moved,
        }
    }

    pub fn follow(&mut self, sign: Option<Sign>, now: Instant) {
        if let Some(sign) = &sign {
            let is_untried = self.looks + self.failures == 0 && self.incident.is_none();
            let is_new = std::mem::take(&mut self.has_moved);
            if is_new || is_untried && (self.sign.is_none() || self.due.is_some()) {
                self.due = self.due.into_iter().chain([now + sign.delay()]).min();
            }
            self.witness = sign.witness;
        }
        self.sign = sign;
    }

    /// A suspended job shows no sign and no progress, so its trouble stays open.
    pub fn ending(&mut self, witness: Condition, now: Instant, stall: Duration) -> Option<Ending> {
        self.has_moved |=
            self.sign.is_none() && witness == Condition::Moving && !self.ends_with_progress;
        self.over_at = match witness {
            _ if self.sign.is_some() => None,
            Condition::Exited => return Some(Ending::Exited),
            Condition::Moving if !self.ends_with_progress => None,
            Condition::Moving => self.over_at.or(Some(now + SURVIVAL)),
            Condition::Watched => self.over_at.or(Some(now + stall.max(MIN_ABSENCE))),
            Condition::Unknown => self.over_at.filter(|_| self.witness.is_rank),
        };
        self.over_at.filter(|at| *at <= now).map(|_| Ending::Resumed)
    }

    /// Notes that `report` is the verdict, which ends the gathering unless only that could show
    /// a recovery.
    pub fn settle(&mut self, report: &Report, stall: Duration) {
        (self.looks, self.due) = (0, None);
        let mut runs = report.findings.iter().filter_map(|it| it.batch.mpi.as_ref()).peekable();
        self.ends_with_progress = runs.peek().is_some();
        if runs.any(may_resume_unseen) {
            self.look_again(stall);
        }
    }

    /// Whether `report` has an MPI hang, and the verdict had none.
    pub fn is_superseded_by(&self, report: &Report) -> bool {
        !self.ends_with_progress && report.findings.iter().any(|it| it.batch.mpi.is_some())
    }

    /// For when the controller has not answered.
    pub fn retry(&mut self) {
        self.failures += 1;
        self.due = Some(Instant::now() + backoff::after_failure(self.failures));
    }

    pub fn look_again(&mut self, stall: Duration) {
        (self.looks, self.failures) = (self.looks + 1, 0);
        self.due = Some(Instant::now() + backoff::after_look(self.looks, stall));
    }
}

/// Some rank on another node could go on by itself, without a call completing on the first.
fn may_resume_unseen(run: &Job) -> bool {
    run.ranks.iter().any(|rank| rank.node != run.ranks[0].node && rank.state != RankState::Waiting)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::daemon::reporters::Trouble;
    use Condition::*;
    use monitor_core::job_record::Topic;

    /// The first ending when the sign has gone, and the witness is seen like this once a second.
    fn ending(is_rank: bool, conditions: &[Condition]) -> Option<Ending> {
        let mut episode = Episode::new(Witness { pid: 1, start_ticks: 0, is_rank });
        let start = Instant::now();
        let at = (0..).map(|second| start + Duration::from_secs(second));
        conditions.iter().zip(at).find_map(|(it, now)| episode.ending(*it, now, MIN_ABSENCE))
    }

    #[test]
    fn a_stall_long_after_a_verdict_without_mpi_is_gathered_again() {
        let (witness, now) = (Witness { pid: 1, start_ticks: 0, is_rank: true }, Instant::now());
        let sign = Sign {
            trouble: Trouble { job: 1, uid: 1, topic: Topic::Hang },
            witness,
            rank: 0,
            stall: MIN_ABSENCE,
        };
        let mut episode = Episode { incident: Some("1".into()), ..Episode::new(witness) };
        episode.settle(&Report::default(), MIN_ABSENCE);
        episode.follow(Some(sign.clone()), now);
        assert_eq!(episode.due, None);
        episode.follow(None, now);
        assert_eq!(episode.ending(Moving, now, MIN_ABSENCE), None);
        episode.follow(Some(sign), now);
        assert!(episode.due.is_some());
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
