//! Saved reports and incidents, through everything that shows them.

use super::{Random, assert_harmless, mutate, run};
use crate::daemon::incidents::{self, store};
use crate::render::types::Report;
use crate::render::verdict::wording;
use crate::render::{profiles, text};
use monitor_core::merge;
use monitor_core::report::scope;
use serde::Deserialize;
use serde_json::{Value, json};

/// Real incidents, shortened and added to so that every part of a report occurs.
const INCIDENT: &str = include_str!("incident.json");

#[test]
fn fuzz_reports() {
    let seed: Value = serde_json::from_str(INCIDENT).unwrap();
    run(
        150,
        |random| damaged(random, &seed),
        |json| {
            let Ok(report) = serde_json::from_str::<Report>(json) else { return false };
            let merged = merge::merge(
                vec![report.clone(), Report::deserialize(&seed).unwrap()],
                Vec::new(),
                wording,
            );
            for report in [merge::merge(vec![report.clone()], Vec::new(), wording), merged, report]
            {
                show(report);
            }
            true
        },
    );
}

#[test]
fn fuzz_peers() {
    let half = json!({"world": false, "name": "half", "members": [[0, 2, 2]]});
    let send = json!({"direction": "send", "peer": 1, "tag": 7, "communicator": {"world": true}});
    let any = json!({"direction": "receive", "peer": "any", "tag": "any", "communicator": half});
    let receive =
        json!({"direction": "receive", "peer": 0, "tag": 8, "arrived": {"peer": 0, "tag": 9}});
    let calls = [
        ("MPI_Waitall", json!([send, any])),
        ("MPI_Recv", json!([receive])),
        ("MPI_Barrier", json!([])),
        ("MPI_Recv", json!([any])),
        ("MPI_Finalize", json!([])),
    ];
    let ranks = calls.into_iter().zip(0..).map(|((call, transfers), rank)| {
        let path = json!([{"function": call}]);
        let thread =
            json!({"call": call, "path": path, "transfers": transfers, "communicator": half});
        json!({"rank": rank, "state": "waiting", "threads": [thread]})
    });
    let seed = json!({"size": 6, "gone": 1, "ranks": Vec::from_iter(ranks)});
    let make = |random: &mut Random| {
        let (mut job, rarity) = (seed.clone(), 20 << random.below(3));
        mutate::json(random, &mut job, rarity);
        job.to_string()
    };
    run(300, make, |json| {
        let Ok(job) = serde_json::from_str(json) else { return false };
        show(merge::merge(
            vec![Report { jobs: vec![job], ..Report::default() }],
            Vec::new(),
            wording,
        ));
        true
    });
}

#[test]
fn fuzz_incidents() {
    let seed: Value = serde_json::from_str(INCIDENT).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let make = |random: &mut Random| match random.below(4) {
        0 => {
            String::from_utf8_lossy(&mutate::text(random, INCIDENT.as_bytes(), &[INCIDENT])).into()
        }
        _ => damaged(random, &seed),
    };
    run(100, make, |json| {
        std::fs::write(&file, json).unwrap();
        let Ok(incident) = store::load(file.path()) else { return false };
        assert_harmless(&incidents::text::render(&incident, false));
        assert_harmless(&incidents::text::list(&[incident.head]));
        true
    });
}

fn damaged(random: &mut Random, seed: &Value) -> String {
    let (mut value, rarity) = (seed.clone(), 100 << random.below(5));
    mutate::json(random, &mut value, rarity);
    value.to_string()
}

fn show(mut report: Report) {
    for all_threads in [false, true] {
        assert_harmless(&text::render(&report, all_threads));
    }
    // The text has only the first few.
    for finding in std::mem::take(&mut report.findings) {
        let pids = scope::pids(&finding);
        let alone = Report { findings: vec![finding], ..Report::default() };
        assert_harmless(&text::render(&scope::restrict(alone, &pids), false));
    }
    if let Some(ranking) = report.contention.take() {
        profiles::pprof(&ranking).unwrap();
        assert_harmless(&String::from_utf8_lossy(&profiles::folded(&ranking)));
    }
    assert_harmless(&text::render(&report, false));
}
