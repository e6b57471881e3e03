//! When the wait probes count, and what they cost.

shared! {
    /// All zeros while every wait counts.
    #[derive(Default)]
    pub struct Window {
        pub from: u64,
        pub until: u64,
        /// How many waits each one in this window stands for.
        pub weight: u64,
    }

    /// The estimated nanoseconds that the scheduler hooks have taken on one CPU.
    pub struct HookTime {
        /// At the waits of watched threads.
        pub at_waits: u64,
        /// At every other context switch and wake-up.
        pub elsewhere: u64,
        /// Since user space was last woken.
        pub unreported: u64,
        /// Runs since one was last timed.
        pub untimed: u64,
    }
}

impl Window {
    pub const fn is_exact(&self) -> bool {
        self.until == 0
    }
}
