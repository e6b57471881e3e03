//! Which arguments of a blocking call say what it waits for, in the C binding.

use crate::observation::ranks::Direction;

/// The positions of arguments, from 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signature {
    /// Each half is a direction, a peer and a tag.
    PointToPoint { halves: &'static [(Direction, usize, usize)], communicator: usize },
    /// A pointer to requests, and how many there are if not one.
    Requests { requests: usize, count: Option<usize> },
    /// `synchronises`: no member can leave it before all have entered.
    Collective { communicator: usize, synchronises: bool },
}

pub fn of(call: &str) -> Option<Signature> {
    use Direction::{Receive, Send};
    let pair = |halves, communicator| Signature::PointToPoint { halves, communicator };
    let all = |communicator| Signature::Collective { communicator, synchronises: true };
    let some = |communicator| Signature::Collective { communicator, synchronises: false };
    let call = call.strip_prefix("MPI_")?;
    // The forms with large counts have their arguments in the same places.
    Some(match call.strip_suffix("_c").unwrap_or(call) {
        "Send" | "Ssend" | "Bsend" | "Rsend" => pair(&[(Send, 3, 4)], 5),
        "Recv" => pair(&[(Receive, 3, 4)], 5),
        "Probe" | "Mprobe" => pair(&[(Receive, 0, 1)], 2),
        "Sendrecv" => pair(&[(Receive, 8, 9), (Send, 3, 4)], 10),
        "Sendrecv_replace" => pair(&[(Receive, 5, 6), (Send, 3, 4)], 7),
        "Wait" => Signature::Requests { requests: 0, count: None },
        "Waitall" | "Waitany" | "Waitsome" => Signature::Requests { requests: 1, count: Some(0) },
        "Barrier" | "Comm_dup" | "Comm_split" | "Comm_split_type" => all(0),
        "Allreduce" | "Reduce_scatter_block" => all(5),
        "Allgather" | "Alltoall" => all(6),
        "Comm_create" | "Cart_create" => some(0),
        "Bcast" => some(4),
        "Scan" | "Exscan" | "Reduce_scatter" => some(5),
        "Reduce" => some(6),
        "Gather" | "Scatter" | "Allgatherv" => some(7),
        "Gatherv" | "Scatterv" | "Alltoallv" | "Alltoallw" => some(8),
        _ => return None,
    })
}

pub fn synchronises(call: &str) -> bool {
    matches!(of(call), Some(Signature::Collective { synchronises: true, .. }))
}

/// Whether each transfer that is listed for this call is known to hold it up. A half of an
/// `MPI_Sendrecv` is listed unless it is known to be over.
pub fn needs_every_transfer(call: &str) -> bool {
    call == "MPI_Waitall"
}
