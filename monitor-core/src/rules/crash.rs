//! A fatal signal, with the locks held at that moment.

use super::common;
use crate::observation::crash::{Crash, LastHold, LastThread};
use crate::observation::lock::Presence;
use crate::report::finding::{Finding, HoldFacts, Kind, LockFacts, LockRef, ThreadFacts};
use crate::report::verdict::Verdict;
use itertools::Itertools;

pub fn explain(crash: &Crash) -> Option<Finding> {
    let (faulting, others) = crash.threads.split_first()?;
    let holds = crash
        .threads
        .iter()
        .flat_map(|thread| thread.holds.iter().map(|it| (&it.label, thread.id)));
    let locks = holds
        .into_group_map()
        .into_iter()
        .sorted_by_key(|(label, _)| (label.address, label.id, label.kind));
    let facts = |thread: &LastThread| ThreadFacts {
        id: thread.id,
        name: thread.name.clone(),
        process: crash.process.name.clone(),
        work: thread.work.clone(),
        stack: Some(thread.stack.clone()),
        holds: thread.holds.iter().map(hold).collect(),
        ..ThreadFacts::default()
    };
    Some(Finding {
        id: common::finding_id(&crash.process, None, faulting.id.tid) + "-crash",
        culprits: vec![facts(faulting)],
        other_threads: others.iter().map(facts).collect(),
        locks: locks
            .map(|(label, holders)| LockFacts { holders, ..LockFacts::new(label.clone()) })
            .collect(),
        signal: Some(crash.signal.clone()),
        verdict: Verdict::Crash { holds_traced: crash.holds_traced },
        ..Finding::new(Kind::Crash, &crash.process)
    })
}

fn hold(hold: &LastHold) -> HoldFacts {
    HoldFacts {
        lock: LockRef::to(&hold.label),
        access: hold.access,
        seconds: hold.held.as_secs_f64(),
        known: hold.known,
        presence: Presence::Alive,
        taken_at: hold.taken_at.clone(),
        leaked: false,
    }
}
