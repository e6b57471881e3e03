use super::find;
use crate::observation::ranks::{Arrival, Awaited, Communicator, Direction, Selector, Transfer};
use crate::report::job::HangKind::{self, *};
use crate::report::job::{Job, Rank, RankState, RankThread};
use Selector::{Any, Exactly};

fn transfer(direction: Direction, peer: Selector, tag: u32) -> Transfer {
    Transfer {
        direction: Some(direction),
        peer: Some(peer),
        tag: Some(Exactly(tag)),
        communicator: Some(Communicator::world()),
        ..Transfer::default()
    }
}

fn from(peer: u32) -> Transfer {
    transfer(Direction::Receive, Exactly(peer), 1)
}

fn waiting(call: &str, transfers: Vec<Transfer>, communicator: Option<Communicator>) -> Rank {
    let thread = RankThread { call: Some(call.into()), ..RankThread::default() };
    let threads = vec![thread.awaiting(Awaited { transfers, communicator })];
    Rank { state: RankState::Waiting, threads, ..Rank::default() }
}

fn recv(peer: u32) -> Rank {
    waiting("MPI_Recv", vec![from(peer)], None)
}

fn recv_any() -> Rank {
    waiting("MPI_Recv", vec![transfer(Direction::Receive, Any, 1)], None)
}

fn send(peer: u32, tag: u32) -> Rank {
    waiting("MPI_Ssend", vec![transfer(Direction::Send, Exactly(peer), tag)], None)
}

fn collective(call: &str) -> Rank {
    waiting(call, Vec::new(), Some(Communicator::world()))
}

fn barrier() -> Rank {
    collective("MPI_Barrier")
}

fn unread() -> Rank {
    waiting("MPI_Wait", vec![Transfer::default()], None)
}

fn finalized() -> Rank {
    waiting("MPI_Finalize", Vec::new(), None)
}

fn stuck() -> Rank {
    Rank { state: RankState::Blocked, ..Rank::default() }
}

fn job(ranks: Vec<Rank>, gone: u32) -> Job {
    let ranks = Vec::from_iter(ranks.into_iter().zip(0..).map(|(it, rank)| Rank { rank, ..it }));
    Job { size: Some(ranks.len() as u32 + gone), ranks, gone, ..Job::default() }
}

/// Each cause is its kind and its chain.
#[track_caller]
fn check(ranks: Vec<Rank>, expected: &[(HangKind, &[u32])]) {
    let causes = find(&job(ranks, 0));
    assert_eq!(Vec::from_iter(causes.iter().map(|it| (it.kind, &it.chain[..]))), expected);
}

#[test]
fn a_cycle_leaves_out_the_ranks_that_wait_behind_it() {
    check(vec![recv(1), recv(2), recv(3), recv(1), barrier()], &[(Cycle, &[1, 2, 3])]);
    check(vec![send(1, 1), send(0, 1)], &[(Cycle, &[0, 1])]);
    check(vec![recv(0), barrier()], &[(Cycle, &[0])]);
    check(vec![barrier(), barrier(), recv(1)], &[(Cycle, &[1, 2])]);
    check(vec![collective("MPI_Allreduce"), barrier()], &[(Cycle, &[0, 1])]);
}

#[test]
fn a_receive_from_any_source_needs_only_one_sender() {
    check(vec![recv_any(), recv(0), recv(0)], &[(Cycle, &[0, 1])]);
    check(vec![recv_any(), recv_any()], &[(Cycle, &[0, 1])]);
    check(vec![recv_any(), recv(0), finalized()], &[(Cycle, &[0, 1])]);
    check(vec![recv_any(), recv(0), unread()], &[]);
    check(vec![recv_any(), recv(0), recv(3), recv(2)], &[(Cycle, &[2, 3])]);
    check(vec![recv_any(), recv(0), stuck()], &[(PeerStuck, &[1, 0, 2])]);
    check(vec![recv_any(), finalized(), finalized()], &[(PeerFinalized, &[0, 1])]);
}

#[test]
fn waitall_needs_every_peer_and_waitany_one() {
    let wait = |call| waiting(call, vec![from(1), from(2)], None);
    check(vec![wait("MPI_Waitall"), recv(0), unread()], &[(Cycle, &[0, 1])]);
    check(vec![wait("MPI_Waitany"), recv(0), unread()], &[]);
}

#[test]
fn a_collective_needs_only_its_own_members() {
    let among = |ranks| waiting("MPI_Barrier", vec![], Some(Communicator::of(None, Some(ranks))));
    check(vec![among(&[0, 2]), finalized(), stuck()], &[(PeerStuck, &[0, 2])]);
    check(vec![among(&[0, 1]), barrier()], &[(Cycle, &[0, 1])]);
    check(vec![among(&[0, 1]), among(&[0, 1])], &[]);
    // Rank 1 may have had its part of the broadcast.
    check(vec![collective("MPI_Bcast"), finalized(), unread()], &[]);
}

#[test]
fn facing_calls_are_compared() {
    let ranks = || vec![recv(1), send(0, 7), barrier(), barrier()];
    check(ranks(), &[(TagMismatch, &[1, 0])]);
    let cause = &find(&job(ranks(), 0))[0];
    assert_eq!((cause.sent_tag, cause.expected_tag), (Some(7), Some(1)));
    check(vec![recv(1), send(0, 1)], &[(Undelivered, &[1, 0])]);

    let with = |receive| vec![waiting("MPI_Recv", vec![receive], None), send(0, 1)];
    let communicator = Some(Communicator::of(None, Some(&[0, 1])));
    check(with(Transfer { communicator, ..from(1) }), &[(CommunicatorMismatch, &[1, 0])]);
    check(with(Transfer { tag: None, ..from(1) }), &[]);
    check(with(Transfer { may_be_over: true, ..from(1) }), &[]);
}

#[test]
fn a_message_that_has_arrived_is_named_beside_the_cycle() {
    let receive = Transfer { arrived: Some(Arrival { peer: 0, tag: 7 }), ..from(0) };
    let ranks = vec![barrier(), waiting("MPI_Recv", vec![receive], None)];
    check(ranks, &[(OtherTagArrived, &[0, 1]), (Cycle, &[0, 1])]);
}

#[test]
fn a_chain_is_followed_to_its_end() {
    check(vec![recv(1), recv(2), stuck()], &[(PeerStuck, &[0, 1, 2])]);
    check(vec![recv(1), recv(2), finalized(), finalized()], &[(PeerFinalized, &[0, 1, 2])]);
    check(vec![recv(1), unread()], &[]);
    let causes = find(&job(vec![recv(1), recv(2)], 1));
    assert_eq!((causes[0].kind, &causes[0].peers[..], causes.len()), (PeerGone, &[2][..], 1));
}

#[test]
fn a_large_run_needs_no_deep_recursion() {
    const SIZE: u32 = 50_000;
    let ring = find(&job((0..SIZE).map(|rank| recv((rank + 1) % SIZE)).collect(), 0));
    assert_eq!((ring[0].kind, ring[0].chain.len()), (Cycle, SIZE as usize));
    assert_eq!(find(&job((0..SIZE).map(|_| recv_any()).collect(), 0))[0].chain, [0, 1]);
}

#[test]
fn a_mismatch_is_no_cause_while_another_rank_could_end_the_receive() {
    check(vec![recv_any(), send(0, 7), unread()], &[]);
    check(vec![recv_any(), send(0, 7), stuck()], &[(PeerStuck, &[1, 0, 2])]);
    check(vec![recv_any(), send(0, 7), barrier()], &[(TagMismatch, &[1, 0])]);
}

#[test]
fn a_collective_that_ranks_may_have_left_blames_none_for_certain() {
    let is_uncertain = |call, absent| {
        let ranks = [collective(call)].into_iter().chain((0..absent).map(|_| finalized()));
        find(&job(ranks.collect(), 0))[0].uncertain
    };
    assert!(is_uncertain("MPI_Reduce", 3));
    assert!(!is_uncertain("MPI_Reduce", 1) && !is_uncertain("MPI_Barrier", 3));
}
