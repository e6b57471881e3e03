//! Threads and locks, pieced together from a report's findings, groups and figures.

use crate::render::types::{Finding, Group, Label, LockRef, Queue, Report, ThreadFacts, WantFacts};
use crate::top::picture::{LockView, Tables, ThreadView, is_gone};
use monitor_core::observation::ids::ThreadId;
use monitor_core::observation::lock::Place;
use monitor_core::report::finding::Kind;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
struct Pieces {
    threads: BTreeMap<ThreadId, ThreadView>,
    locks: BTreeMap<String, LockView>,
}

/// `queues` are the daemon's latest look.
pub fn tables(report: &Report, queues: &[Queue]) -> Tables {
    let mut pieces = Pieces::default();
    // Findings can be from different moments, and the worst is the one to keep whole.
    for finding in report.findings.iter().filter(|it| it.kind != Kind::LockOrder) {
        pieces.add_finding(finding);
    }
    report.threads.iter().for_each(|group| pieces.add_group(report, group));
    queues.iter().for_each(|queue| pieces.add_queue(queue));
    if let Some(ranking) = &report.contention {
        for row in &ranking.locks {
            let lock = pieces.lock(row.pid, &row.label);
            let rate = row.waits as f64 / ranking.recorded_seconds;
            (lock.figures, lock.waits_per_second) =
                (Some(row.clone()), rate.is_finite().then_some(rate));
        }
    }
    let Pieces { threads, locks } = pieces;
    let (threads, locks) = (threads.into_values().collect(), locks.into_values().collect());
    Tables { threads, locks, cleared: Vec::new() }
}

impl Pieces {
    fn add_finding(&mut self, finding: &Finding) {
        let all = || finding.culprits.iter().chain(&finding.victims).chain(&finding.other_threads);
        let mut added = BTreeSet::new();
        for facts in all().filter(|facts| !is_gone(facts)) {
            self.threads.entry(facts.id).or_insert_with(|| {
                added.insert(facts.id);
                let state = if facts.wants.is_some() { "blocked" } else { "" }.into();
                let seconds = facts.wants.as_ref().map(|want| want.seconds);
                ThreadView { facts: facts.clone(), state, seconds, ..ThreadView::default() }
            });
        }
        for (index, facts) in finding.locks.iter().enumerate() {
            let label = &facts.label;
            let uses = |it: &&ThreadFacts| it.wants.as_ref().is_some_and(|it| it.lock.is(label));
            let lock = self.lock(all().find(uses).map_or(finding.pid, |it| it.id.pid), label);
            if !lock.waiters.is_empty() {
                continue;
            }
            let holders = facts.holders.iter().map(|id| {
                let known = all().find(|thread| thread.id == *id).cloned();
                let mut holder = known.unwrap_or(ThreadFacts { id: *id, ..Default::default() });
                holder.holds.retain(|hold| hold.lock.is(label));
                holder
            });
            lock.holders = holders.collect();
            lock.unknown_holders = facts.unknown_holders;
            lock.why_unknown.clone_from(&facts.why_unknown);
            let candidates = finding.candidates.iter().filter(|_| index == 0);
            lock.candidates = candidates.map(|it| (it.thread.id, it.reason.clone())).collect();
            // In an old report, a name that two locks share does not say which one a thread wants.
            let namesakes = || finding.locks.iter().filter(|it| it.label.name == label.name);
            if label.id.is_some() || namesakes().count() == 1 {
                lock.waiters =
                    all().filter(uses).map(|it| it.id).filter(|id| added.contains(id)).collect();
            }
        }
    }

    fn add_group(&mut self, report: &Report, group: &Group) {
        let process = report.processes.iter().find(|process| process.pid == group.pid);
        let state = match () {
            () if group.stopped => "stopped",
            () if group.lock.is_some() => "blocked",
            () if group.idle => "idle",
            () => "busy",
        };
        for id in group.tids.iter().map(|tid| ThreadId { pid: group.pid, tid: *tid }) {
            let seconds = Some(group.seconds.0).filter(|seconds| *seconds > 0.0);
            if let Some(known) = self.threads.get_mut(&id) {
                if known.state.is_empty() && known.facts.stack == group.stack {
                    (known.state, known.idle, known.seconds) = (state.into(), group.idle, seconds);
                }
                continue;
            }
            let wants = group.lock.as_ref().map(|(label, access)| {
                self.lock(group.pid, label).waiters.push(id);
                let lock = LockRef::to(label);
                WantFacts {
                    lock,
                    access: *access,
                    seconds: group.seconds.0,
                    ..WantFacts::default()
                }
            });
            let facts = ThreadFacts {
                id,
                // The group does not say which thread has which name.
                name: if let [only] = &group.names[..] { only.clone() } else { String::new() },
                process: process.map(|process| process.name.clone()).unwrap_or_default(),
                doing: Some(group.doing.clone()),
                // As with the names, it is not said which thread needs what.
                awaits: if group.tids.len() == 1 || group.awaits.len() == 1 {
                    group.awaits.clone()
                } else {
                    Vec::new()
                },
                stack: group.stack.clone(),
                wants,
                ..ThreadFacts::default()
            };
            let (state, idle) = (state.into(), group.idle);
            self.threads.insert(id, ThreadView { facts, state, idle, seconds, awaits: None });
        }
    }

    fn add_queue(&mut self, queue: &Queue) {
        if !self.lock(queue.pid, &queue.lock).holders.is_empty() {
            return;
        }
        let holders = queue.holders.iter().map(|id| {
            // A daemon of the first release tells who holds it, and nothing more.
            let holds = queue.holds.iter().filter(|(holder, _)| holder == id);
            let holds = Vec::from_iter(holds.map(|(_, hold)| hold.clone()));
            let thread = self.threads.get_mut(id).map(|thread| &mut thread.facts);
            let known = thread.map(|facts| {
                facts.holds.extend(holds.clone());
                facts.clone()
            });
            ThreadFacts { id: *id, holds, ..known.unwrap_or_default() }
        });
        let holders = holders.collect();
        self.lock(queue.pid, &queue.lock).holders = holders;
    }

    fn lock(&mut self, pid: u32, label: &Label) -> &mut LockView {
        let key = label.id.clone().unwrap_or_else(|| match label.place {
            Place::Global | Place::Heap => format!("{pid} {:?} {}", label.address, label.name),
            Place::Shared | Place::File => label.name.clone(),
        });
        self.locks.entry(key.clone()).or_insert_with(|| LockView::new(key, pid, label.clone()))
    }
}

#[test]
fn a_hold_is_shown_as_the_daemon_told_it_or_not_at_all() {
    use crate::render::convert::ToText;
    use monitor_core::history::snapshot::Snapshot;
    use monitor_core::observation::ids::Access;
    use monitor_core::observation::lock::Evidence;
    use monitor_core::report::recent::Recent;
    use monitor_core::scene::Scene;
    let (mut history, mut snapshot) = (Recent::default(), Snapshot::default());
    snapshot.advance(Scene::at(2.0).reads(1, 8, 0.5).waits(2, 8, 1.0).0);
    history.push(&snapshot);
    let holds = |queues: &[Queue]| {
        let holder = tables(&Report::default(), queues).locks.remove(0).holders.remove(0);
        Vec::from_iter(holder.holds.iter().map(|hold| (hold.access, hold.known)))
    };
    assert_eq!(holds(&history.queues().to_text()), [(Access::Read, Evidence::Observed)]);
    assert_eq!(holds(&[Queue { holds: Vec::new(), ..history.queues()[0].to_text() }]), []);
}
