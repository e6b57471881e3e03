//! Threads, folded by stack.

use super::evidence;
use crate::form::{Form, Typed};
use crate::graph::wait_graph::{Node, WaitGraph};
use crate::history::snapshot::Snapshot;
use crate::observation::activity::{Activity, IdleWait, PythonWait};
use crate::observation::ids::Access;
use crate::observation::lock::Label;
use crate::observation::resource::Resource;
use crate::observation::stack::Stack;
use crate::observation::thread::{DaemonWork, Thread, Wait};
use crate::outlook::Outlook;
use crate::thresholds::Thresholds;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::sync::Arc;

/// Of those that a group's threads wait for.
const MAX_RESOURCES: usize = 8;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Group<F: Form = Typed> {
    pub pid: u32,
    pub tids: Vec<u32>,
    pub names: Vec<String>,
    pub doing: F::Phrase<Activity>,
    /// What they wait for, other than a lock, and who could end that.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaits: Vec<F::Phrase<Resource>>,
    /// Where their chain of waits ends. Reports from the first release do not say.
    #[serde(default)]
    pub outlook: Option<Outlook>,
    pub idle: bool,
    pub stopped: bool,
    /// The kind of lock or other primitive that they wait on.
    pub wait: Option<String>,
    /// The lock that they wait for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lock: Option<(Label<F>, Access)>,
    /// The shortest and longest time that one of them has waited or slept, at least.
    pub seconds: (f64, f64),
    pub stack: Option<Arc<Stack>>,
}

/// Those that are not idle come first, then the larger groups.
pub fn group(snapshot: &Snapshot, thresholds: Thresholds) -> Vec<Group> {
    let graph = WaitGraph::new(snapshot, thresholds);
    let outlook = |thread: &Thread| graph.outlook(Node::Thread(thread.id));
    let threads = snapshot.seen.threads.values();
    let alike = threads.into_group_map_by(|it| {
        (it.id.pid, &it.doing, it.lock_wait().map(|it| it.lock), &it.stack, outlook(it))
    });
    let groups = alike.into_values().map(|threads| {
        let first = threads[0];
        let ages = threads.iter().map(|thread| snapshot.waited(thread.id).as_secs_f64());

        Group {
            pid: first.id.pid,
            tids: threads.iter().map(|thread| thread.id.tid).collect(),
            names: threads.iter().map(|thread| thread.name.clone()).unique().collect(),
            doing: first.doing.clone().unwrap_or_default(),
            awaits: threads
                .iter()
                .flat_map(|it| evidence::resources(it))
                .unique()
                .take(MAX_RESOURCES)
                .collect(),
            outlook: Some(outlook(first)),
            idle: is_idle(first),
            stopped: first.is_suspended(),
            wait: wait_word(snapshot, first).map(String::from),
            lock: first.lock_wait().and_then(|wait| {
                Some((snapshot.seen.locks.get(&wait.lock)?.label.clone(), wait.access))
            }),
            seconds: ages.minmax().into_option().unwrap_or_default(),
            stack: first.stack.clone(),
        }
    });
    groups.sorted_by_key(|it| (it.pid, it.idle, Reverse(it.tids.len()), it.tids[0])).collect()
}

/// A thread that exists only to serve a request is not waiting for work: Slurm throttles requests
/// on a condition variable.
fn is_idle(thread: &Thread) -> bool {
    thread.doing.as_ref().is_some_and(Activity::is_idle)
        && !matches!(thread.daemon_work, Some(DaemonWork::Request { .. }))
}

fn wait_word(snapshot: &Snapshot, thread: &Thread) -> Option<&'static str> {
    Some(match thread.wait.as_ref()? {
        Wait::Lock(wait) => snapshot.seen.locks.get(&wait.lock)?.label.kind.word(),
        Wait::End { joins: true, .. } | Wait::Idle(IdleWait::Join) => "join",
        Wait::End { joins: false, .. } => "child",
        Wait::Idle(IdleWait::Python(wait)) => match wait {
            PythonWait::OtherThreads => "join",
            PythonWait::Barrier => "barrier",
            PythonWait::Semaphore | PythonWait::Permit | PythonWait::Signal => "semaphore",
            _ => "condition",
        },
        Wait::Idle(IdleWait::Condition) => "condition",
        Wait::Idle(IdleWait::Semaphore) => "semaphore",
        Wait::Idle(IdleWait::Barrier | IdleWait::OpenMpPool) => "barrier",
        Wait::Idle(IdleWait::Futex | IdleWait::Future) => "futex",
    })
}

#[test]
fn a_throttled_request_is_not_idle() {
    let mut thread =
        Thread { doing: Some(Activity::OnFutex(IdleWait::Condition)), ..Thread::default() };
    assert!(is_idle(&thread));
    thread.daemon_work = Some(DaemonWork::Request { limit: 255 });
    assert!(!is_idle(&thread));
}
