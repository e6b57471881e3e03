//! What this node's own watch says of the Slurm jobs on it.

use super::backoff;
use crate::cluster::slurm_steps::Step;
use crate::daemon::Shared;
use crate::daemon::discovery::GroupKind;
use crate::daemon::reporters::Trouble;
use crate::daemon::view::{Task, View};
use crate::process::{freezer, table};
use monitor_core::job_record::{Topic, Witness};
use monitor_core::report::finding::Kind;
use monitor_core::report::job::{Job, RankState};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// As shares of the stall. The other nodes may have begun to count a rest and a sample later.
const LAG: f64 = 0.15;
/// Jobs that hang together, as when a file server dies, are gathered over this long.
const SPREAD: f64 = 0.2;
/// A finding waits until the run that it holds up has stalled too, so that one verdict has both.
const FINDING_AGE: f64 = 1.4;
/// For each doubling of the rank, so that the lowest usually gathers before any other begins.
const TURN: f64 = 0.03;

#[derive(Default)]
pub struct Node {
    views: Vec<(Arc<View>, Duration)>,
    /// By pid.
    members: BTreeMap<u32, Member>,
}

pub struct Member {
    pub task: Task,
    /// None if no `slurmstepd` started it, whatever its environment says.
    pub step: Option<Step>,
    pub stall: Duration,
}

/// A reason to gather a job.
#[derive(Clone)]
pub struct Sign {
    pub trouble: Trouble,
    pub witness: Witness,
    pub rank: u32,
    pub stall: Duration,
}

/// What has become of a witness.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    Exited,
    /// A rank of its run gets on.
    Moving,
    /// It is watched and free to run, so the lack of a finding means something.
    Watched,
    Unknown,
}

impl Node {
    pub fn refresh(&mut self, shared: &Shared) {
        let groups = shared.groups().into_iter().filter(|it| it.key.kind != GroupKind::Guests);
        self.views = groups.map(|group| (group.view(), group.key.settings.stall)).collect();
        let mut earlier = std::mem::take(&mut self.members);
        for (view, stall) in &self.views {
            for (pid, task) in &view.tasks {
                let known =
                    earlier.remove(pid).filter(|it| it.task.start_ticks == task.start_ticks);
                let step = known.map_or_else(|| Step::of(*pid), |known| known.step);
                self.members.insert(*pid, Member { task: *task, step, stall: *stall });
            }
        }
    }

    pub fn has_jobs(&self) -> bool {
        self.members().next().is_some()
    }

    pub fn members(&self) -> impl Iterator<Item = (u32, &Member, &Step)> {
        self.members.iter().filter_map(|(pid, it)| Some((*pid, it, it.step.as_ref()?)))
    }

    /// For each trouble, the sign that calls for the earliest gather.
    pub fn signs(&self) -> BTreeMap<Trouble, Sign> {
        let runs = self.runs().filter(|run| calls_for_gather(run));
        let runs = runs.filter_map(|run| self.sign(run.ranks.first()?.pid, Topic::Hang, true));
        let notices = self.views.iter().flat_map(|(view, _)| &view.open);
        let notices = notices.filter(|it| it.kind != Kind::MpiHang);
        let findings = notices.filter_map(|it| self.sign(it.pid, Topic::of(it.kind)?, false));
        let mut signs = Vec::from_iter(runs.chain(findings));
        signs.sort_by_key(|sign| std::cmp::Reverse(sign.delay()));
        signs.into_iter().map(|sign| (sign.trouble, sign)).collect()
    }

    /// The ID of the finding that a run which is wholly on this node already has.
    pub fn mpi_hang_of(&self, witness: Witness) -> Option<&str> {
        let run = self.run_of(witness)?;
        let mut notices = self.views.iter().flat_map(|(view, _)| &view.open);
        let is_rank = |pid| run.ranks.iter().any(|rank| rank.pid == pid);
        Some(&notices.find(|it| it.kind == Kind::MpiHang && is_rank(it.pid))?.id)
    }

    pub fn condition(&self, witness: Witness) -> Condition {
        let Witness { pid, start_ticks, is_rank } = witness;
        let is_same = table::stat(pid).is_some_and(|stat| stat.starttime == start_ticks);
        let moves = |state| matches!(state, RankState::Progressing | RankState::Computing);
        if !is_same || !table::tids(pid).into_iter().any(table::is_alive) {
            Condition::Exited
        } else if is_rank {
            let ranks = self.run_of(witness).into_iter().flat_map(|run| &run.ranks);
            if ranks.map(|it| it.state).any(moves) { Condition::Moving } else { Condition::Unknown }
        } else if !self.members.contains_key(&pid)
            || table::is_stopped(pid)
            || freezer::is_frozen(pid)
        {
            Condition::Unknown
        } else {
            Condition::Watched
        }
    }

    fn runs(&self) -> impl Iterator<Item = &Job> {
        self.views.iter().flat_map(|(view, _)| &view.runs)
    }

    fn run_of(&self, witness: Witness) -> Option<&Job> {
        self.runs().find(|run| run.ranks.iter().any(|rank| rank.pid == witness.pid))
    }

    fn sign(&self, pid: u32, topic: Topic, is_rank: bool) -> Option<Sign> {
        let Member { task, step, stall } = self.members.get(&pid)?;
        Some(Sign {
            trouble: Trouble { job: step.as_ref()?.job, uid: task.uid, topic },
            witness: Witness { pid, start_ticks: task.start_ticks, is_rank },
            rank: task.rank.unwrap_or(0),
            stall: *stall,
        })
    }
}

impl Sign {
    /// From when it is first seen until the job is gathered.
    pub fn delay(&self) -> Duration {
        let age = if self.witness.is_rank { LAG } else { FINDING_AGE };
        let turn = TURN * (f64::from(self.rank) + 1.0).log2();
        self.stall.mul_f64(age + SPREAD * backoff::share_of(self.trouble.job) + turn)
    }
}

/// A run hangs only if rank 0 has stalled too, so its node can speak for all. If it is among the
/// ranks that have died, any node that has lost a rank may be that one.
fn calls_for_gather(run: &Job) -> bool {
    let may_lead = run.gone > 0 || run.ranks.first().is_some_and(|first| first.rank == 0);
    let may_hang = run.partial || run.ranks.iter().any(|rank| rank.state.waits_in_mpi());
    may_lead && may_hang && run.have_all_stalled()
}

#[test]
fn only_the_node_of_rank_0_or_of_a_dead_rank_gathers_a_stalled_run() {
    use monitor_core::report::job::Rank;
    let calls = |rank, state, quiet_seconds, gone| {
        let ranks = vec![Rank { rank, state, quiet_seconds, ..Rank::default() }];
        calls_for_gather(&Job { ranks, gone, stall_seconds: 5.0, partial: true, ..Job::default() })
    };
    assert!(calls(0, RankState::Waiting, 5.0, 0) && calls(1, RankState::Waiting, 5.0, 1));
    assert!(!calls(1, RankState::Waiting, 5.0, 0) && !calls(0, RankState::Waiting, 4.0, 0));
    assert!(!calls(0, RankState::Computing, 5.0, 0) && !calls(0, RankState::Frozen, 5.0, 0));
}
