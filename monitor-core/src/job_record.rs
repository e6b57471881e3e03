//! What the daemon keeps about a batch job, beside the report from the job's nodes.

use crate::form::Form;
use crate::report::Report;
use crate::report::finding::{Finding, Kind};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobRecord {
    /// Slurm's plain number, also for an array's element.
    pub id: u32,
    pub occasion: Occasion,
    pub loss: Option<Loss>,
    pub ending: Option<Ending>,
    /// The process on this node by which the daemon tells whether the trouble goes on.
    pub witness: Option<Witness>,
    /// The deliveries that are still owed.
    pub unsent: Vec<Channel>,
    pub unkillable: Option<UnkillableStep>,
}

/// Why the daemon looked at the job, and what came of that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Occasion {
    Hang,
    Confinement,
    /// This node showed trouble, and some other node could not be asked.
    Incomplete,
    TimeLimit,
    UnkillableStep,
}

/// What an owner is told once. A confinement can last all of a job's life, and must not hide a hang.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    Hang,
    Confinement,
}

/// A lower bound on what the trouble has cost.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    pub cores: f64,
    pub seconds: f64,
    pub core_hours: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Resumed,
    /// The processes exited before they were seen to go on.
    Exited,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Witness {
    pub pid: u32,
    pub start_ticks: u64,
    /// It is a rank of a stalled run, rather than the process of a finding.
    pub is_rank: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    Notify,
    AdminComment,
    Command,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnkillableStep {
    /// A number, `batch`, `extern` or `interactive`.
    pub step: String,
    pub threads: Vec<SurvivingThread>,
    /// Threads beyond those listed.
    pub omitted: usize,
}

/// What the kernel says of a thread, which holds even when its process has no memory left.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SurvivingThread {
    pub pid: u32,
    pub tid: u32,
    pub name: String,
    /// The letter that `ps` shows.
    pub state: char,
    pub exiting: bool,
    /// Function names, innermost first.
    pub kernel_stack: Vec<String>,
}

impl Topic {
    pub fn of(kind: Kind) -> Option<Self> {
        match kind {
            Kind::Deadlock | Kind::AbandonedLock | Kind::MpiHang => Some(Self::Hang),
            Kind::CpuConfinement => Some(Self::Confinement),
            _ => None,
        }
    }

    pub fn findings<F: Form>(self, report: &Report<F>) -> impl Iterator<Item = &Finding<F>> {
        report.findings.iter().filter(move |finding| Self::of(finding.kind) == Some(self))
    }
}

impl Occasion {
    /// None unless it is a verdict.
    pub fn topic(self) -> Option<Topic> {
        match self {
            Self::Hang => Some(Topic::Hang),
            Self::Confinement => Some(Topic::Confinement),
            _ => None,
        }
    }
}

impl From<Topic> for Occasion {
    fn from(topic: Topic) -> Self {
        match topic {
            Topic::Hang => Self::Hang,
            Topic::Confinement => Self::Confinement,
        }
    }
}

impl JobRecord {
    pub fn new(id: u32, occasion: Occasion) -> Self {
        let (loss, ending, witness, unsent, unkillable) = Default::default();
        Self { id, occasion, loss, ending, witness, unsent, unkillable }
    }
}

impl Loss {
    pub fn new(cores: f64, seconds: f64) -> Self {
        let (cores, seconds) = (cores.max(0.0), seconds.max(0.0));
        Self { cores, seconds, core_hours: cores * seconds / 3600.0 }
    }

    /// Counts only the cores of the ranks and threads that are held up, since the rest of the job
    /// may be at work.
    pub fn of<F: Form>(topic: Topic, report: &Report<F>) -> Option<Self> {
        let runs = topic.findings(report).filter_map(|it| it.batch.mpi.as_ref()).collect_vec();
        let is_in_hung_run = |finding: &Finding<F>| {
            let key = finding.batch.job.as_ref().map(|member| member.key());
            runs.iter().any(|run| Some(&run.key) == key.as_ref())
        };
        let cores = topic.findings(report).map(|finding| match &finding.batch.mpi {
            Some(run) => {
                let members = report.processes.iter().filter_map(|it| it.job.as_ref());
                let grants = members.filter(|it| it.key() == run.key).map(|it| &it.grant.per_task);
                let per_rank = grants.flatten().map(|granted| granted.cpus).min().unwrap_or(1);
                (run.ranks.len() as f64 + f64::from(run.gone)) * f64::from(per_rank)
            }
            None if is_in_hung_run(finding) => 0.0,
            None => idled_cores(finding),
        });
        let seconds = topic.findings(report).map(|it| it.blocked_seconds).reduce(f64::min)?;
        Some(Self::new(cores.sum(), seconds))
    }
}

fn idled_cores<F: Form>(finding: &Finding<F>) -> f64 {
    if let Some(facts) = &finding.batch.confinement {
        let threads = finding.culprits.len() as f64;
        let usable = facts.granted.as_ref().map_or(threads, |it| threads.min(it.cpus.into()));
        return (usable - facts.allowed).max(0.0);
    }
    let threads = finding.culprits.iter().chain(&finding.victims).map(|thread| thread.id);
    let grant = finding.batch.job.as_ref().map(|member| &member.grant);
    let per_task = grant.and_then(|it| it.per_task.as_ref()).map_or(1, |granted| granted.cpus);
    // Processes that hold each other up, as over a pipe, may well be one task.
    threads.unique().count().min(per_task as usize) as f64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observation::ids::ThreadId;
    use crate::observation::job::{Grant, Granted, Membership};
    use crate::observation::process::Process;
    use crate::report::batch_facts::{Confinement, Limit};
    use crate::report::finding::ThreadFacts;
    use crate::report::job::{Job, Rank};

    fn member(cpus: u32) -> Option<Membership> {
        let per_task = Some(Granted { cpus, variable: String::new() });
        Some(Membership { grant: Grant { per_task, on_node: None }, ..Membership::default() })
    }

    fn finding(kind: Kind, threads: u32, blocked_seconds: f64) -> Finding {
        let thread = |tid| ThreadFacts { id: ThreadId { pid: 1, tid }, ..ThreadFacts::default() };
        let culprits = (0..threads).map(thread).collect();
        let mut finding =
            Finding { culprits, blocked_seconds, ..Finding::new(kind, &Process::default()) };
        finding.batch.job = member(4);
        finding
    }

    fn core_hours(topic: Topic, findings: Vec<Finding>) -> Option<f64> {
        let processes = vec![Process { job: member(4), ..Process::default() }];
        Some(Loss::of(topic, &Report { findings, processes, ..Report::default() })?.core_hours)
    }

    #[test]
    fn a_deadlock_costs_its_threads_within_the_grant_and_a_hung_run_all_its_ranks() {
        let deadlock = |threads| finding(Kind::Deadlock, threads, 3600.0);
        assert_eq!(core_hours(Topic::Hang, vec![deadlock(2)]), Some(2.0));
        assert_eq!(core_hours(Topic::Hang, vec![deadlock(9)]), Some(4.0));
        let mut hang = finding(Kind::MpiHang, 0, 1800.0);
        hang.batch.mpi = Some(Job { ranks: vec![Rank::default(); 3], ..Job::default() });
        assert_eq!(core_hours(Topic::Hang, vec![deadlock(2), hang]), Some(6.0));
        assert_eq!(core_hours(Topic::Confinement, vec![deadlock(2)]), None);
    }

    #[test]
    fn a_confinement_costs_the_granted_cores_that_it_cannot_use() {
        let mut confined = finding(Kind::CpuConfinement, 16, 3600.0);
        confined.batch.confinement = Some(Confinement {
            granted: Some(Granted { cpus: 8, variable: String::new() }),
            allowed: 1.0,
            cpus: String::new(),
            limit: Limit::Affinity,
            waiting_share: 0.9,
        });
        assert_eq!(core_hours(Topic::Confinement, vec![confined]), Some(7.0));
    }
}
