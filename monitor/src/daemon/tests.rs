//! Plants a secret in every string of another user's processes, in captures of real hangs, and
//! searches for it in what the daemon gives out.

use super::metrics::{labels, ranks};
use crate::fuzz::captures::records;
use crate::render::convert::ToText;
use crate::render::locks;
use itertools::Itertools;
use monitor_core::capture::{Codec, Header, Record};
use monitor_core::engine::Engine;
use monitor_core::redact::Reader;
use monitor_core::report::answer::Answer;
use monitor_core::report::recent::Recent;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use serde::Deserialize;
use serde_json::Value;
use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};

/// An object that has a process's ID at one of these places is about that process.
const OWNERS: [&str; 9] = [
    "/pid",
    "/seen_by",
    "/id/pid",
    "/thread/pid",
    "/process/pid",
    "/process/named/pid",
    "/id/private/pid",
    "/lock/private/pid",
    "/label/id/private/pid",
];

#[test]
fn another_users_text_reaches_no_reply_and_no_metric() {
    let (captures, shown_to_root) = (records(), Cell::new(0));
    let config = ProptestConfig {
        cases: 4,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    };
    for records in &captures {
        let pids = pids_in(records);
        let strangers = prop::sample::subsequence(pids.clone(), 1..=pids.len());
        let test = |(strangers, secret): (Vec<u32>, String)| {
            let mut planter =
                Planter { strangers: &strangers, secret: &secret, is_text: HashMap::new() };
            let answer = answer(&records.iter().map(|it| planter.plant(it)).collect_vec(), &pids);
            let redacted = Reader { may_see: &|pid| !strangers.contains(&pid) }.answer(&answer);
            let [to_root, to_user] =
                [&answer, &redacted].map(|it| serde_json::to_string(&it.to_text()).unwrap());
            shown_to_root.set(shown_to_root.get() + usize::from(to_root.contains(&secret)));
            prop_assert!(!to_user.contains(&secret), "{to_user}");
            prop_assert!(!label_values(&answer).contains(&secret), "{}", label_values(&answer));
            Ok(())
        };
        TestRunner::new(config.clone()).run(&(strangers, "[a-z]{12}"), test).unwrap();
    }
    assert!(shown_to_root.get() >= 2 * captures.len(), "the secret was seldom planted");
}

struct Planter<'a> {
    strangers: &'a [u32],
    secret: &'a str,
    /// By the keys that lead to it: whether a string is free text, or a variant's name.
    is_text: HashMap<String, bool>,
}

impl Planter<'_> {
    fn plant(&mut self, record: &Value) -> Value {
        let (mut planted, mut pointers) = (record.clone(), Vec::new());
        self.find_strings(record, "", false, &mut pointers);
        for pointer in pointers {
            let place = pointer.replace(|it: char| it.is_ascii_digit(), "");
            let is_text = *self.is_text.entry(place).or_insert_with(|| {
                let mut trial = record.clone();
                *trial.pointer_mut(&pointer).unwrap() = self.secret.into();
                Record::deserialize(trial).is_ok()
            });
            // A name from a workload's profile is not the process's to choose.
            if is_text && !pointer.ends_with("/name/profile") {
                *planted.pointer_mut(&pointer).unwrap() = self.secret.into();
            }
        }
        planted
    }

    fn find_strings(&self, value: &Value, pointer: &str, is_theirs: bool, found: &mut Vec<String>) {
        let mut owners = OWNERS.iter().filter_map(|place| value.pointer(place)?.as_u64());
        let is_theirs = is_theirs
            || pointer.ends_with("/notes")
            || owners.any(|pid| self.strangers.contains(&(pid as u32)));
        let children: Vec<(String, &Value)> = match value {
            Value::String(_) if is_theirs => return found.push(pointer.into()),
            Value::Array(all) => {
                all.iter().enumerate().map(|(at, it)| (at.to_string(), it)).collect()
            }
            Value::Object(all) => all.iter().map(|(key, it)| (key.clone(), it)).collect(),
            _ => return,
        };
        for (key, child) in children {
            self.find_strings(child, &format!("{pointer}/{key}"), is_theirs, found);
        }
    }
}

fn pids_in(records: &[Value]) -> Vec<u32> {
    let processes =
        records.iter().filter_map(|it| it.pointer("/look/observation/processes")?.as_object());
    processes.flat_map(|all| all.keys()).map(|pid| pid.parse().unwrap()).unique().collect()
}

fn answer(records: &[Value], pids: &[u32]) -> Answer {
    let mut engine = Engine::new(Header::deserialize(&records[0]).unwrap().settings, locks::name);
    let (mut codec, mut recent) = (Codec::default(), Recent::default());
    for record in &records[1..] {
        if let Record::Look(look) = Record::deserialize(record).unwrap() {
            engine.step(codec.decode(*look).unwrap());
            recent.push(engine.snapshot());
        }
    }
    engine.answer(&BTreeSet::from_iter(pids.iter().copied()), &recent, |_| None)
}

/// Everything that a metric's label can be made from, for processes that are no scheduler.
fn label_values(answer: &Answer) -> String {
    let report = &answer.report;
    let rankings = || report.contention.iter();
    let found = report.findings.iter().flat_map(|it| &it.locks).map(|it| &it.label);
    let ranked = rankings().flat_map(|it| &it.locks).map(|it| &it.label);
    let locks = found.chain(ranked).chain(answer.queues.iter().map(|it| &it.lock));
    let blame = rankings().flat_map(|it| &it.blame);
    (locks.map(|label| labels::lock(label, false)))
        .chain(blame.map(|it| labels::activity(&it.work, false)))
        .chain(report.findings.iter().map(|it| labels::function(it, false)))
        .chain(report.jobs.iter().flat_map(|job| ranks::RankCounts::of(job).labels))
        .join(" ")
}
