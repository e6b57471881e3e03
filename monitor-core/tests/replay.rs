//! The engine on captures of real hangs. `tests/e2e/captures.rs` makes them.

use monitor_core::capture::{Codec, Header, Record};
use monitor_core::engine::Engine;
use monitor_core::observation::lock_name::LockName;
use monitor_core::report::finding::{Finding, Kind, ThreadFacts};
use std::io::Read;

struct Expected {
    capture: &'static str,
    kind: Kind,
    /// The innermost function of the program's own that each thread is in, sorted and each once.
    culprits: &'static [&'static str],
    victims: &'static [&'static str],
    /// The names of its locks that are global variables, sorted.
    locks: &'static [&'static str],
}

const fn case(
    capture: &'static str,
    kind: Kind,
    [culprits, victims, locks]: [&'static [&'static str]; 3],
) -> Expected {
    Expected { capture, kind, culprits, victims, locks }
}

const CASES: &[Expected] = &[
    case("abandoned_lock", Kind::AbandonedLock, [&[], &["any_wait"], &["peers_lock"]]),
    case("convoy", Kind::Convoy, [&["case_nap_ms"], &["run_plugin"], &["plugin_mutex"]]),
    case("cpu_confinement", Kind::CpuConfinement, [&["crunch"], &[], &[]]),
    case("crash", Kind::Crash, [&["mark_node"], &[], &["agenda_mutex", "nodes_lock"]]),
    case("deadlock", Kind::Deadlock, [&["any_wait"], &["any_wait"], &["north_lock", "south_lock"]]),
    case("deadlock_across_processes", Kind::Deadlock, [&["post_reply", "post_request"], &[], &[]]),
    case(
        "deadlock_at_a_barrier",
        Kind::Deadlock,
        [&["add_share", "wait_under_lock"], &["reach_barrier"], &["totals_mutex"]],
    ),
    case("deadlock_over_a_pipe", Kind::Deadlock, [&["collect_output", "print_listing"], &[], &[]]),
    case("fault_handler", Kind::Stalled, [&["case_nap_ms"], &[], &[]]),
    case("lost_wakeup", Kind::StuckWait, [&[], &["await_work"], &[]]),
    case("pool_used_up", Kind::Stalled, [&["serve_client"], &["ask"], &[]]),
    case("stopped_reader", Kind::Stalled, [&["feed_reader"], &["print_listing"], &[]]),
    case("lock_order", Kind::LockOrder, [&[], &[], &["quotas_lock", "users_lock"]]),
    case(
        "long_hold_behind_a_child",
        Kind::LongHold,
        [&["save_state"], &["query_state"], &["state_mutex"]],
    ),
    case(
        "long_hold_behind_a_socket",
        Kind::LongHold,
        [&["call_silent_peer"], &["query_state"], &["state_mutex"]],
    ),
    case("long_hold_on_a_file", Kind::LongHold, [&["case_park"], &["lock_file"], &[]]),
    case("mpi_hang", Kind::MpiHang, [&[], &[], &[]]),
    case("stalled", Kind::Stalled, [&[], &[], &[]]),
    case(
        "starvation",
        Kind::Starvation,
        [&["case_nap_ms"], &["rewrite_catalog"], &["catalog_rwlock"]],
    ),
    case("stuck_wait", Kind::StuckWait, [&[], &["any_wait"], &["table_lock"]]),
];

#[test]
fn each_capture_gives_its_one_finding() {
    for case in CASES {
        let findings = replay(case.capture);
        let [finding] = &findings[..] else { panic!("{}: {findings:#?}", case.capture) };
        let found =
            (finding.kind, sites(&finding.culprits), sites(&finding.victims), globals(finding));
        let expected = (case.kind, case.culprits.into(), case.victims.into(), case.locks.into());
        assert_eq!(found, expected, "{}", case.capture);
    }
}

#[test]
fn every_kind_and_every_capture_has_a_case() {
    for kind in Kind::ALL {
        assert!(CASES.iter().any(|case| case.kind == kind), "no capture shows {kind:?}");
    }
    assert_eq!(std::fs::read_dir("tests/captures").unwrap().count(), CASES.len());
}

#[test]
fn a_replay_is_the_same_each_time() {
    for case in CASES {
        let [first, second] = [(); 2].map(|()| format!("{:?}", replay(case.capture)));
        assert!(first == second, "{}", case.capture);
    }
}

fn replay(name: &str) -> Vec<Finding> {
    let file = std::fs::File::open(format!("tests/captures/{name}.capture")).unwrap();
    let mut text = String::new();
    flate2::read::GzDecoder::new(file).read_to_string(&mut text).unwrap();
    let mut lines = text.lines();
    let header: Header = serde_json::from_str(lines.next().unwrap()).unwrap();
    let (mut engine, mut codec) =
        (Engine::new(header.settings, |_| String::new()), Codec::default());
    for line in lines {
        if let Record::Look(look) = serde_json::from_str(line).unwrap() {
            engine.step(codec.decode(*look).unwrap());
        }
    }
    header.command.report(&engine).findings
}

fn sites(threads: &[ThreadFacts]) -> Vec<&str> {
    sorted(threads.iter().filter_map(|it| it.stack.as_ref()?.site()?.function.as_deref()))
}

fn globals(finding: &Finding) -> Vec<&str> {
    sorted(finding.locks.iter().filter_map(|lock| match &lock.label.name {
        LockName::Symbol { symbol, .. } => Some(symbol.as_str()),
        _ => None,
    }))
}

fn sorted<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    Vec::from_iter(std::collections::BTreeSet::from_iter(names))
}
