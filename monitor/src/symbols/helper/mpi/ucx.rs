//! The operations that MPICH has handed to UCX, which then alone knows their peer and tag.
//!
//! What is read counts only if MPICH, given it as arguments, would hand UCX the same.

use super::family::{ANY_TAG, MPICH_ANY_SOURCE, MPICH_WORLD, Operation};
use super::interpreter::{Interpreter, Outcome, SHORT_CALL};
use super::mpich_calls::{self, MARKER_TAG};
use itertools::Itertools;

/// UCX keeps its request just before the address that it hands out, and it is no larger than this.
const REQUEST_BYTES: u64 = 320;
/// How many ranks are tried for one that is reached through UCX.
const MAX_TRIED: usize = 256;

/// MPICH puts the context in the top 16 bits of UCX's tag, the source in the next 16, and the tag
/// in the rest. A mask follows, with zeros for a wildcard.
pub fn receive(interpreter: &mut Interpreter, request: u64) -> Option<Operation> {
    let words = words_before(interpreter, request)?;
    let is_mask = |mask: u64| matches!(mask >> 32, 0xffff_0000 | 0xffff_ffff);
    let mut pairs = words.windows(2).rev().filter(|pair| is_mask(pair[1])).take(4);
    pairs.find_map(|pair| {
        let (bits, mask) = (pair[0], pair[1]);
        let peer = if mask >> 32 & 1 == 0 { MPICH_ANY_SOURCE } else { (bits >> 32) as u16 as i32 };
        let tag = if mask & 1 == 0 { ANY_TAG } else { bits as i32 };
        let communicator = mpich_calls::find_communicator(interpreter, |interpreter, it| {
            let passed = handed(interpreter, "PMPI_Irecv", "ucp_tag_recv_nb", peer, tag, it)?;
            Some(passed.windows(2).any(|passed| passed == pair))
        })?;
        Some(Operation {
            peer: Some(peer),
            tag: Some(tag),
            communicator: Some(communicator),
            ..Operation::default()
        })
    })
}

/// A send names its peer by an endpoint, and its tag holds the sender's own rank.
pub fn send(interpreter: &mut Interpreter, request: u64) -> Option<Operation> {
    let words = words_before(interpreter, request)?;
    let size = |interpreter: &mut Interpreter, communicator| {
        interpreter.reset();
        interpreter.query("PMPI_Comm_size", &[communicator], SHORT_CALL).map(|size| size as i32)
    };
    let (peer, passed, at) = (0..size(interpreter, MPICH_WORLD)?).find_map(|peer| {
        let passed = sent(interpreter, peer, MARKER_TAG, MPICH_WORLD)?;
        Some((peer, passed, words.iter().positions(|it| *it == passed[0]).exactly_one().ok()?))
    })?;
    let endpoint = passed[0];
    let marked = passed.into_iter().find(|it| *it as i32 == MARKER_TAG)?;
    // Zero may be a field that a later stage of the protocol has cleared.
    let bits = *words
        .get(at + tag_distance(interpreter, peer, endpoint, marked)?)
        .filter(|it| **it != 0)?;
    let tag = Some(bits as i32).filter(|tag| *tag >= 0)?;
    let mut found = None;
    mpich_calls::find_communicator(interpreter, |interpreter, communicator| {
        let ranks = 0..size(interpreter, communicator)?;
        let mut passed =
            ranks.clone().take(MAX_TRIED).map(|it| sent(interpreter, it, tag, communicator));
        passed.find_map(|it| it).filter(|passed| passed[3..5].contains(&bits))?;
        let is_peer = |it: &i32| {
            sent(interpreter, *it, tag, communicator).is_some_and(|it| it[0] == endpoint)
        };
        let peer = Some(ranks.into_iter().find(is_peer)?);
        found = Some(Operation {
            peer,
            tag: Some(tag),
            communicator: Some(communicator),
            ..Operation::default()
        });
        Some(true)
    });
    found
}

/// How many words after the endpoint UCX puts the tag. It fills in its request before it needs
/// the kernel, so the call does not have to return.
fn tag_distance(
    interpreter: &mut Interpreter,
    peer: i32,
    endpoint: u64,
    marked: u64,
) -> Option<usize> {
    mpich_calls::start(interpreter, "PMPI_Issend", peer, MARKER_TAG, MPICH_WORLD, None);
    let memory = &mut interpreter.memory;
    let distances = memory.written_copies(marked).into_iter().filter_map(|tag| {
        (1..REQUEST_BYTES / 8)
            .find(|words| memory.word(tag.wrapping_sub(8 * words)) == Some(endpoint))
    });
    distances.exactly_one().ok().map(|words| words as usize)
}

fn sent(interpreter: &mut Interpreter, peer: i32, tag: i32, communicator: u64) -> Option<[u64; 6]> {
    handed(interpreter, "PMPI_Issend", "ucp_tag_send", peer, tag, communicator)
}

/// The arguments with which an MPI function would call one of UCX's.
fn handed(
    interpreter: &mut Interpreter,
    function: &str,
    callee: &str,
    peer: i32,
    tag: i32,
    communicator: u64,
) -> Option<[u64; 6]> {
    match mpich_calls::start(interpreter, function, peer, tag, communicator, Some(callee))? {
        (Outcome::Stopped(arguments), _) => Some(arguments),
        (Outcome::Returned(_), _) => None,
    }
}

fn words_before(interpreter: &mut Interpreter, end: u64) -> Option<Vec<u64>> {
    interpreter.reset();
    (end.checked_sub(REQUEST_BYTES)?..end)
        .step_by(8)
        .map(|it| interpreter.memory.word(it))
        .collect()
}
