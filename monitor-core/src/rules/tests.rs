use super::*;
use crate::graph::wait_graph::WaitGraph;
use crate::history::snapshot::Snapshot;
use crate::ledger::{Change, Ledger};
use crate::observation::ids::{Access, ThreadId};
use crate::observation::lock::Presence;
use crate::observation::thread::State;
use crate::report::finding::Kind::*;
use crate::report::finding::{Finding, Kind, ThreadFacts};
use crate::scene::{Scene, id};
use crate::thresholds::Thresholds;
use crate::{Time, ledger, scene};
use itertools::Itertools;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::collections::BTreeSet;
use std::time::Duration;

const LIMITS: Thresholds =
    Thresholds { long_hold: Duration::from_secs(5), stall: Duration::from_secs(10) };

fn findings_of(looks: impl IntoIterator<Item = Scene>) -> Vec<Finding> {
    let mut snapshot = Snapshot::default();
    looks.into_iter().for_each(|look| snapshot.advance(look.0));
    evaluate(&snapshot, LIMITS)
}

/// Each finding as its kind, culprits and victims.
#[track_caller]
fn check(looks: impl IntoIterator<Item = Scene>, expected: &[(Kind, &[u32], &[u32])]) {
    let tids = |threads: &[ThreadFacts]| threads.iter().map(|it| it.id.tid).collect_vec();
    let found = findings_of(looks)
        .iter()
        .map(|it| (it.kind, tids(&it.culprits), tids(&it.victims)))
        .collect_vec();
    let expected =
        expected.iter().map(|(kind, a, b)| (*kind, a.to_vec(), b.to_vec())).collect_vec();
    assert_eq!(found, expected);
}

/// One look each second, from 100 s on.
fn seconds(count: u32, scene: impl Fn(Scene, u32) -> Scene) -> impl Iterator<Item = Scene> {
    (0..count).map(move |second| scene(Scene::at(100.0 + f64::from(second)), second))
}

#[test]
fn a_cycle_is_a_deadlock_at_once_and_takes_in_everything_behind_it() {
    let cycle = Scene::at(100.0).holds(1, 10).waits(1, 20, 99.9).holds(2, 20).waits(2, 10, 99.9);
    let behind = cycle.holds(3, 30).waits(3, 10, 99.9).waits(4, 30, 99.9).joins(5, 1, 0.0);
    check([behind], &[(Deadlock, &[1, 2], &[3, 4])]);
}

#[test]
fn a_cycle_through_a_timeout_must_outlast_the_threshold() {
    let cycle = |since| {
        Scene::at(100.0).holds(1, 10).waits(1, 20, since).holds(2, 20).waits_with(
            2,
            10,
            since,
            |it| it.timed = true,
        )
    };
    check([cycle(99.0)], &[]);
    check([cycle(90.0)], &[(Deadlock, &[1, 2], &[])]);
}

#[test]
fn a_chain_through_a_join_ends_at_the_last_holder() {
    let chain =
        Scene::at(100.0).waits(1, 10, 90.0).holds(2, 10).joins(2, 3, 90.0).waits(3, 20, 99.0);
    check([chain.holds(4, 20).asleep(4, 80.0)], &[(LongHold, &[4], &[1, 2, 3])]);
}

#[test]
fn a_holder_that_is_passing_through_another_lock_stays_the_culprit() {
    let looks = seconds(7, |scene, second| {
        let passing = 99.9 + f64::from(second);
        scene
            .waits(1, 10, 50.0)
            .holds(2, 10)
            .waits(2, 20, passing)
            .holds(3 + second, 20)
            .running(3 + second)
    });
    check(looks, &[(LongHold, &[2], &[1])]);
}

#[test]
fn a_running_holder_is_blamed_only_after_it_has_been_watched() {
    let looks = |count| seconds(count, |scene, _| scene.waits(1, 10, 0.0).holds(2, 10).running(2));
    check(looks(5), &[]);
    check(looks(6), &[(LongHold, &[2], &[1])]);
}

#[test]
fn the_same_owner_at_every_look_is_no_long_hold_if_the_waiter_keeps_waking() {
    let looks = seconds(20, |scene, second| {
        scene.waits(1, 10, 99.9 + f64::from(second)).holds(2, 10).running(2)
    });
    check(looks, &[]);
}

#[test]
fn a_waiter_that_keeps_retrying_is_blocked_if_the_holder_never_runs() {
    let looks = seconds(7, |scene, second| {
        scene.waits(1, 10, 99.9 + f64::from(second)).holds(2, 10).asleep(2, 99.0)
    });
    check(looks, &[(LongHold, &[2], &[1])]);
}

#[test]
fn a_stopped_waiter_is_not_blocked() {
    let scene = Scene::at(100.0).waits(1, 10, 0.0).holds(2, 10).asleep(2, 0.0);
    check([scene.with(|it| it.thread(1).state = State::Stopped)], &[]);
}

#[test]
fn an_owner_that_has_gone_must_be_seen_twice() {
    let looks = |count| {
        seconds(count, |scene, _| {
            scene
                .waits(1, 10, 0.0)
                .holds(2, 10)
                .with(|it| it.lock(10).holders[0].presence = Presence::Exited)
        })
    };
    check(looks(1), &[]);
    check(looks(2), &[(AbandonedLock, &[2], &[1])]);
}

/// Threads 1 to 6 take lock 10 in turn, a second each.
fn queue(scene: Scene, second: u32) -> Scene {
    let head = 1 + second;
    (head + 1..=6).fold(scene.holds(head, 10).running(head), |scene, tid| {
        scene.waits(tid, 10, 90.0 + f64::from(tid) / 10.0)
    })
}

#[test]
fn a_moving_queue_is_a_convoy_and_owns_the_writers_that_its_readers_starve() {
    let writer = |scene: Scene| scene.waits_with(9, 20, 90.0, |it| it.access = Access::Write);
    let traced = |scene, second| {
        (1 + second..=6).fold(queue(scene, second), |it, tid| it.reads(tid, 20, 90.0))
    };
    check(
        seconds(2, |scene, second| writer(traced(scene, second))),
        &[(Convoy, &[2], &[3, 4, 5, 6, 9])],
    );

    let with_reader = |state: fn(Scene) -> Scene| {
        let scenes = seconds(2, |it, second| state(writer(traced(it, second)).reads(7, 20, 90.0)));
        Vec::from_iter(findings_of(scenes).iter().map(|finding| finding.kind))
    };
    assert_eq!(with_reader(|it| it.running(7)), [Convoy], "it is on its way through the queue");
    assert_eq!(with_reader(|it| it.asleep(7, 90.0)), [LongHold, Convoy]);

    let steady = seconds(2, |scene, second| writer(queue(scene, second)).unknown_readers(20, 5));
    let [convoy] = &findings_of(steady)[..] else { panic!("not one finding") };
    assert!(convoy.kind == Convoy && convoy.inferred && convoy.victims.len() == 5);
}

#[test]
fn the_last_of_a_queue_is_no_long_holder_unless_it_stays() {
    let reader = |at| Scene::at(at).reads(2, 20, 90.0).waits(9, 20, 90.0);
    let looks =
        |last: f64| [reader(100.0).waits(2, 10, 90.0).holds(1, 10), reader(100.2), reader(last)];
    check(looks(100.6), &[]);
    check(looks(101.3), &[(LongHold, &[2], &[9])]);
    let brief = [reader(100.0).waits(2, 10, 99.9).holds(1, 10), reader(100.2)];
    check(brief, &[(LongHold, &[2], &[9])]);
}

#[test]
fn a_shrinking_convoy_keeps_its_longest_queue_and_learns_its_slow_section() {
    let look = |scene, second| {
        let function = if second < 2 { "parse_request" } else { "run_hook" };
        let stack = Some(scene::stack(&[function]).into());
        queue(scene, second).with(|scene| scene.thread(1 + second).stack = stack)
    };
    let mut ledger = Ledger::default();
    for looks in 2..=5 {
        ledger.update(findings_of(seconds(looks, look)), Time::from_secs(looks.into()));
    }
    let [convoy] = &ledger.all()[..] else { panic!("not one finding") };
    let section = convoy.slow_section.as_ref().unwrap();
    assert_eq!((convoy.victims.len(), section.seen, section.looks), (4, 3, 5));
    assert_eq!(section.stack.frames[0].name(), "run_hook");
}

#[test]
fn overlapping_readers_starve_a_writer_only_if_all_of_them_are_known() {
    let looks = |unknown| {
        seconds(3, move |scene, second| {
            let scene = scene.waits_with(9, 20, 90.0, |it| it.access = Access::Write);
            scene.reads(1 + second % 2, 20, 99.9 + f64::from(second)).unknown_readers(20, unknown)
        })
    };
    check(looks(0), &[(Starvation, &[1, 2], &[9])]);
    check(looks(1), &[(StuckWait, &[], &[9])]);
}

#[test]
fn a_finding_keeps_its_id_as_its_kind_and_root_change_and_then_clears() {
    let hold = Scene::at(100.0).waits(1, 20, 90.0).holds(2, 20).asleep(2, 90.0);
    let cycle = Scene::at(101.0).waits(1, 20, 90.0).holds(2, 20).holds(1, 10).waits(2, 10, 100.5);
    let mut ledger = Ledger::default();
    let mut changes = Vec::new();
    for (second, findings) in
        [(0, findings_of([hold])), (1, findings_of([cycle])), (2, vec![]), (4, vec![])]
    {
        ledger.update(findings, Time::from_secs(second));
        changes.extend(ledger.take_changes().into_iter().map(|change| match change {
            Change::Opened(it) => (second, Some(it.kind), it.id),
            Change::Cleared(id) => (second, None, id),
        }));
    }
    let id = changes[0].2.clone();
    assert_eq!(
        changes,
        [(0, Some(LongHold), id.clone()), (1, Some(Deadlock), id.clone()), (4, None, id)]
    );
    assert_eq!(ledger.all().iter().map(|it| it.kind).collect_vec(), [Deadlock]);
}

#[test]
fn looks_that_are_alike_across_a_gap_prove_no_long_hold() {
    let retrying = |at: f64| {
        let scene = Scene::at(at).running(1).holds(1, 10);
        let scene = scene.waits_with(2, 10, at - 0.1, |wait| wait.timed = true);
        scene.with(|scene| scene.lock(10).last_release = Some(Time::ZERO))
    };
    check((100..=110).map(|at| retrying(at.into())), &[(LongHold, &[1], &[2])]);
    check([100.0, 110.0].map(retrying), &[]);
}

#[test]
fn a_finding_survives_one_unclear_look_after_a_gap() {
    let held = findings_of([Scene::at(100.0).asleep(1, 0.0).holds(1, 10).waits(2, 10, 0.0)]);
    let mut ledger = Ledger::default();
    let mut update = |findings, second| {
        ledger.update(findings, Time::from_secs(second));
        ledger.take_changes()
    };
    assert_eq!(update(held, 100).len(), 1);
    assert!(update(Vec::new(), 200).is_empty());
    assert!(matches!(update(Vec::new(), 201)[..], [Change::Cleared(_)]));
}

#[test]
fn a_convoy_is_announced_when_its_slow_section_is_known_or_after_a_while() {
    let looks_until_announced = |slow_section| {
        let convoy = Finding { slow_section, ..findings_of(seconds(2, queue)).remove(0) };
        let mut ledger = Ledger::default();
        ledger.update(vec![convoy], Time::ZERO);
        (1..100).find(|_| !ledger.take_changes().is_empty())
    };
    assert_eq!([Some(Default::default()), None].map(looks_until_announced), [Some(1), Some(9)]);
}

#[test]
fn cleared_findings_beyond_the_limit_are_counted() {
    let held =
        findings_of([Scene::at(100.0).asleep(1, 0.0).holds(1, 10).waits(2, 10, 0.0)]).remove(0);
    let count = ledger::MAX_CLEARED + 5;
    let many = (0..count).map(|id| Finding { id: id.to_string(), ..held.clone() });
    let mut ledger = Ledger::default();
    ledger.update(many.collect(), Time::ZERO);
    for second in 1..5 {
        ledger.update(Vec::new(), Time::from_secs(second));
    }
    assert_eq!((ledger.all().len(), ledger.dropped), (ledger::MAX_CLEARED, 5));
    ledger.forget_cleared(|_| true);
    assert!(ledger.all().is_empty());
}

#[test]
fn a_chain_of_thousands_does_not_overflow_the_stack() {
    let start = Scene::at(100.0).asleep(5000, 0.0);
    let chain = (1..5000)
        .fold(start, |scene, tid| scene.waits(tid, tid.into(), 0.0).holds(tid + 1, tid.into()));
    let [finding] = &findings_of([chain])[..] else { panic!("not one finding") };
    assert_eq!((finding.culprits[0].id.tid, finding.victims.len()), (5000, 4999));
}

/// The threads that can reach one another, by brute force.
fn naive_cycles(edges: &[(u32, u32)]) -> BTreeSet<BTreeSet<ThreadId>> {
    let mut reach: BTreeSet<(u32, u32)> = edges.iter().copied().collect();
    for _ in edges {
        let longer = reach
            .iter()
            .cartesian_product(edges)
            .filter(|(a, b)| a.1 == b.0)
            .map(|(a, b)| (a.0, b.1));
        reach.extend(longer.collect_vec());
    }
    let mates = |from: u32| {
        reach
            .iter()
            .filter(|it| it.0 == from && reach.contains(&(it.1, from)))
            .map(|it| id(it.1))
            .collect()
    };
    edges.iter().map(|edge| mates(edge.0)).filter(|mates: &BTreeSet<_>| !mates.is_empty()).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_cycle_finder_agrees_with_brute_force(edges in prop::collection::vec((0..10u32, 0..10u32), 0..16)) {
        // Each thread wants to write a lock that its blockers read.
        let mut scene = Scene::at(100.0);
        for (from, to) in edges.iter().unique() {
            scene = scene.reads(*to, (*from).into(), 0.0).waits(*from, (*from).into(), 99.0);
        }
        let mut snapshot = Snapshot::default();
        snapshot.advance(scene.0);
        let found = WaitGraph::new(&snapshot, LIMITS).cycles();
        prop_assert_eq!(found.into_iter().map(BTreeSet::from_iter).collect::<BTreeSet<_>>(), naive_cycles(&edges));
    }

    /// Thread N holds lock N, and has long waited for some lock or slept.
    #[test]
    fn every_blocked_thread_is_in_exactly_one_finding(wants in prop::collection::vec(prop::option::of(0..8u32), 8)) {
        let edges = (0..).zip(&wants).filter_map(|(tid, lock)| Some((tid, (*lock)?))).collect_vec();
        let mut scene = (0..8).fold(Scene::at(100.0), |scene, tid| scene.asleep(tid, 0.0));
        scene = edges.iter().fold(scene, |scene, (tid, lock)| scene.waits(*tid, (*lock).into(), 0.0));
        scene = edges.iter().map(|edge| edge.1).unique().fold(scene, |scene, lock| scene.holds(lock, lock.into()));
        let findings = findings_of([scene]);

        let listed = findings.iter().flat_map(|it| it.culprits.iter().chain(&it.victims)).map(|it| it.id.tid);
        let involved = edges.iter().flat_map(|edge| [edge.0, edge.1]).unique();
        prop_assert_eq!(listed.sorted().collect_vec(), involved.sorted().collect_vec());
        let deadlocks = findings.iter().filter(|it| it.kind == Deadlock);
        let deadlocks = deadlocks.map(|it| it.culprits.iter().map(|it| it.id).collect());
        prop_assert_eq!(deadlocks.collect::<BTreeSet<_>>(), naive_cycles(&edges));
    }
}
