//! The report: what `--json` prints and `--output` stores, and every other form made from it.

pub mod contention;
pub mod files;
pub mod finding_text;
pub mod job_text;
pub mod profiles;
mod ranking_text;
pub mod scope;
pub mod stack_text;
pub mod text;
pub mod threads;

use crate::model::job::Job;
use crate::model::observation::Process;
use crate::rules::finding::Finding;
use serde::{Deserialize, Serialize};

/// Raised only when an older reader would misread a newer report. Added fields do not count.
pub const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub version: u32,
    /// The worst first.
    pub findings: Vec<Finding>,
    pub processes: Vec<Process>,
    pub long_hold_seconds: f64,
    /// At the last look.
    pub threads: Vec<threads::Group>,
    /// Only from a recording.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contention: Option<contention::Ranking>,
    /// The MPI runs that were seen, hung or not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<Job>,
    /// Where it was made, unless it was merged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// Nodes of the job that gave no report.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub silent_nodes: Vec<String>,
    /// What could not be seen.
    pub notes: Vec<String>,
}

/// Text from a watched process, made harmless to a terminal or a log.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if steers_a_terminal(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// JSON that is as harmless. serde escapes only the control characters that JSON forbids.
pub fn json_line(value: &impl Serialize) -> serde_json::Result<String> {
    let mut line = String::new();
    for character in serde_json::to_string(value)?.chars() {
        if steers_a_terminal(character) {
            line += &format!("\\u{:04x}", u32::from(character));
        } else {
            line.push(character);
        }
    }
    Ok(line + "\n")
}

fn steers_a_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[test]
fn json_escapes_every_control_and_means_the_same() {
    let name = "é\u{1b}\u{7f}\u{9b}\\\u{202e}";
    let line = json_line(&name).unwrap();
    assert_eq!(line, "\"é\\u001b\\u007f\\u009b\\\\\\u202e\"\n");
    assert_eq!(serde_json::from_str::<String>(&line).unwrap(), name);
}
