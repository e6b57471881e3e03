//! The blame table, for pprof and for flame graph tools.

use super::escape::printable;
use super::types::{Ranking, SiteRow};
use flate2::Compression;
use flate2::write::GzEncoder;
use itertools::Itertools;
use prost::Message;
use std::collections::HashMap;
use std::hash::Hash;
use std::io::Write;

/// One line for each stack, outermost frame first and the lock last, with microseconds of waiting.
pub fn folded(ranking: &Ranking) -> Vec<u8> {
    let path = |row: &SiteRow| {
        let frames = row.stack.frames.iter().rev().map(|frame| frame.name());
        frames
            .chain([format!("[{}]", row.lock)])
            .map(|it| printable(&it).replace(';', ":"))
            .join(";")
    };
    let seconds = ranking.blame.iter().map(|row| (path(row), row.seconds));
    let totals = seconds.into_grouping_map().sum().into_iter();
    let lines = totals.map(|(path, seconds)| (path, (seconds * 1e6).round() as u64)).sorted();
    lines.map(|(path, micros)| format!("{path} {micros}\n")).collect::<String>().into_bytes()
}

/// Gzipped, with the sample types of Go's mutex profile.
pub fn pprof(ranking: &Ranking) -> std::io::Result<Vec<u8>> {
    let mut strings = Interner::default();
    // pprof wants the empty string at index 0, and IDs from 1.
    let mut string = |text: &str| strings.id(printable(text)) as i64 - 1;
    string("");
    let mut value_type = |kind, unit| ValueType { kind: string(kind), unit: string(unit) };
    let sample_type = vec![value_type("contentions", "count"), value_type("delay", "nanoseconds")];
    let (mut functions, mut locations) = (Interner::default(), Interner::default());
    let mut sample = Vec::new();
    for row in &ranking.blame {
        let location_id = row.stack.frames.iter().map(|frame| {
            let function =
                (string(&frame.name()), string(frame.file.as_deref().unwrap_or_default()));
            locations.id((functions.id(function), frame.line.unwrap_or(0)))
        });
        let location_id = location_id.collect();
        let user = row.work.user.map(|user| user.to_string());
        let labels = [
            ("lock", Some(&row.lock)),
            ("activity", row.work.activity.as_ref()),
            ("uid", user.as_ref()),
        ];
        let label = labels
            .into_iter()
            .filter_map(|(key, text)| Some(Label { text: string(text?), key: string(key) }));
        let value = vec![row.events as i64, (row.seconds * 1e9) as i64];
        sample.push(Sample { location_id, value, label: label.collect() });
    }
    let line = |(function_id, line): (u64, u32)| vec![Line { function_id, line: line.into() }];
    let profile = Profile {
        sample_type,
        sample,
        location: locations
            .entries()
            .map(|(id, place)| Location { id, line: line(place) })
            .collect(),
        function: functions
            .entries()
            .map(|(id, (name, filename))| Function { id, name, filename })
            .collect(),
        string_table: strings.entries().map(|(_, text)| text).collect(),
        duration_nanos: (ranking.recorded_seconds * 1e9) as i64,
    };
    let mut zipped = GzEncoder::new(Vec::new(), Compression::default());
    zipped.write_all(&profile.encode_to_vec())?;
    zipped.finish()
}

#[derive(Default)]
struct Interner<T>(HashMap<T, u64>);

impl<T: Hash + Eq> Interner<T> {
    fn id(&mut self, value: T) -> u64 {
        let next = self.0.len() as u64 + 1;
        *self.0.entry(value).or_insert(next)
    }

    fn entries(self) -> impl Iterator<Item = (u64, T)> {
        self.0.into_iter().map(|(value, id)| (id, value)).sorted_by_key(|(id, _)| *id)
    }
}

// The fields of pprof's `profile.proto` that are used here, under its tag numbers.

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
}

#[derive(Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    filename: i64,
}
