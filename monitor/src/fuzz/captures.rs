//! Captures, through the engine and everything that shows a report.

use super::mutator::Format;
use super::{Target, assert_harmless, memory_file};
use crate::render::convert::ToText;
use crate::render::{html, profiles, text};
use crate::session::Session;
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use itertools::Itertools;
use monitor_core::capture::{Codec, Record};
use serde::Deserialize;
use serde_json::{Value, json};
use std::io::Read;

pub const TARGET: Target = Target { name: "captures", format: Format::Json, seeds, parse };

/// A longer capture is slow to replay, and has little more in it.
const MAX_LOOKS: usize = 4;

fn parse(input: &[u8]) -> bool {
    let (_file, path) = memory_file(input);
    let Ok(report) = Session::replay(&path).and_then(|mut it| it.finish()) else { return false };
    let report = report.to_text();
    assert_harmless(&text::render(&report, true));
    assert_harmless(&html::page(&[(&report).into()]));
    if let Some(ranking) = &report.contention {
        assert_harmless(&String::from_utf8_lossy(&profiles::folded(ranking)));
    }
    true
}

/// A capture need not be compressed, so no checksum is in the fuzzer's way. One seed is, all the same.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::from_iter(records().iter().map(|it| shortened(it).into_bytes()));
    let mut packed = Vec::new();
    GzEncoder::new(&seeds[0][..], Compression::fast()).read_to_end(&mut packed).unwrap();
    seeds.push(packed);
    seeds
}

/// Keeps looks at even steps back from the last.
fn shortened(records: &[Value]) -> String {
    let [header, looks @ .., end] = records else { panic!("a capture has a header and an end") };
    let (mut decoder, mut encoder) = (Codec::default(), Codec::default());
    let step = looks.len().div_ceil(MAX_LOOKS);
    let kept = looks.iter().zip((0..looks.len()).rev()).filter_map(|(record, later)| {
        let Record::Look(look) = Record::deserialize(record).unwrap() else { return None };
        let seen = decoder.decode(*look).unwrap();
        (later % step == 0).then(|| json!(Record::Look(encoder.encode(&seen).into())))
    });
    [header.clone()].into_iter().chain(kept).chain([end.clone()]).join("\n")
}

/// The records of each of the core's captures.
pub fn records() -> Vec<Vec<Value>> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../monitor-core/tests/captures");
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).sorted();
    let read = |path| {
        let mut text = String::new();
        GzDecoder::new(std::fs::File::open(path).unwrap()).read_to_string(&mut text).unwrap();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    paths.map(read).collect()
}
