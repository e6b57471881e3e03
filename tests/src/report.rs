//! The JSON report as a user's script would read it, sharing no code with the monitor.

use std::collections::BTreeSet;
use std::fmt;

use serde::Deserialize;
use serde_json::Value;

use crate::Finished;

#[derive(Deserialize)]
pub struct Report {
    version: u32,
    pub findings: Vec<Finding>,
    pub notes: Vec<String>,
    pub threads: Vec<ThreadGroup>,
    contention: Option<Contention>,
    #[serde(skip)]
    pub json: Value,
}

#[derive(Deserialize)]
pub struct Finding {
    pub id: String,
    pub kind: String,
    pub summary: String,
    pub inferred: bool,
    culprits: Vec<Thread>,
    victims: Vec<Thread>,
    #[serde(skip)]
    json: Value,
}

#[derive(Deserialize)]
struct Thread {
    tid: u32,
}

#[derive(Deserialize)]
pub struct ThreadGroup {
    pub tids: Vec<u32>,
    pub wait: Option<String>,
}

#[derive(Deserialize)]
pub struct Contention {
    pub locks: Vec<LockFigures>,
    pub blame: Vec<Site>,
    pub waiters: Vec<Site>,
    pub holds: Vec<Site>,
}

#[derive(Debug, Deserialize)]
pub struct LockFigures {
    pub name: String,
    pub waits: f64,
    pub wait_seconds: f64,
    pub wait_p50_seconds: f64,
    pub wait_p99_seconds: f64,
    pub wait_max_seconds: f64,
    pub max_queue: u32,
    pub holds: Option<f64>,
    pub hold_seconds: Option<f64>,
}

#[derive(Deserialize)]
pub struct Site {
    pub lock: String,
    pub activity: Option<String>,
    pub uid: Option<u32>,
    pub share: f64,
    pub samples: u64,
    stack: Value,
}

impl Report {
    /// Also checks that the exit status agrees with the findings.
    #[track_caller]
    pub fn of(monitor: &Finished) -> Self {
        assert!(matches!(monitor.status.code(), Some(0 | 1)), "{monitor}");
        let report = Self::parse(&monitor.stdout);
        assert_eq!(monitor.status.success(), report.findings.is_empty(), "{monitor}");
        report
    }

    #[track_caller]
    pub fn parse(text: &str) -> Self {
        let json: Value = serde_json::from_str(text).unwrap_or_else(|why| panic!("{why}: {text}"));
        let mut report = Self::deserialize(&json).unwrap_or_else(|why| panic!("{why}: {text}"));
        assert_eq!(report.version, 1);
        for (index, finding) in report.findings.iter_mut().enumerate() {
            finding.json = json["findings"][index].clone();
        }
        Self { json, ..report }
    }

    #[track_caller]
    pub fn assert_no_finding(&self) {
        assert!(self.findings.is_empty(), "false alarm: {}", self.json["findings"]);
    }

    /// `kinds` is one kind, or several parted by `|`.
    #[track_caller]
    pub fn only_finding(&self, kinds: &str) -> &Finding {
        let found: Vec<_> = self.findings.iter().map(|it| (&it.kind, &it.summary)).collect();
        match &self.findings[..] {
            [finding] if kinds.split('|').any(|kind| kind == finding.kind) => finding,
            _ => panic!("expected one {kinds}, got {found:?} in {self}"),
        }
    }

    /// Some note must contain `text`, in any case.
    #[track_caller]
    pub fn assert_note(&self, text: &str) {
        let notes = self.notes.join("\n");
        assert!(notes.to_lowercase().contains(&text.to_lowercase()), "no `{text}` in: {notes}");
    }

    /// The size of each group of threads that waits on this kind of thing.
    pub fn group_sizes(&self, wait: &str) -> Vec<usize> {
        let groups = self.threads.iter().filter(|group| group.wait.as_deref() == Some(wait));
        groups.map(|group| group.tids.len()).collect()
    }

    pub fn is_recording(&self) -> bool {
        self.contention.is_some()
    }

    #[track_caller]
    pub fn contention(&self) -> &Contention {
        self.contention.as_ref().expect("a recording has contention figures")
    }
}

impl Finding {
    pub fn culprit_tids(&self) -> BTreeSet<u32> {
        self.culprits.iter().map(|thread| thread.tid).collect()
    }

    pub fn victim_tids(&self) -> BTreeSet<u32> {
        self.victims.iter().map(|thread| thread.tid).collect()
    }

    /// Whether any value in the finding has one of the texts that `|` parts.
    pub fn names(&self, texts: &str) -> bool {
        texts.split('|').any(|text| mentions(&self.json, text))
    }

    #[track_caller]
    pub fn assert_names(&self, texts: &[impl AsRef<str>]) {
        for text in texts.iter().map(AsRef::as_ref) {
            assert!(self.names(text), "`{text}` is missing from {self}");
        }
    }
}

impl Site {
    pub fn passes_through(&self, function: &str) -> bool {
        mentions(&self.stack, function)
    }
}

/// Keys do not count, nor does a folder that is only the start of a longer path.
fn mentions(value: &Value, text: &str) -> bool {
    match value {
        Value::String(string) => string.split(text).skip(1).any(|rest| !rest.starts_with('/')),
        Value::Array(items) => items.iter().any(|item| mentions(item, text)),
        Value::Object(fields) => fields.values().any(|field| mentions(field, text)),
        Value::Number(number) => number.as_u64().is_some_and(|it| text.parse() == Ok(it)),
        Value::Bool(_) | Value::Null => false,
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.json.fmt(out)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.json.fmt(out)
    }
}
