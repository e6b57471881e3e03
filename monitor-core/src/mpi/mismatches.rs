//! Sends and receives that face each other, and do not complete.

use crate::form::Form;
use crate::observation::ranks::{Direction, MAX_TRANSFERS, Selector, Transfer};
use crate::report::job::{HangCause, HangKind, Job, RankState};
use std::collections::{HashMap, HashSet};

/// Of one rank's receives, those that each send to it is compared with.
const MAX_RECEIVES: usize = 4 * MAX_TRANSFERS;

pub struct Pairs<'a> {
    /// With their ranks: the transfers that something may match.
    matched: HashSet<(u32, &'a Transfer)>,
    /// One for each pair.
    pub mismatches: Vec<HangCause>,
}

impl<'a> Pairs<'a> {
    pub fn of<F: Form>(job: &'a Job<F>) -> Self {
        let waiting = job.ranks.iter().filter(|rank| rank.state == RankState::Waiting);
        let transfers = waiting.flat_map(|rank| {
            rank.threads.iter().flat_map(|it| &it.transfers).map(|it| (rank.rank, it))
        });
        let (mut sends, mut receives) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for (rank, transfer) in transfers.clone() {
            match (transfer.direction, transfer.peer) {
                (Some(Direction::Send), Some(Selector::Exactly(to))) => {
                    sends.push((rank, to, transfer))
                }
                (Some(Direction::Receive), _) => receives.entry(rank).or_default().push(transfer),
                _ => {}
            }
        }
        let mut pairs = Self { matched: HashSet::new(), mismatches: Vec::new() };
        for (from, to, send) in sends {
            let facing = receives.get(&to).into_iter().flatten().copied().take(MAX_RECEIVES);
            let facing = facing.filter(|it| it.peer.is_none_or(|peer| peer.accepts(from)));
            pairs.compare(from, to, send, &Vec::from_iter(facing));
        }
        // A blocked send has arrived too, in part, and is reported as that.
        let known =
            HashSet::<Vec<u32>>::from_iter(pairs.mismatches.iter().map(|it| it.chain.clone()));
        for (rank, receive) in transfers {
            let Some(arrived) = receive.arrived.filter(|it| !known.contains(&[it.peer, rank][..]))
            else {
                continue;
            };
            let tags = [Some(arrived.tag), receive.tag.and_then(Selector::number)];
            pairs.mismatches.push(mismatch(HangKind::OtherTagArrived, arrived.peer, rank, tags));
        }
        pairs
    }

    pub fn may_complete(&self, rank: u32, transfer: &Transfer) -> bool {
        self.matched.contains(&(rank, transfer))
    }

    /// `facing` are the receives of `to` that may be from `from`.
    fn compare(&mut self, from: u32, to: u32, send: &'a Transfer, facing: &[&'a Transfer]) {
        let sent = send.tag.and_then(Selector::number);
        let tag_differs =
            |it: &Transfer| it.tag.zip(sent).is_some_and(|(it, sent)| !it.accepts(sent));
        let communicator_differs = |it: &Transfer| {
            let both = it.communicator.as_ref().zip(send.communicator.as_ref());
            both.is_some_and(|(one, other)| one.differs_from(other))
        };
        let is_known = |it: &Transfer| it.peer.and(it.tag).is_some() && it.communicator.is_some();
        let fitting = facing.iter().filter(|it| !tag_differs(it) && !communicator_differs(it));
        let fitting = Vec::from_iter(fitting.copied());
        let mut named = facing.iter().filter(|it| it.peer.is_some());
        let found = if !fitting.is_empty() {
            self.matched.extend(fitting.iter().map(|it| (to, *it)).chain([(from, send)]));
            let is_certain = is_known(send) && fitting.iter().any(|it| is_known(it));
            is_certain.then_some((HangKind::Undelivered, [None; 2]))
        } else if named.clone().any(|it| !tag_differs(it)) {
            Some((HangKind::CommunicatorMismatch, [None; 2]))
        } else {
            // Where the communicators differ too, the two calls were not meant for each other.
            let expected =
                named.find(|it| !communicator_differs(it)).and_then(|it| it.tag?.number());
            expected.map(|expected| (HangKind::TagMismatch, [sent, Some(expected)]))
        };
        let are_pending = facing.iter().chain([&send]).all(|it| !it.may_be_over);
        let found = found.filter(|_| are_pending);
        self.mismatches.extend(found.map(|(kind, tags)| mismatch(kind, from, to, tags)));
    }
}

fn mismatch(
    kind: HangKind,
    from: u32,
    to: u32,
    [sent_tag, expected_tag]: [Option<u32>; 2],
) -> HangCause {
    HangCause {
        kind,
        ranks: vec![from],
        peers: vec![to],
        chain: vec![from, to],
        uncertain: false,
        sent_tag,
        expected_tag,
    }
}
