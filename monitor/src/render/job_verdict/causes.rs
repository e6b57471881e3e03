//! The wording of where the waits of a hung run end.

use crate::render::subjects;
use itertools::Itertools;
use monitor_core::report::job::{HangCause, HangKind};

/// A longer chain is cut in the middle.
const MAX_LINKS: usize = 5;

pub fn advice(kind: HangKind) -> Option<&'static str> {
    Some(match kind {
        HangKind::PeerGone | HangKind::PeerStuck => return None,
        HangKind::TagMismatch | HangKind::OtherTagArrived => {
            "make the tags agree, or receive the messages in the order in which they are sent."
        }
        HangKind::CommunicatorMismatch => "send and receive on the same communicator.",
        HangKind::PeerFinalized => {
            "find the branch on which a rank finishes without its part of this call."
        }
        HangKind::Cycle => {
            "put these calls in an order that lets one rank go first, or make them non-blocking."
        }
        HangKind::Undelivered => {
            "check that both use the same duplicate of a communicator, then the network between them."
        }
    })
}

pub fn sentence(cause: &HangCause) -> Option<String> {
    let (first, last) = (cause.chain.first()?, cause.chain.last()?);
    let tags = cause.sent_tag.zip(cause.expected_tag);
    let pair = |sentence: String| {
        let others = |all: &[u32], one| all.iter().copied().filter(|it| it != one).collect_vec();
        match (others(&cause.ranks, first), others(&cause.peers, last)) {
            (senders, _) if !senders.is_empty() => {
                format!(
                    "{sentence} There is also such a message from {}.",
                    subjects::ranks(&senders)
                )
            }
            (_, receivers) if !receivers.is_empty() => {
                format!(
                    "{sentence} There is also such a message to {}.",
                    subjects::ranks(&receivers)
                )
            }
            _ => sentence,
        }
    };
    let sentence = match cause.kind {
        HangKind::TagMismatch => {
            let (sent, expected) = tags?;
            pair(format!("Rank {first} sends tag {sent}, and rank {last} expects tag {expected}."))
        }
        HangKind::OtherTagArrived => {
            let (sent, expected) = tags?;
            pair(format!(
                "Rank {first} has sent tag {sent}, and rank {last} expects tag {expected}."
            ))
        }
        HangKind::CommunicatorMismatch => pair(format!(
            "Rank {first} sends on one communicator, and rank {last} receives on another."
        )),
        HangKind::Undelivered => pair(format!(
            "Rank {first} sends what rank {last} seems to expect, but it is not delivered."
        )),
        HangKind::Cycle if cause.chain.len() == 1 => format!("Rank {first} waits for itself."),
        HangKind::Cycle => {
            let ring = [&cause.chain[..], &[*first]].concat();
            let who = subjects::ranks_are(&cause.ranks);
            let several = if cause.ranks.len() > cause.chain.len() {
                "cycles of waits, such as"
            } else {
                "a cycle of waits"
            };
            format!("{who} in {several}: rank {}.", chain(&ring))
        }
        HangKind::PeerFinalized => ending(cause, "has called MPI_Finalize"),
        HangKind::PeerGone => ending(cause, "has exited or was killed"),
        HangKind::PeerStuck => ending(cause, "is stuck outside MPI"),
    };
    let doubt = " That is only one possibility, since some of those ranks may have done their part of the call.";
    Some(sentence + if cause.uncertain { doubt } else { "" })
}

fn ending(cause: &HangCause, state: &str) -> String {
    let example = format!("Rank {}, which {state}.", chain(&cause.chain));
    if cause.ranks.len() + cause.peers.len() <= cause.chain.len() {
        return example;
    }
    let (ranks, peers) = (subjects::ranks(&cause.ranks), subjects::ranks(&cause.peers));
    format!("{example} In all, the waits of {ranks} end at {peers}.")
}

/// "0 waits for rank 1, which waits for rank 2"
fn chain(ranks: &[u32]) -> String {
    match ranks {
        [first, second, between @ .., last] if ranks.len() > MAX_LINKS => format!(
            "{first} waits for rank {second}, and so on through {} more to rank {last}",
            between.len()
        ),
        [first, rest @ ..] => {
            format!("{first} waits for rank {}", rest.iter().join(", which waits for rank "))
        }
        [] => String::new(),
    }
}
