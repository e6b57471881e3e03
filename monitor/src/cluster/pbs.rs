//! What `qstat` says of a job. OpenPBS and Torque print the same form.

use super::{Allocation, JobState, hosts, output};
use crate::process::accounts;
use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use std::process::Command;

/// `4711`, `4711.server`, `4711[2].server`, or old Torque's `4711-2.server`.
pub fn is_id(id: &str) -> bool {
    let (number, server) = id.split_once('.').unwrap_or((id, ""));
    number.starts_with(|it: char| it.is_ascii_digit())
        && number.chars().all(|it| it.is_ascii_digit() || "[]-".contains(it))
        && server.chars().all(|it| it.is_ascii_alphanumeric() || "._-@".contains(it))
}

/// The server's name is optional, and is spelt with or without its domain.
pub fn is_same_job(one: &str, other: &str) -> bool {
    one.split('.').next() == other.split('.').next()
}

pub fn find(id: &str) -> Result<Allocation> {
    ensure!(is_id(id), "`{id}` is not a PBS job ID; give one as `qstat` shows it, such as 4711");
    ensure!(!id.contains("[]"), "{id} is a whole array; name one element, as `qstat -t` does");
    let listing = output(Command::new("qstat").args(["-f", id]));
    parse(&listing.with_context(|| format!("cannot find job {id}"))?, accounts::uid)
        .with_context(|| format!("cannot understand `qstat -f {id}`; name the nodes with --hosts"))
}

fn parse(listing: &str, uid_of: impl Fn(&str) -> Option<u32>) -> Result<Allocation> {
    // Long values are broken anywhere, and go on after a tab.
    let listing = listing.replace("\n\t", "");
    let id = listing.lines().find_map(|line| line.strip_prefix("Job Id: "));
    let id = id.map(str::trim).filter(|id| is_id(id)).context("it has no job ID")?;
    // The first is the server's. A variable of the owner's, printed later, can imitate a line.
    let attribute = |name: &str| {
        let mut pairs =
            listing.lines().filter_map(|line| line.strip_prefix("    ")?.split_once(" = "));
        pairs.find(|(key, _)| *key == name).map(|(_, value)| value.trim())
    };
    let state = match attribute("job_state").context("it has no job_state")? {
        "R" => JobState::Running,
        "S" | "U" => JobState::Suspended,
        "Q" | "H" | "W" | "T" => JobState::Other("queued".into()),
        "C" | "E" | "F" | "X" => JobState::Other("ending or over".into()),
        other => JobState::Other(format!("in state {other}")),
    };
    let user = attribute("euser").or_else(|| attribute("Job_Owner")?.split('@').next());
    // `n1/0*2+n2/0` in OpenPBS, `n1/0-3,6+n2/0` in Torque. A node may be there many times.
    let chunks = attribute("exec_host").into_iter().flat_map(|hosts| hosts.split('+'));
    let nodes = chunks.filter_map(|chunk| chunk.split('/').next()).unique().map(hosts::checked);
    Ok(Allocation {
        id: id.into(),
        state,
        uid: user.and_then(uid_of),
        gid: None,
        nodes: nodes.try_collect()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPENPBS: &str = "Job Id: 12[3].head.site\n    Job_Owner = user1@login\n    job_state = R\n    \
                           exec_host = n1/0*2+n1/1*2+node-\n\t2/0*2\n    exec_vnode = (n1:ncpus=2)\n";
    const TORQUE: &str = "Job Id: 7.head\n    Job_Owner = root@login\n    job_state = S\n    \
                          exec_host = n1/0-3,\n\t6+n2/0+n1/7\n    euser = user1\n";

    fn job(listing: &str) -> Result<Allocation> {
        parse(listing, |name| (name == "user1").then_some(1001))
    }

    #[test]
    fn both_dialects_give_each_node_once() {
        let nodes = |names: [&str; 2]| names.map(String::from).to_vec();
        let (uid, gid) = (Some(1001), None);
        let (id, state) = ("12[3].head.site".into(), JobState::Running);
        let expected = Allocation { id, state, uid, gid, nodes: nodes(["n1", "node-2"]) };
        assert_eq!(job(OPENPBS).unwrap(), expected);
        let (id, state) = ("7.head".into(), JobState::Suspended);
        let expected = Allocation { id, state, uid, gid, nodes: nodes(["n1", "n2"]) };
        assert_eq!(job(TORQUE).unwrap(), expected);
    }

    #[test]
    fn fuzz_qstat() {
        crate::fuzz::text(1000, &[OPENPBS, TORQUE], |text| {
            let Ok(job) = job(text) else { return false };
            assert!(is_id(&job.id) && job.nodes.iter().all(|it| hosts::checked(it).is_ok()));
            true
        });
    }
}
