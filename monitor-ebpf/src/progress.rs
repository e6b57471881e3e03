//! The counters that show whether an MPI rank makes progress.

shared! {
    /// What one rank's progress probes have seen.
    #[derive(Debug, Default)]
    pub struct Progress {
        /// Blocking calls that returned, new communication, and polls that succeeded.
        pub advances: u64,
        pub polls: u64,
        /// The `function` of the latest poll.
        pub last_poll: u64,
    }

    /// Says what a hit on one probe means.
    #[derive(Debug, PartialEq, Eq)]
    pub struct Meaning {
        pub action: u16,
        /// Which argument of a poll points to its result.
        pub result_argument: u16,
        /// User space's number for the poll function.
        pub function: u32,
    }
}

pub mod action {
    pub const ADVANCE: u16 = 0;
    pub const POLL: u16 = 1;
    pub const POLL_RETURN: u16 = 2;
}
