//! The threads and locks of a snapshot.

use super::trend::{Trend, Trends};
use crate::render::convert::ToText;
use crate::render::types::{HoldFacts, Report, ThreadFacts};
use crate::render::{subjects, words};
use crate::top::picture::{LockView, Tables, ThreadView};
use crate::top::subject::Subject;
use itertools::Itertools;
use monitor_core::history::contention::Contention;
use monitor_core::history::snapshot::Snapshot;
use monitor_core::observation::activity::Activity;
use monitor_core::observation::ids::{LockId, ThreadId};
use monitor_core::observation::job::JobKey;
use monitor_core::observation::thread::{State, Thread, Wait};
use monitor_core::report::contention::lock_row;
use monitor_core::report::evidence;
use std::collections::HashMap;

/// Beyond those that have a waiter now.
const MAX_LOCKS: usize = 500;

pub(super) fn of(snapshot: &Snapshot, contention: &Contention, trends: &Trends) -> Tables {
    let rate = |id| trends.of(id).map_or(0, |trend| (trend.waits_per_second() * 1e3) as u64);
    let busiest = contention.locks.iter().k_largest_by_key(MAX_LOCKS, |(id, figures)| {
        (rate(id) > 0, figures.waits.total, figures.holds.total)
    });
    let ids = snapshot.seen.locks.keys().chain(busiest.map(|(id, _)| id)).unique();
    let locks = ids.filter_map(|id| lock(snapshot, contention, trends.of(id), *id)).collect_vec();

    let holders = locks.iter().flat_map(|lock| &lock.holders);
    let living = holders.filter(|holder| !crate::top::picture::is_gone(holder));
    let holds = living.flat_map(|holder| holder.holds.iter().map(|hold| (holder.id, hold.clone())));
    let mut holds: HashMap<ThreadId, Vec<HoldFacts>> = holds.into_group_map();
    let threads = snapshot.seen.threads.values();
    let threads = threads.map(|it| thread(snapshot, it, holds.remove(&it.id).unwrap_or_default()));
    Tables { threads: threads.collect(), locks, cleared: Vec::new() }
}

/// The tables of a made-up snapshot.
#[cfg(test)]
pub fn of_scene(snapshot: &Snapshot, contention: &Contention) -> Tables {
    let mut trends = Trends::default();
    trends.advance(snapshot, contention);
    of(snapshot, contention, &trends)
}

pub(super) fn title(subject: &Subject, report: &Report) -> String {
    let named = report.processes.iter().filter(|process| !process.followed).collect_vec();
    match (subject, &named[..]) {
        (Subject::Job(JobKey { id: Some(_), .. }), _) | (_, []) => subject.words(),
        (_, [only]) => subjects::process(only),
        (_, [first, rest @ ..]) => {
            let more = words::count(rest.len(), "other");
            format!("{} ({}) and {more}", first.name, first.pid)
        }
    }
}

fn thread(snapshot: &Snapshot, thread: &Thread, holds: Vec<HoldFacts>) -> ThreadView {
    let idle = thread.doing.as_ref().is_some_and(Activity::is_idle);
    let state = match thread.state {
        State::Stopped => "stopped",
        State::Frozen => "frozen",
        State::Exited => "exited",
        State::Running if thread.lock_wait().is_some() => "spinning",
        State::Running => "running",
        _ if thread.lock_wait().is_some() => "blocked",
        State::Uninterruptible => "in I/O",
        State::Sleeping if idle => "idle",
        State::Sleeping => "asleep",
    };
    ThreadView {
        facts: ThreadFacts { holds, ..evidence::thread(snapshot, thread.id, Vec::new()).to_text() },
        state: state.into(),
        idle,
        seconds: Some(snapshot.waited(thread.id).as_secs_f64()).filter(|seconds| *seconds > 0.0),
        awaits: match thread.wait {
            Some(Wait::End { thread, .. }) => Some(thread),
            _ => None,
        },
    }
}

fn lock(
    snapshot: &Snapshot,
    contention: &Contention,
    trend: Option<&Trend>,
    id: LockId,
) -> Option<LockView> {
    let (seen, figures) = (snapshot.seen.locks.get(&id), contention.locks.get(&id));
    let label = seen.map(|it| &it.label).or(figures.map(|it| &it.label))?;
    let waiters = snapshot.waiters(id).collect_vec();
    let pid = figures.map(|it| it.pid).or(waiters.first().map(|it| it.pid)).unwrap_or_default();
    let mut view = LockView {
        waiters,
        figures: figures.map(|it| lock_row(it).to_text()),
        waits_per_second: figures.and(trend).map(Trend::waits_per_second),
        trend: trend.map(Trend::mean_waiters).unwrap_or_default(),
        ..LockView::new(format!("{id:?}"), pid, label.to_text())
    };
    if let Some(seen) = seen {
        let holders = seen.holders.iter().map(|holder| {
            let hold = evidence::hold(snapshot, id, label, holder);
            evidence::thread(snapshot, holder.thread, vec![hold]).to_text()
        });
        view.holders = holders.collect();
        view.unknown_holders = seen.unknown_holders;
        view.why_unknown = seen.why_unknown.to_text();
        view.candidates = seen.candidates.to_text();
    }
    Some(view)
}
