//! What the MPI standard calls things, and which code belongs to an MPI library.

use super::torch;
use crate::observation::stack::Frame;

/// Calls that return at once, each with the index of the argument that gets a positive result
/// when there is something to report.
pub const POLLS: [(&str, u16); 9] = [
    ("MPI_Test", 1),
    ("MPI_Testall", 2),
    ("MPI_Testany", 3),
    ("MPI_Testsome", 2),
    ("MPI_Iprobe", 3),
    ("MPI_Improbe", 3),
    ("MPI_Request_get_status", 1),
    ("MPI_Win_test", 1),
    ("MPI_Parrived", 2),
];
/// Calls that neither wait nor communicate, as a polling loop may make.
const LOCAL: [&str; 7] = [
    "MPI_Wtime",
    "MPI_Wtick",
    "MPI_Comm_rank",
    "MPI_Comm_size",
    "MPI_Get_count",
    "MPI_Request_",
    "MPI_Status_",
];
/// Without `MPI_`. Each also stands for its longer forms and its non-blocking one.
const COLLECTIVES: &str = "allgather allreduce alltoall barrier bcast exscan gather neighbor_ \
    reduce scan scatter win_fence comm_split comm_dup comm_create file_open file_close";
const OTHER_COMMUNICATION: &str = "send bsend rsend ssend recv mrecv probe mprobe start wait put \
    accumulate get_accumulate fetch_and_op compare_and_swap rget rput win_lock win_unlock \
    win_flush win_wait file_read file_write file_iread file_iwrite";
/// MPI libraries, and what they bring along.
const LIBRARIES: &str = "libmpi. libmpi_ libmpich libmpifort libmpicxx libfmpich libopen-pal \
    libopen-rte libompi libmca_ mca_ libpmi libpals libucp libuct libucs libucm libucc libfabric \
    libpsm libhcoll libevent libhwloc libibverbs librdmacm";
const INTERNAL_PREFIXES: [&str; 7] = ["MPID", "MPIR_", "MPIC_", "MPII_", "MPL_", "ompi_", "opal_"];

/// "MPI_Comm_dup" for `PMPI_Comm_dup`, `mpi_comm_dup_`, `MPI_COMM_DUP` or `mpi_comm_dup_f08_`.
pub fn standard_name(function: &str) -> Option<String> {
    let lower = function.to_ascii_lowercase();
    let open_mpi = || match lower.as_str() {
        "ompi_mpi_finalize" => Some("finalize"),
        "ompi_mpi_init" => Some("init"),
        other => other.strip_prefix("ompi_")?.strip_suffix("_f"),
    };
    let call = ["mpi_", "pmpi_", "pmpir_"].iter().find_map(|prefix| lower.strip_prefix(prefix));
    let call = call.or_else(open_mpi)?.trim_end_matches('_');
    let call =
        ["_f08ts", "_f08", "_fts", "_f"].iter().fold(call, |it, end| it.trim_end_matches(end));
    let mut letters = call.chars();
    Some(format!("MPI_{}{}", letters.next()?.to_ascii_uppercase(), letters.as_str()))
}

/// The MPI call that a frame is. A program's own `mpi_setup` is none.
pub fn call_of(frame: &Frame) -> Option<String> {
    let function = frame.function.as_deref().filter(|_| !frame.python)?;
    let name = standard_name(function)?;
    let is_spelt_as_c = function.trim_start_matches('P') == name;
    (is_spelt_as_c || is_library(frame)).then_some(name)
}

pub fn is_library(frame: &Frame) -> bool {
    let function = frame.function.as_deref().unwrap_or_default();
    !frame.python
        && (frame.module.as_deref().is_some_and(is_library_file)
            || INTERNAL_PREFIXES.iter().any(|prefix| function.starts_with(prefix)))
}

pub fn is_library_file(name: &str) -> bool {
    // libfabric's providers, such as libtcp-fi.so.
    LIBRARIES.split_whitespace().any(|prefix| name.starts_with(prefix)) || name.contains("-fi.so")
}

/// Whether a step of a rank's path is a call to its library.
pub fn is_call(function: &str) -> bool {
    function.starts_with("MPI_") || function.starts_with(torch::PREFIX)
}

pub fn may_block(call: &str) -> bool {
    POLLS.iter().all(|(poll, _)| *poll != call) && !LOCAL.iter().any(|it| call.starts_with(it))
}

pub fn is_collective(call: &str) -> bool {
    is_among(COLLECTIVES, call)
        || torch::is_collective(call)
        || call.starts_with("MPI_File_") && call.ends_with("_all")
}

/// Whether making this call is a sign of life.
pub fn communicates(call: &str) -> bool {
    may_block(call)
        && (call == "MPI_Get" || is_collective(call) || is_among(OTHER_COMMUNICATION, call))
}

/// The usual ones, for a program whose imports do not say which it makes.
pub const COMMON_CALLS: [&str; 10] = [
    "MPI_Send",
    "MPI_Recv",
    "MPI_Isend",
    "MPI_Irecv",
    "MPI_Sendrecv",
    "MPI_Waitall",
    "MPI_Barrier",
    "MPI_Bcast",
    "MPI_Reduce",
    "MPI_Allreduce",
];

fn is_among(stems: &str, call: &str) -> bool {
    let call = call.trim_start_matches("MPI_").to_ascii_lowercase();
    let blocking = call.strip_prefix('i').unwrap_or(&call);
    stems.split_whitespace().any(|stem| blocking.starts_with(stem))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_binding_has_the_standard_name() {
        for function in [
            "PMPI_Comm_dup",
            "mpi_comm_dup_",
            "pmpi_comm_dup__",
            "MPI_COMM_DUP",
            "mpi_comm_dup_f08_",
            "ompi_comm_dup_f",
        ] {
            assert_eq!(standard_name(function).unwrap(), "MPI_Comm_dup", "{function}");
        }
        assert_eq!(standard_name("ompi_request_wait"), None);
    }

    #[test]
    fn a_poll_is_no_sign_of_life() {
        assert!(["MPI_Isend", "MPI_Iallreduce", "MPI_Waitany"].into_iter().all(communicates));
        assert!(
            !["MPI_Iprobe", "MPI_Improbe", "MPI_Wtime", "MPI_Init"].into_iter().any(communicates)
        );
    }
}
