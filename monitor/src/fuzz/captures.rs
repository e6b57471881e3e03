//! Damaged captures, through the engine and everything that shows a report.

use super::{Random, assert_harmless, mutate, run};
use crate::render::convert::ToText;
use crate::render::{html, text};
use crate::session::Session;
use itertools::Itertools;
use serde_json::Value;
use std::io::Read;

#[test]
fn fuzz_captures() {
    let (seeds, file) = (seeds(), tempfile::NamedTempFile::new().unwrap());
    let make = |random: &mut Random| {
        let mut records = random.pick(&seeds).clone();
        for _ in 0..=random.below(3) {
            let (index, rarity) = (random.below(records.len()), 100 << random.below(5));
            mutate::json(random, &mut records[index], rarity);
        }
        records.iter().join("\n")
    };
    run(100, make, |capture| {
        std::fs::write(&file, capture).unwrap();
        let Ok(report) = Session::replay(file.path()).and_then(|mut it| it.finish()) else {
            return false;
        };
        let report = report.to_text();
        assert_harmless(&text::render(&report, true));
        assert_harmless(&html::page(&[(&report).into()]));
        true
    });
}

/// The records of each of the core's captures.
pub fn seeds() -> Vec<Vec<Value>> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../monitor-core/tests/captures");
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).sorted();
    let read = |path| {
        let mut text = String::new();
        let file = std::fs::File::open(path).unwrap();
        flate2::read::GzDecoder::new(file).read_to_string(&mut text).unwrap();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    paths.map(read).collect()
}
