//! How much a look takes in.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// As `Locks`, but a process in which nothing waits for a lock may be left without threads.
    Routine,
    /// Stacks only for the threads that wait for locks, and those that hold them.
    Locks,
    AllThreads,
}
