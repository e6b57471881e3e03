//! One node's part: its view of the job, by looking or by asking its daemon.

use crate::cli::flags::Analysis;
use crate::cli::{inspect, output};
use crate::cluster::answer::{self, NodeView};
use crate::cluster::errand::{Errand, Standing};
use crate::cluster::gather::is_root;
use crate::cluster::{processes, slurm};
use crate::daemon::socket::protocol::{MAX_PIDS, Processes};
use crate::daemon::socket::{DEFAULT_PATH, client};
use crate::probes::{self, INTERACTIVE, Level};
use crate::process::{environment, table};
use crate::render::types::{Job, Report};
use crate::render::verdict::wording;
use anyhow::{Result, anyhow, ensure};
use monitor_core::merge;
use monitor_core::plan::MIN_REST;
use monitor_core::report::VERSION;
use monitor_core::report::job::RankState;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const NEEDS_DAEMON: &str = "without root, a node needs `monitor daemon --allow-users`";
/// For each request, within the daemon's rate limit.
const PAUSE: Duration = Duration::from_millis(450);
/// How much longer than the stall the daemon may need, at its own pace.
const DAEMON_ALLOWANCE: Duration = Duration::from_secs(15);
/// For a daemon's errand. The ranks have been watched all along, and it will ask again.
const ERRAND_PATIENCE: Duration = Duration::from_secs(10);
/// A request fails if one of the job's processes has just exited, or began after the daemon's look.
const TRIES: usize = 12;

/// What started this part.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Started {
    /// As a step, so Slurm can list the job's processes.
    Srun,
    Login,
}

pub struct Request {
    pub started: Started,
    pub id: Option<String>,
    pub owner: Option<u32>,
    /// Only where a daemon asks.
    pub errand: Option<Errand>,
    pub socket: Option<PathBuf>,
}

pub fn answer(mut request: Request, analysis: Analysis) -> Result<()> {
    let uid = rustix::process::geteuid().as_raw();
    if uid != 0 {
        request.owner = Some(uid);
        let default = PathBuf::from(DEFAULT_PATH);
        request.socket = request.socket.or(check_access(&default).ok().map(|()| default));
    }
    let mut standing = Standing::default();
    let report = match &request.socket {
        Some(socket) => ask_daemon(&request, socket, analysis.stall(), &mut standing),
        None => look(&request, analysis),
    };
    let view = report.map_err(|error| format!("{error:#}")).map(|report| NodeView {
        process_table: processes::table_identity().filter(|_| request.started == Started::Login),
        report: Report { threads: Vec::new(), contention: None, ..report },
        standing,
    });
    let node = std::env::var("SLURMD_NODENAME").unwrap_or_else(|_| environment::node_name());
    output::print(&answer::encode(&node, &view)?)
}

impl Request {
    fn pids(&self) -> Result<Vec<u32>> {
        if let (Started::Srun, Some(id)) = (self.started, &self.id) {
            return slurm::processes(id);
        }
        let mut members = processes::search(self.id.as_deref(), self.owner);
        // The daemon refuses a request with any process that it does not watch, such as a proxy.
        if self.socket.is_some() && members.iter().any(|member| member.is_ranked) {
            members.retain(|member| member.is_ranked);
        }
        Ok(members.into_iter().map(|member| member.pid).collect())
    }
}

fn look(request: &Request, analysis: Analysis) -> Result<Report> {
    let probes = probes::Options { level: Level::Look, follow_forks: false, ..INTERACTIVE };
    let pids = request.pids()?;
    let mut session = analysis.watch(&[], probes, &[])?;
    pids.iter().for_each(|pid| session.host.add(*pid));
    let report = inspect::examine(&mut session)?;
    // Yama can keep users from their own processes.
    let is_refused = report.processes.is_empty() && pids.iter().any(|pid| table::is_alive(*pid));
    ensure!(!is_refused || is_root(), "cannot read the job's processes; {NEEDS_DAEMON}");
    Ok(report)
}

fn check_access(socket: &Path) -> Result<()> {
    rustix::fs::access(socket, rustix::fs::Access::WRITE_OK)
        .map_err(|error| anyhow!("cannot use {}: {error}; {NEEDS_DAEMON}", socket.display()))
}

/// The daemon says how long each rank has been quiet, so the asker's stall applies and not its own.
fn ask_daemon(
    request: &Request,
    socket: &Path,
    stall: Duration,
    standing: &mut Standing,
) -> Result<Report> {
    check_access(socket)?;
    let patience = request.errand.map_or(stall + DAEMON_ALLOWANCE, |_| ERRAND_PATIENCE);
    let (began, mut failures, mut first_answer) = (Instant::now(), 0, None);
    loop {
        let asked = Instant::now();
        let since_first = first_answer.map(|at| asked - at);
        match ask_once(request, socket, stall, standing) {
            Ok(report) if report.jobs.iter().all(|job| is_decided(job, since_first)) => {
                return Ok(report);
            }
            Ok(report) if request.errand.is_some_and(|it| rules_out_verdict(it, &report)) => {
                return Ok(report);
            }
            Ok(report) if began.elapsed() > patience => return Ok(report),
            Ok(_) => (failures, first_answer) = (0, first_answer.or(Some(Instant::now()))),
            Err(error) if failures == TRIES => return Err(error),
            Err(_) => failures += 1,
        }
    }
}

/// The first answer may tell of progress from before the question, such as the job's last step
/// before it hung. The daemon repeats it until its rest is over, and only then samples anew.
fn is_decided(job: &Job, since_first_answer: Option<Duration>) -> bool {
    let is_fresh = since_first_answer.is_some_and(|since| since + PAUSE >= MIN_REST);
    let progresses = job.ranks.iter().any(|rank| rank.state == RankState::Progressing);
    job.is_decided() && (is_fresh || !progresses)
}

/// A daemon that looks for a hang need not learn whether a rank outside MPI computes or sleeps, so
/// its step leaves a healthy job at once.
fn rules_out_verdict(errand: Errand, report: &Report) -> bool {
    let is_outside = |job: &Job| job.ranks.iter().any(|rank| rank.state == RankState::Sleeping);
    errand.offer.is_some() && report.jobs.iter().all(is_outside)
}

fn ask_once(
    request: &Request,
    socket: &Path,
    stall: Duration,
    standing: &mut Standing,
) -> Result<Report> {
    let mut pids = request.pids()?;
    pids.retain(|pid| {
        table::user(*pid).is_some_and(|it| request.owner.is_none_or(|own| own == it))
    });
    let mut reports = vec![Report { version: VERSION, ..Report::default() }];
    for pids in pids.chunks(MAX_PIDS) {
        std::thread::sleep(PAUSE);
        let mut report = match request.errand {
            Some(errand) => {
                let (report, reply) = client::errand(socket, errand, pids)?;
                *standing = reply.max(*standing);
                report
            }
            None => {
                let request = Processes { pids: pids.into(), all_threads: true, invite: false };
                client::processes(socket, &request)?.report
            }
        };
        report.jobs.iter_mut().for_each(|job| job.stall_seconds = stall.as_secs_f64());
        reports.push(report);
    }
    Ok(merge::merge(reports, Vec::new(), wording))
}

#[test]
fn progress_in_the_daemons_first_answer_decides_nothing() {
    use crate::render::types::Rank;
    let job = |state| Job { ranks: vec![Rank { state, ..Rank::default() }], ..Job::default() };
    assert!(!is_decided(&job(RankState::Progressing), None));
    assert!(is_decided(&job(RankState::Progressing), Some(MIN_REST)));
    assert!(is_decided(&job(RankState::Frozen), None));
}
