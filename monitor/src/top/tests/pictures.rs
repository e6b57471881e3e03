//! Made-up pictures, which go through the real rules.

use crate::probes::Level;
use crate::render::convert::ToText;
use crate::render::types::{Finding, Job, Rank, RankThread, Report};
use crate::render::verdict::wording;
use crate::top::picture::{Cost, Entry, EntryKind, EntryStatus, Origin, Picture};
use crate::top::source::tables;
use crate::top::subject::Subject;
use monitor_core::history::contention::Contention;
use monitor_core::history::snapshot::Snapshot;
use monitor_core::observation::activity::Activity;
use monitor_core::observation::distribution::Distribution;
use monitor_core::observation::events::{LockCounters, Role, Site, Weight};
use monitor_core::observation::job::JobKey;
use monitor_core::observation::lock::Acquisition;
use monitor_core::observation::stack::Stack;
use monitor_core::report::job::{RankState, Step};
use monitor_core::report::{VERSION, contention};
use monitor_core::rules;
use monitor_core::scene::{PID, Scene, label, lock_id, stack};
use monitor_core::thresholds::Thresholds;
use monitor_ebpf::timing::bucket;
use std::sync::Arc;
use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);

/// Threads 101 and 102 in a cycle, four behind them, one idle, and a lock that was busy before.
pub fn deadlock() -> Picture {
    of(|scene| {
        let mut scene = scene.waits(101, 2, 40.0).holds(101, 1).waits(102, 1, 41.0).holds(102, 2);
        scene = (103..=105).fold(scene, |scene, tid| scene.waits(tid, 1, 45.0));
        scene = scene.waits(106, 2, 50.0).asleep(PID, 1.0);
        let taken = Some(at(&["@pthread_mutex_lock", "begin_cloning", "clone_jobs"]));
        scene.lock(1).holders[0].acquired = Some(Acquisition { at: 39 * SECOND, stack: taken });
        scene.thread(PID).doing = Some(Activity::WaitingForConnection);
        scene.thread(PID).stack = Some(at(&["@accept", "main"]));
        for (tid, caller) in
            (101..).zip(["clone_jobs", "commit_job", "stat", "stat", "stat", "delete"])
        {
            let inner = if tid % 4 == 2 { "lock_array" } else { "is_array" };
            scene.thread(tid).stack =
                Some(at(&["@pthread_mutex_lock", inner, caller, "@start_thread"]));
        }
        scene
    })
}

/// What the rules make of a scene that has stood still for two looks.
pub fn of(fill: impl Fn(Scene) -> Scene) -> Picture {
    let mut snapshot = Snapshot::default();
    for time in [59.0, 60.0] {
        let mut scene = fill(Scene::at(time));
        scene.0.threads.values_mut().for_each(|thread| thread.name = "worker".into());
        snapshot.advance(scene.0);
    }
    let (past, thresholds) = (past(), Thresholds { long_hold: 5 * SECOND, stall: 10 * SECOND });
    let report = monitor_core::report::Report {
        version: VERSION,
        findings: rules::evaluate(&snapshot, thresholds),
        processes: snapshot.seen.processes.values().cloned().collect(),
        threads: monitor_core::report::threads::group(&snapshot, thresholds),
        contention: Some(contention::rank(&past, 60 * SECOND, Duration::ZERO)),
        ..Default::default()
    }
    .to_text();
    let cost = Cost { level: Level::Locks, uprobe_share: 0.004, own_share: 0.02, lost: 0, gaps: 0 };
    let (title, tables) = ("program (100)".into(), tables::of_scene(&snapshot, &past));
    Picture { title, origin: Origin::Probes(cost), report, tables, ..Picture::default() }
}

/// Rank 3 waits apart from the other seven.
pub fn hung_job() -> Picture {
    let rank = |rank: u32| {
        let names =
            if rank == 3 { ["MPI_Recv", "await_order"] } else { ["MPI_Barrier", "advance"] };
        let step = |(line, name): (usize, &str)| Step {
            function: name.into(),
            source: (line > 0).then(|| format!("solver.c:{}", line * 40)),
            ..Step::default()
        };
        let path = names.into_iter().chain(["main"]).enumerate().map(step).collect();
        let thread = RankThread {
            tid: 200 + rank,
            call: Some(names[0].into()),
            path,
            ..RankThread::default()
        };
        let (node, process, state) = ("n1".into(), "solver".into(), RankState::Waiting);
        let (pid, threads) = (200 + rank, vec![thread]);
        Rank { rank, node, pid, process, state, quiet_seconds: 12.0, threads, ..Rank::default() }
    };
    let ranks = (0..8).map(rank).collect();
    let job = Job { key: job_key(), size: Some(8), ranks, stall_seconds: 10.0, ..Job::default() };
    let mut picture = of(|scene| (200..208).fold(scene, Scene::running));
    let (finding, verdict) = rules::mpi_hang::evaluate(&job).unwrap();
    picture.report.findings.push(Finding { verdict: wording(&verdict, &finding), ..finding });
    picture.report.jobs.push(job);
    Picture { title: "job 4711".into(), ..picture }
}

pub fn node() -> Picture {
    let daemon = |name: &str, pid, threads| Entry {
        subject: Subject::Processes { pids: vec![pid], tree: false },
        name: name.into(),
        kind: EntryKind::Daemon,
        uid: 0,
        pids: vec![pid],
        threads,
        waiters: 0,
        findings: Vec::new(),
        status: EntryStatus::NoFinding,
    };
    let (deadlock, hang) = (deadlock().report.findings, hung_job().report.findings);
    let report = Report { findings: [&deadlock[..], &hang].concat(), ..Report::default() };
    let (subject, pids) = (Subject::Job(job_key()), (200..208).collect());
    let entries = vec![
        daemon("munged", 80, 4),
        Entry {
            subject,
            kind: EntryKind::Job,
            pids,
            findings: hang,
            ..daemon("job 4711 solver", 0, 8)
        },
        Entry { waiters: 6, findings: deadlock, ..daemon("program", PID, 7) },
    ];
    Picture { title: "n1".into(), origin: Origin::Node, report, entries, ..Picture::default() }
}

pub fn job_key() -> JobKey {
    JobKey { id: Some("4711".into()), ..JobKey::default() }
}

fn past() -> Contention {
    let mut past = Contention::default();
    for (lock, micros) in [(1, [40, 90, 100, 300]), (3, [3_000, 5_000, 6_000, 70_000])] {
        let mut waits = Distribution::default();
        for total in micros.map(Duration::from_micros) {
            let buckets = [(bucket(total.as_nanos() as u64), 1)].into();
            waits.merge(&Distribution { total, shortest: total, longest: total, buckets });
        }
        let (time, holds) = (waits.total, Distribution::default());
        let (label, lock) = (label(lock), lock_id(lock));
        let last_owner = None;
        past.add_counters(&LockCounters {
            lock,
            pid: PID,
            label,
            waits,
            estimated: false,
            holds,
            deepest_queue: 2,
            last_owner,
        });
        for (function, time) in [("save_state", time * 3 / 4), ("add_job", time / 4)] {
            let stack = at(&["@pthread_mutex_unlock", function, "serve"]);
            let site = Site { role: Role::Releaser, lock, stack, work: Default::default() };
            past.add_sample(site, Weight { time, events: 2.0, samples: 2 });
        }
    }
    past
}

fn at(functions: &[&str]) -> Arc<Stack> {
    let mut stack = stack(functions);
    for frame in stack.frames.iter_mut().filter(|frame| !frame.glibc) {
        (frame.file, frame.line) =
            (Some("src/array.c".into()), Some(frame.name().len() as u32 * 11));
    }
    stack.into()
}
