//! The requests about whole jobs.

use super::answer;
use super::privacy::Peer;
use super::protocol::{MAX_PIDS, Reply};
use crate::cluster::errand::{Errand, Standing};
use crate::daemon::incidents::{Head, SavedVerdict};
use crate::daemon::reporters::Trouble;
use crate::daemon::{Shared, lock};
use crate::process::identity::sole_credentials;
use crate::process::{read_text, table};
use crate::render::types::Report;
use anyhow::{Result, ensure};
use itertools::Itertools;
use monitor_core::job_record::{JobRecord, Occasion, SurvivingThread, UnkillableStep};
use monitor_core::report::VERSION;

/// The latest of one job.
const MAX_VERDICTS: usize = 8;
const MAX_THREADS: usize = 64;
const MAX_KERNEL_FRAMES: usize = 12;

pub fn errand(errand: Errand, pids: &[u32], peer: Peer, shared: &Shared) -> Result<Reply> {
    let Errand { job, uid, gid, offer } = errand;
    ensure!(pids.len() <= MAX_PIDS, "name up to {MAX_PIDS} processes");
    ensure!(peer.uid == 0 || peer.uid == uid, "only root may ask on another user's behalf");
    let reader = if peer.uid == 0 { Peer { uid, gid } } else { peer };
    let report = answer::of_job(pids, reader, shared)?;
    let standing = offer.map_or(Standing::Accepted, |offer| {
        let gives_finding = offer.topic.findings(&report).next().is_some();
        let trouble = Trouble { job, uid, topic: offer.topic };
        lock(&shared.reporters).hear(trouble, offer.turn, gives_finding)
    });
    Ok(Reply::Errand { report: report.into(), standing })
}

/// Another user's job gets the same reply as a job of which nothing was saved.
pub fn saved(job: u32, peer: Peer, shared: &Shared) -> Result<Reply> {
    let fits = |it: &Head| it.is_about_job(job) && (peer.uid == 0 || it.uid == Some(peer.uid));
    let heads = shared.incidents.job_heads(fits).into_iter().tail(MAX_VERDICTS);
    Ok(Reply::Saved(heads.filter_map(|head| shared.incidents.load(&head)).collect()))
}

pub fn unkillable(
    job: u32,
    step: String,
    pids: &[u32],
    peer: Peer,
    shared: &Shared,
) -> Result<Reply> {
    ensure!(peer.uid == 0, "only root may save an unkillable step; Slurm runs the program as root");
    let ids = pids.iter().flat_map(|pid| table::tids(*pid).into_iter().map(|tid| (*pid, tid)));
    let mut living = ids.filter(|(_, tid)| table::is_alive(*tid));
    let threads = living.by_ref().filter_map(surviving_thread).take(MAX_THREADS).collect();
    let unkillable = Some(UnkillableStep { step, threads, omitted: living.count() });

    let users = pids.iter().filter_map(|pid| table::user(*pid)).filter(|uid| *uid != 0);
    let owner = users.dedup().exactly_one().ok();
    let group =
        pids.iter().find_map(|pid| sole_credentials(*pid).filter(|it| Some(it.uid) == owner));
    let reader = Peer { uid: owner.unwrap_or(0), gid: group.map_or(u32::MAX, |it| it.gid) };
    // The kernel's word is worth saving even if the look fails.
    let report = answer::of_job(pids, reader, shared);
    let report = report.unwrap_or_else(|_| Report { version: VERSION, ..Report::default() });

    let record = JobRecord { unkillable, ..JobRecord::new(job, Occasion::UnkillableStep) };
    let verdict = SavedVerdict::new(record, owner, report);
    shared.incidents.put(&verdict, shared.config().jobs.verdict_dir.as_deref());
    Ok(Reply::Saved(vec![verdict]))
}

fn surviving_thread((pid, tid): (u32, u32)) -> Option<SurvivingThread> {
    let stat = table::stat(tid)?;
    // Each line is like "[<0>] request_wait_answer+0x12f/0x210 [fuse]".
    let stack = read_text(format!("/proc/{tid}/stack")).unwrap_or_default();
    let frames = stack.lines().filter_map(|line| line.split([' ', '+']).nth(1));
    let frames = frames.filter(|name| !name.starts_with("0x")).take(MAX_KERNEL_FRAMES);
    let mut kernel_stack = Vec::from_iter(frames.map(String::from));
    if kernel_stack.is_empty() {
        kernel_stack.extend(table::wait_channel(tid));
    }
    let exiting = table::is_exiting(tid);
    Some(SurvivingThread { pid, tid, name: stat.comm, state: stat.state, exiting, kernel_stack })
}
