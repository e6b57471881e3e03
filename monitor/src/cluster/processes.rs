//! A job's processes on this node, where no scheduler can be asked for them.

use super::pbs;
use crate::process::{environment, read_text, table};
use monitor_core::mpi::identity;
use monitor_core::mpi::identity::Clues;
use std::os::unix::fs::MetadataExt;

pub struct Member {
    pub pid: u32,
    /// It has a rank's variables.
    pub is_ranked: bool,
}

/// The processes of the job with this ID, or else every rank of any run. A process can claim any
/// job ID, so if the job's owner is known, other users' processes are ignored.
pub fn search(id: Option<&str>, owner: Option<u32>) -> Vec<Member> {
    // A scheduler may adopt the login that started us into the job.
    let own = std::process::id();
    let ours: Vec<u32> = environment::ancestors(own).chain([own]).collect();
    let candidates = table::pids().into_iter().filter(|pid| !ours.contains(pid));
    let members = candidates.filter_map(|pid| {
        let uid = table::user(pid).filter(|uid| owner.is_none_or(|owner| owner == *uid))?;
        let (clues, _) = environment::job_clues(pid, pid)?;
        let member = identity::identify(&Clues {
            has_mpi: identity::claims_a_rank(&clues.environment),
            ..clues
        })?;
        let is_wanted = match id {
            Some(id) => member.id.is_some_and(|own| pbs::is_same_job(&own, id)),
            None => member.rank.is_some(),
        };
        let is_scheduler = uid == 0 && table::name(pid) == "slurmstepd";
        (is_wanted && !is_scheduler).then_some(Member { pid, is_ranked: member.rank.is_some() })
    });
    members.collect()
}

/// The same for every login to this machine, and for no other machine or container.
pub fn table_identity() -> Option<String> {
    let boot = read_text("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = std::fs::metadata("/proc/self/ns/pid").ok()?.ino();
    Some(format!("{}:{namespace}", boot.trim()))
}
