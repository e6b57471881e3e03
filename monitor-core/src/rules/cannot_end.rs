//! A process that has called `exit`, or has crashed, and is still there.

use super::common;
use crate::Time;
use crate::history::snapshot::Snapshot;
use crate::observation::activity::{Activity, Descriptor, DescriptorOperation};
use crate::observation::crash::Signal;
use crate::observation::ids::ThreadId;
use crate::observation::thread::Ending;
use crate::report::evidence;
use crate::report::finding::{Finding, Kind};
use crate::report::verdict::Verdict;
use crate::thresholds::Thresholds;
use itertools::Itertools;

/// Adds one finding for each such process. Another finding that explains the thread gets the signal instead.
pub fn evaluate(snapshot: &Snapshot, thresholds: Thresholds, findings: &mut Vec<Finding>) {
    let signal = |id: &ThreadId| match snapshot.seen.threads.get(id)?.ending.as_ref()? {
        Ending::FatalSignal(name) => {
            Some(Signal { name: name.clone(), address: None, sender: None, message: None })
        }
        Ending::Exit { .. } => None,
    };
    for finding in findings.iter_mut() {
        finding.signal =
            finding.culprits.iter().chain(&finding.victims).find_map(|it| signal(&it.id));
    }
    let explained = common::threads_in(findings);
    // It takes a while to see that no data moves.
    let is_proven = |id: &ThreadId| {
        signal(id).is_some()
            || snapshot.age(snapshot.endings[id].watched_since) >= thresholds.overtaking()
    };
    let overdue = candidates(snapshot)
        .filter(|(id, since)| snapshot.age(*since) >= thresholds.long_hold && is_proven(id));
    let first = overdue
        .sorted_by_key(|(id, since)| (id.pid, !explained.contains(id), *since))
        .unique_by(|(id, _)| id.pid);
    for (id, since) in first.filter(|(id, _)| !explained.contains(id)) {
        let thread = &snapshot.seen.threads[&id];
        let is_here =
            |it: &Finding| it.culprits.iter().chain(&it.victims).any(|it| it.id.pid == id.pid);
        // The threads that an exit handler waits for, and has not woken, are part of this finding.
        let unwoken = findings
            .extract_if(.., |it| it.kind == Kind::StuckWait && it.locks.is_empty() && is_here(it));
        let victims = unwoken.flat_map(|it| it.victims).collect_vec();
        if let Some(cause) = findings
            .iter_mut()
            .find(|it| is_here(it))
            .filter(|_| signal(&id).is_none() && victims.is_empty())
        {
            cause.other_threads.push(evidence::thread(snapshot, id, Vec::new()));
            continue;
        }
        findings.extend(common::stall(snapshot, &[thread], &[], Verdict::CannotEnd).map(
            |finding| Finding {
                // Unless nothing can wake what it waits for, the handler may only be slow.
                inferred: signal(&id).is_none() && victims.is_empty(),
                signal: signal(&id),
                blocked_seconds: snapshot.age(since).as_secs_f64(),
                victims,
                ..finding
            },
        ));
    }
}

/// Each with the time since which it has got no further.
pub fn candidates(snapshot: &Snapshot) -> impl Iterator<Item = (ThreadId, Time)> {
    let counts = |id: &ThreadId| {
        let thread = &snapshot.seen.threads[id];
        // A rank in `MPI_Finalize` waits for the others.
        let is_rank = snapshot
            .seen
            .processes
            .get(&id.pid)
            .and_then(|it| it.job.as_ref())
            .is_some_and(|job| job.mpi);
        !matches!(thread.ending, Some(Ending::Exit { .. }))
            || !is_rank && !thread.doing.as_ref().is_some_and(may_await_user)
    };
    snapshot.endings.iter().filter(move |(id, _)| counts(id)).map(|(id, it)| (*id, it.since))
}

/// Programs wait at exit for their pager to read their output, or to end, or for a key.
fn may_await_user(doing: &Activity) -> bool {
    let is_device =
        |it: &Descriptor| matches!(it, Descriptor::File(file) if file.path.starts_with("/dev/"));
    match doing {
        Activity::WaitingForChild { .. }
        | Activity::OnDescriptor {
            operation: DescriptorOperation::Write,
            descriptor: Descriptor::Pipe { .. } | Descriptor::Socket { .. },
        } => true,
        Activity::OnDescriptor { descriptor, .. } => is_device(descriptor),
        Activity::Polling(all) => all.iter().any(is_device),
        _ => false,
    }
}
