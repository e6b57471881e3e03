//! A process that holds every uprobe, and removes those that the monitor stops asking for.
//!
//! A probe lasts as long as its descriptor, and a stopped process closes none. So the monitor never
//! has one: it takes out a lease for each watched process, and must keep renewing it.

mod lease;
mod links;
mod server;

pub use lease::finish;
pub(super) use lease::{Lapsed, Lease};
use serde::{Deserialize, Serialize};
pub(super) use server::TERM;
pub use server::serve;

/// On the keeper's standard input, with the lease's socket and a map. If the lease lapses, the
/// process's entry in that map is removed first, so that nobody trusts what the probes recorded.
#[derive(Serialize, Deserialize)]
struct Opening {
    pid: u32,
}

/// On a lease's socket. Each renews it.
#[derive(Serialize, Deserialize)]
enum Order {
    /// With the program and the file. It is answered by a `Reply`, as is the opening.
    Attach(Batch),
    /// Take the breakpoints out of the processes that were forked with them.
    Sweep,
    Renew,
}

type Reply = Result<(), String>;

/// Probes in one file that run one program.
#[derive(Serialize, Deserialize)]
pub(super) struct Batch {
    pub method: Method,
    /// A live thread of the process.
    pub tid: u32,
    /// Offsets and cookies.
    pub probes: Vec<(u64, u64)>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Method {
    OneLink,
    /// A perf event and a link for each probe.
    Events,
    EventsWithoutCookies,
}
