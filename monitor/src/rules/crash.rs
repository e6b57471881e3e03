//! A fatal signal, with the locks held at that moment.

use super::finding::{Finding, HoldFacts, Kind, LockFacts, LockRef, ThreadFacts};
use super::{evidence, words};
use crate::model::crash::{Crash, LastHold, LastThread};
use crate::model::lock::{Evidence, Presence};
use itertools::Itertools;

pub fn explain(crash: &Crash) -> Option<Finding> {
    let (faulting, others) = crash.threads.split_first()?;
    let signal = &crash.signal;
    let place =
        faulting.stack.site().map(|site| format!(" in {}", site.name())).unwrap_or_default();
    let mut summary = match (signal.sender, signal.address) {
        (Some(pid), _) => format!("killed by {} from pid {pid}", signal.name),
        (_, Some(address)) => format!("died of {} at address {address:#x}{place}", signal.name),
        _ => format!("died of {}{place}", signal.name),
    };
    if !faulting.holds.is_empty() {
        let locks = words::list(faulting.holds.iter().map(|hold| &hold.label.name), 3);
        summary += &format!(", while thread {} held {locks}", faulting.id.tid);
    }
    let mut advice = match signal.sender {
        Some(_) => "the signal came from outside, so the thread that took it may be blameless.",
        None => "keep this report for whoever maintains the program.",
    }
    .to_owned();
    if !crash.holds_traced {
        advice += " Which locks were held is unknown; --probes locks or --deep records that.";
    }

    let holds = crash
        .threads
        .iter()
        .flat_map(|thread| thread.holds.iter().map(|it| (&it.label, thread.id)));
    let locks = holds.into_group_map().into_iter().sorted_by_key(|(label, _)| label.address);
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
        id: evidence::id(&crash.process, None, faulting.id.tid) + "-crash",
        culprits: vec![facts(faulting)],
        other_threads: others.iter().map(facts).collect(),
        locks: locks
            .map(|(label, holders)| LockFacts { holders, ..LockFacts::new(label.clone()) })
            .collect(),
        signal: Some(signal.clone()),
        summary,
        advice,
        ..Finding::new(Kind::Crash, &crash.process)
    })
}

fn hold(hold: &LastHold) -> HoldFacts {
    HoldFacts {
        lock: LockRef::to(&hold.label),
        access: hold.access,
        seconds: hold.held.as_secs_f64(),
        known: Evidence::Observed,
        presence: Presence::Alive,
        taken_at: Some(hold.taken_at.clone()),
        leaked: false,
    }
}
