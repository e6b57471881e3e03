//! What a node sends back, as lines that stay whole among other output.

use super::errand::Standing;
use crate::render::types::Report;
use anyhow::Result;
use serde::{Deserialize, Serialize};

/// Starts each line, since a login script or a prolog may print too.
const MARK: &str = "lockmon\t";
/// `srun` passes on whole lines only up to a kilobyte.
const PIECE_BYTES: usize = 640;

/// A node's view of the job, or why it has none.
pub type Answer = Result<NodeView, String>;

#[derive(Default, Serialize, Deserialize)]
pub struct NodeView {
    /// Identifies the process table that was searched. Two names for one machine give the same.
    pub process_table: Option<String>,
    pub report: Report,
    #[serde(default)]
    pub standing: Standing,
}

/// One line of an answer.
pub struct Piece<'a> {
    /// As the node calls itself.
    pub node: &'a str,
    /// Empty in the last line.
    pub text: &'a str,
}

pub fn encode(node: &str, answer: &Answer) -> Result<String> {
    let text = serde_json::to_string(answer)?;
    // The first line end closes whatever a login script left open.
    let (mut rest, mut lines) = (text.as_str(), String::from("\n"));
    loop {
        let (piece, after) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
        lines += &format!("{MARK}{node}\t{piece}\n");
        if piece.is_empty() {
            return Ok(lines);
        }
        rest = after;
    }
}

/// About what this much of an answer takes once it is parsed. Two bytes can stand for a whole rank.
pub fn memory(text: &str) -> usize {
    let cost = |byte| match byte {
        b'{' | b'[' => 160,
        b'"' => 12,
        _ => 1,
    };
    text.bytes().map(cost).sum()
}

pub fn decode(text: &str) -> Answer {
    serde_json::from_str(text).unwrap_or_else(|error| {
        Err(format!("its answer is malformed ({error}); install the same version on every node"))
    })
}

impl<'a> Piece<'a> {
    pub fn of(line: &'a str) -> Option<Self> {
        let (node, text) = line.strip_prefix(MARK)?.split_once('\t')?;
        Some(Self { node, text })
    }
}
