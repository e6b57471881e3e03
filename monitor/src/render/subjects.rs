//! What a sentence calls a process, a job, a rank or an MPI call.

use super::types::Job;
use super::words;
use itertools::Itertools;
use monitor_core::mpi::calls::UNNAMED_CALL;
use monitor_core::mpi::groups;
use monitor_core::observation::activity::ProcessRef;
use monitor_core::observation::job::Membership;
use monitor_core::observation::process::Process;

pub const ANOTHER_USERS: &str = "another user's process";

/// "solver (4117; job 9, rank 3)"
pub fn process(process: &Process) -> String {
    format!("{} ({}{})", process.name, process.pid, membership(process.job.as_ref()))
}

/// "; job 4711, rank 3", or nothing if neither is known.
pub fn membership(member: Option<&Membership>) -> String {
    let job = member.and_then(|it| it.id.as_ref()).map(|id| format!("job {id}"));
    let rank = member.and_then(|it| it.rank).map(|rank| format!("rank {rank}"));
    match job.into_iter().chain(rank).join(", ") {
        words if words.is_empty() => words,
        words => format!("; {words}"),
    }
}

/// "munged (812)"
pub fn other_process(process: &ProcessRef) -> String {
    match process {
        ProcessRef::Named { pid, name } => format!("{name} ({pid})"),
        ProcessRef::Withheld => ANOTHER_USERS.into(),
    }
}

/// "job 4711, 4 ranks on 2 nodes"
pub fn run(job: &Job) -> String {
    let name = match (&job.key.id, job.ranks.first()) {
        (Some(id), _) => format!("job {id}"),
        (None, first) => first.map(|rank| rank.process.clone()).unwrap_or_default(),
    };
    let ranks = match job.size {
        Some(size) if job.lacks_ranks() => format!("{} of {size} ranks", job.ranks.len()),
        size => words::count(size.map_or(job.ranks.len(), |size| size as usize), "rank"),
    };
    let nodes = job.ranks.iter().map(|rank| &rank.node).unique().count();
    format!("{name}, {ranks} on {}", words::count(nodes, "node"))
}

/// "rank 0" or "ranks 1-3"
pub fn ranks(ranks: &[u32]) -> String {
    rank_list(ranks, "rank")
}

/// "Rank 0 is" or "Ranks 1-3 are"
pub fn ranks_are(ranks: &[u32]) -> String {
    format!("{} {}", rank_list(ranks, "Rank"), if ranks.len() == 1 { "is" } else { "are" })
}

fn rank_list(ranks: &[u32], noun: &str) -> String {
    const MAX_RANGES: usize = 4;
    let list = groups::ranges(ranks.iter().copied(), MAX_RANGES);
    let gaps = ranks.iter().tuple_windows().filter(|(one, next)| next.wrapping_sub(**one) != 1);
    match ranks.len() {
        1 => format!("{noun} {list}"),
        count if gaps.count() >= MAX_RANGES => format!("{count} ranks ({list})"),
        _ => format!("{noun}s {list}"),
    }
}

pub fn mpi_call(call: &str) -> &str {
    if call == UNNAMED_CALL { "an MPI call" } else { call }
}
