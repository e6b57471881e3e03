//! The wait graph of a run's ranks, across its nodes.
//!
//! A send or receive needs its peer, a receive from any source needs any member of its
//! communicator, and a collective needs the members that are not in it.

use super::mismatches::Pairs;
use super::{groups, signatures};
use crate::form::Form;
use crate::observation::ranks::{Communicator, Selector};
use crate::report::job::{Job, Rank, RankState, RankThread};
use std::collections::HashMap;

/// Members that are gone through for one run. Past that, a wait for several ranks is unknown.
const MAX_MEMBERS: usize = 4 << 20;
/// A damaged report can claim any size, if it says that the ranks are gone.
const MAX_GONE: u32 = 1 << 16;

/// The ranks come first, in the job's order and then those that are gone.
pub struct RankGraph {
    pub nodes: Vec<Node>,
}

pub struct Node {
    /// None for a thread, or a set of ranks.
    pub rank: Option<u32>,
    pub role: Role,
    pub needs: Vec<usize>,
    /// Some of `needs` may have done their part already.
    pub is_uncertain: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    NeedsAll,
    NeedsAny,
    /// What it waits for is not known, so it may yet act.
    Unknown,
    /// Blocked or stopped outside MPI.
    Stuck,
    Finalized,
    Gone,
}

/// Which ranks are in which collective.
pub struct Collectives<'a> {
    /// None unless every rank was seen to stall.
    size: Option<u32>,
    entered: HashMap<(u32, &'a str), Vec<Option<&'a Communicator>>>,
}

impl<'a> Collectives<'a> {
    pub fn of<F: Form>(job: &'a Job<F>) -> Self {
        let mut entered = HashMap::<_, Vec<_>>::new();
        for rank in &job.ranks {
            for thread in &rank.threads {
                let Some(call) = thread.call.as_deref() else { continue };
                entered.entry((rank.rank, call)).or_default().push(thread.communicator.as_ref());
            }
        }
        let size = job.size.filter(|_| !job.lacks_ranks() && job.have_all_stalled());
        Self { size: size.filter(|_| job.gone <= MAX_GONE), entered }
    }

    /// The members that are provably not in this call on this communicator.
    pub fn absent(&self, call: &str, communicator: &Communicator) -> Option<Vec<u32>> {
        let may_be_in = |rank: u32| {
            let Some(entered) = self.entered.get(&(rank, call)) else { return false };
            entered.iter().any(|it| it.is_none_or(|it| !it.differs_from(communicator)))
        };
        let mut members = self.members(communicator)?;
        members.retain(|rank| !may_be_in(*rank));
        Some(members)
    }

    fn members(&self, communicator: &Communicator) -> Option<Vec<u32>> {
        Some(communicator.ranks(self.size?)?.collect())
    }
}

struct Builder<'a> {
    nodes: Vec<Node>,
    by_rank: HashMap<u32, usize>,
    collectives: Collectives<'a>,
    pairs: &'a Pairs<'a>,
    /// Ranks that wait alike share a node, which keeps the graph linear in their number.
    sets: HashMap<(Option<&'a str>, &'a Communicator), usize>,
    unknown: usize,
    members_left: usize,
}

impl RankGraph {
    pub(super) fn of<'a, F: Form>(job: &'a Job<F>, pairs: &'a Pairs<'a>) -> Self {
        let node = |rank, role| Node { rank, role, needs: Vec::new(), is_uncertain: false };
        let seen = job.ranks.iter().map(|rank| node(Some(rank.rank), role(rank)));
        let gone = groups::gone(job).into_iter().map(|rank| node(Some(rank), Role::Gone));
        let nodes = Vec::from_iter(seen.chain(gone).chain([node(None, Role::Unknown)]));
        let mut builder = Builder {
            by_rank: nodes.iter().zip(0..).filter_map(|(it, at)| Some((it.rank?, at))).collect(),
            unknown: nodes.len() - 1,
            nodes,
            collectives: Collectives::of(job),
            pairs,
            sets: HashMap::new(),
            members_left: MAX_MEMBERS,
        };
        for (index, rank) in job.ranks.iter().enumerate() {
            if builder.nodes[index].role == Role::NeedsAny {
                let threads = rank.threads.iter().map(|thread| builder.thread(rank.rank, thread));
                builder.nodes[index].needs = threads.collect();
            }
        }
        Self { nodes: builder.nodes }
    }

    /// Whether each node could act, if every rank in one of these roles could.
    pub fn could_act(&self, roles: &[Role]) -> Vec<bool> {
        let needed = |node: &Node| match node.role {
            Role::NeedsAll => node.needs.len(),
            role => usize::from(!roles.contains(&role)),
        };
        let mut missing = Vec::from_iter(self.nodes.iter().map(needed));
        let mut ready = Vec::from_iter((0..missing.len()).filter(|node| missing[*node] == 0));
        let waiters = self.waiters();
        while let Some(node) = ready.pop() {
            for &waiter in &waiters[node] {
                ready.extend((missing[waiter] == 1).then_some(waiter));
                missing[waiter] = missing[waiter].saturating_sub(1);
            }
        }
        missing.into_iter().map(|missing| missing == 0).collect()
    }

    /// The nodes that need each node.
    pub fn waiters(&self) -> Vec<Vec<usize>> {
        let mut waiters = vec![Vec::new(); self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            node.needs.iter().for_each(|needed| waiters[*needed].push(index));
        }
        waiters
    }
}

fn role<F: Form>(rank: &Rank<F>) -> Role {
    let finalizes = |thread: &RankThread<F>| thread.call.as_deref() == Some("MPI_Finalize");
    match rank.state {
        state if state.is_stuck() => Role::Stuck,
        RankState::Waiting if rank.threads.is_empty() => Role::Unknown,
        RankState::Waiting if rank.threads.iter().all(finalizes) => Role::Finalized,
        RankState::Waiting => Role::NeedsAny,
        _ => Role::Unknown,
    }
}

impl<'a> Builder<'a> {
    fn thread<F: Form>(&mut self, rank: u32, thread: &'a RankThread<F>) -> usize {
        let Some(call) = thread.call.as_deref() else { return self.unknown };
        if thread.transfers.is_empty() {
            let communicator = thread.communicator.as_ref();
            return communicator.map_or(self.unknown, |it| self.set(Some(call), it));
        }
        let needs = thread.transfers.iter().map(|transfer| match transfer.peer {
            _ if self.pairs.may_complete(rank, transfer) => self.unknown,
            Some(Selector::Exactly(peer)) => self.rank(peer),
            Some(Selector::Any) => {
                transfer.communicator.as_ref().map_or(self.unknown, |it| self.set(None, it))
            }
            None => self.unknown,
        });
        let (needs, is_uncertain) =
            (needs.collect(), thread.transfers.iter().any(|it| it.may_be_over));
        self.add(signatures::needs_every_transfer(call), needs, is_uncertain)
    }

    /// The ranks that a collective lacks, or with no call, all that could send.
    fn set(&mut self, call: Option<&'a str>, communicator: &'a Communicator) -> usize {
        if let Some(known) = self.sets.get(&(call, communicator)) {
            return *known;
        }
        if self.members_left == 0 {
            return self.unknown;
        }
        let members = self.collectives.members(communicator);
        self.members_left = self.members_left.saturating_sub(members.as_ref().map_or(0, Vec::len));
        let ranks = call.map_or(members, |call| self.collectives.absent(call, communicator));
        let node = ranks.filter(|ranks| !ranks.is_empty()).map_or(self.unknown, |ranks| {
            // A rank may have passed through a collective that does not synchronise.
            let needs = ranks.into_iter().map(|rank| self.rank(rank)).collect();
            let needs_all = call.is_some_and(signatures::synchronises);
            self.add(needs_all, needs, call.is_some() && !needs_all)
        });
        self.sets.insert((call, communicator), node);
        node
    }

    fn rank(&self, rank: u32) -> usize {
        self.by_rank.get(&rank).copied().unwrap_or(self.unknown)
    }

    fn add(&mut self, needs_all: bool, needs: Vec<usize>, is_uncertain: bool) -> usize {
        let is_uncertain = is_uncertain && needs.iter().any(|it| *it != needs[0]);
        let role = if needs_all { Role::NeedsAll } else { Role::NeedsAny };
        self.nodes.push(Node { rank: None, role, needs, is_uncertain });
        self.nodes.len() - 1
    }
}
