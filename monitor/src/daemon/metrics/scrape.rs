//! The series about targets.

use super::families::{Families, Family};
use super::ranks::RankCounts;
use super::{Metrics, Target, capped, own, ranks};
use crate::daemon::discovery::GroupKind;
use crate::daemon::notice::Notice;
use crate::daemon::role::Audience;
use crate::daemon::view::{ProbeState, Queue, View};
use crate::daemon::{Shared, lock};
use itertools::{Itertools, iproduct};
use monitor_core::report::finding::Kind;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

const FINDINGS: Family = ("lockmon_findings", "Findings that are open now.");
const OPENED: Family = ("lockmon_findings_opened_total", "Findings that opened or changed kind.");
const LATEST: Family =
    ("lockmon_finding_info", "The lock and function of the open, or else the latest, finding.");
const BY_USER: Family = ("lockmon_user_findings", "Open findings in users' processes, by owner.");
const PROCESSES: Family = ("lockmon_target_processes", "Processes that are watched now.");
const RESTARTS: Family = ("lockmon_target_restarts_total", "Times a new process took over.");
const CRASHES: Family = ("lockmon_target_crashes_total", "Processes that died of a fatal signal.");
const WAITS: Family = ("lockmon_lock_wait_seconds", "How long threads slept waiting for a lock.");
const HOLDS: Family = ("lockmon_lock_hold_seconds", "How long a lock was held; needs uprobes.");
const WAITERS: Family = ("lockmon_lock_waiters", "Threads that wait for a lock now.");
const OLDEST_WAIT: Family = ("lockmon_oldest_wait_seconds", "The age of the oldest present wait.");
const OLDEST_HOLD: Family =
    ("lockmon_oldest_hold_seconds", "The age of the oldest hold that a thread waits behind.");
const BLAME: Family =
    ("lockmon_blame_seconds_total", "Waiting caused by holders in an activity, from samples.");
const STATE: Family = ("lockmon_probe_state", "1 for the state that a target's probes are in.");
const LOOKED: Family = ("lockmon_last_look_timestamp_seconds", "When a look last succeeded.");

pub(in crate::daemon) fn render(shared: &Shared) -> prometheus::Result<String> {
    let claims = lock(&shared.claims).clone();
    let groups = shared.groups().into_iter().filter(|it| it.key.kind != GroupKind::Guests);
    // A failed group lists no processes, so take its targets from the claims too.
    let groups = groups.filter(|it| !it.is_stopping()).map(|group| {
        let claimed = claims.values().filter(|claim| claim.group == group.key);
        let view = group.view();
        let names = claimed.map(|claim| &claim.target).chain(view.targets.keys());
        (names.cloned().collect(), view)
    });
    let groups: Vec<(BTreeSet<String>, Arc<View>)> = groups.collect();
    let metrics: Metrics = {
        let mut metrics = lock(&shared.metrics);
        groups.iter().flat_map(|(names, _)| names).for_each(|name| _ = metrics.target(name));
        metrics.clone()
    };
    let mut out = Families::default();
    for (name, target) in &metrics.targets {
        let open = groups.iter().flat_map(|(_, view)| &view.open);
        add_findings(
            &mut out,
            name,
            target,
            &open.filter(|it| it.role.target == *name).collect_vec(),
        );
        let views = groups.iter().filter(|(names, _)| names.contains(name));
        let views = views.map(|(_, view)| &**view).collect_vec();
        add_locks(&mut out, name, target, &views);
        add_health(&mut out, name, &views);
        out.add(RESTARTS, &[("target", name)], target.restarts as f64);
    }
    let runs = groups.iter().flat_map(|(_, view)| &view.runs).map(RankCounts::of).collect_vec();
    ranks::add(&mut out, runs.iter());
    own::add(&mut out, &metrics, shared);
    out.encode()
}

fn add_findings(out: &mut Families, name: &str, target: &Target, open: &[&Notice]) {
    for (kind, audience) in iproduct!(Kind::ALL, [Audience::Admin, Audience::User]) {
        let labels = [("kind", kind.word()), ("target", name), ("audience", audience.word())];
        let alike = || open.iter().filter(|it| it.kind == kind && it.role.audience == audience);
        out.add(FINDINGS, &labels, alike().count() as f64);
        out.add(OPENED, &labels, target.opened.get(&(kind, audience)).map_or(0.0, |it| *it as f64));
        if audience == Audience::User {
            let mut owners = BTreeMap::<String, f64>::new();
            alike().for_each(|notice| *capped(&mut owners, notice.owner()) += 1.0);
            for (uid, count) in owners {
                out.add(BY_USER, &[&labels[..], &[("uid", &uid)]].concat(), count);
            }
        } else if let Some(it) = alike().next().copied().or(target.latest.get(&kind)) {
            let names = [("lock", &*it.lock), ("function", &it.function)];
            out.add(LATEST, &[&labels[..2], &names].concat(), 1.0);
        }
    }
    let crashes = target.opened.iter().filter(|((kind, _), _)| *kind == Kind::Crash);
    out.add(CRASHES, &[("target", name)], crashes.map(|(_, count)| count).sum::<u64>() as f64);
}

fn add_locks(out: &mut Families, name: &str, target: &Target, views: &[&View]) {
    for (family, series) in [(WAITS, &target.waits), (HOLDS, &target.holds)] {
        for (lock, distribution) in series {
            out.add_histogram(family, &[("target", name), ("lock", lock)], distribution);
        }
    }
    for (activity, time) in &target.blame {
        out.add(BLAME, &[("target", name), ("activity", activity)], time.as_secs_f64());
    }
    let queues = views.iter().flat_map(|view| &view.queues).filter(|((it, _), _)| it == name);
    let mut waiters: BTreeMap<_, f64> = target.waits.keys().map(|it| (it.clone(), 0.0)).collect();
    for ((_, lock), queue) in queues.clone() {
        *capped(&mut waiters, lock.clone()) += queue.waiters as f64;
    }
    for (lock, count) in waiters {
        out.add(WAITERS, &[("target", name), ("lock", &lock)], count);
    }
    let oldest = |age: fn(&Queue) -> std::time::Duration| {
        queues.clone().map(|(_, queue)| age(queue)).max().unwrap_or_default().as_secs_f64()
    };
    out.add(OLDEST_WAIT, &[("target", name)], oldest(|queue| queue.oldest_wait));
    out.add(OLDEST_HOLD, &[("target", name)], oldest(|queue| queue.oldest_hold));
}

fn add_health(out: &mut Families, name: &str, views: &[&View]) {
    let processes: usize = views.iter().filter_map(|view| view.targets.get(name)).sum();
    out.add(PROCESSES, &[("target", name)], processes as f64);
    let state =
        |view: &&View| if view.unreadable.contains(name) { ProbeState::Failed } else { view.state };
    let Some(worst) = views.iter().map(state).max() else { return };
    for (state, word) in ProbeState::WORDS {
        out.add(STATE, &[("target", name), ("state", word)], f64::from(state == worst));
    }
    let looked = views.iter().map(|view| view.looked_at).min().flatten();
    if let Some(time) = looked.and_then(|at| at.duration_since(UNIX_EPOCH).ok()) {
        out.add(LOOKED, &[("target", name)], time.as_secs_f64());
    }
}
