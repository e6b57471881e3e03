//! For how long a thread has made no progress towards the end of its process.

use crate::Time;
use crate::observation::activity::Activity;
use crate::observation::stack::Stack;
use crate::observation::thread::{Ending, State, Thread};
use std::sync::Arc;

/// A loop that sleeps is seldom found running at this many looks in a row.
const MAX_RUNNING_LOOKS: u32 = 2;
/// More I/O than other threads' heartbeats and log lines come to.
const BULK_BYTES: u64 = 256 << 10;

#[derive(Clone, Debug)]
pub struct EndingHistory {
    pub since: Time,
    /// The first of the looks that have shown it so.
    pub watched_since: Time,
    /// The counts of bytes read and written at that look.
    io: (u64, u64),
    /// Where it slept at the latest look that found it asleep.
    stack: Option<Arc<Stack>>,
    running_looks: u32,
}

impl EndingHistory {
    /// An exit handler that computes or moves data is busy, and so is one whose process moves much. One
    /// that keeps sleeping at one place is not. A handler of a fatal signal counts whatever it does.
    pub fn after(earlier: Option<Self>, thread: &Thread, now: Time) -> Option<Self> {
        let (since, stack) = (thread.asleep_since.unwrap_or(now), thread.stack.clone());
        let new = |since, io| Self {
            since,
            watched_since: now,
            io,
            stack: stack.clone(),
            running_looks: 0,
        };
        let Ending::Exit { thread_io, process_io } =
            *thread.ending.as_ref().filter(|_| !thread.is_suspended())?
        else {
            return earlier.or_else(|| Some(new(since, (0, 0))));
        };
        let io = (thread_io, process_io);
        match earlier {
            Some(it) if thread_io != it.io.0 || process_io.saturating_sub(it.io.1) > BULK_BYTES => {
                Some(new(now, io))
            }
            earlier if thread.state == State::Running || stack.is_none() => {
                let earlier = earlier.filter(|it| it.running_looks < MAX_RUNNING_LOOKS)?;
                Some(Self { running_looks: earlier.running_looks + 1, ..earlier })
            }
            Some(it)
                if it.stack == stack
                    && (since <= it.watched_since
                        || matches!(
                            thread.doing,
                            Some(Activity::Sleeping | Activity::OnFutex(_))
                        )) =>
            {
                Some(Self { running_looks: 0, ..it })
            }
            _ => Some(new(since, io)),
        }
    }
}
