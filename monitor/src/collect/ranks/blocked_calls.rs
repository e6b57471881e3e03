//! Reads what a rank's blocking calls wait for.
//!
//! The rank keeps running, so a reading counts only once the next one agrees with it.

use crate::collect::target::Target;
use crate::collect::thread_state::StackSample;
use crate::collect::tools::Tools;
use monitor_core::mpi::signatures;
use monitor_core::observation::ranks::{Awaited, Position, RankSample};
use monitor_core::observation::thread::State;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Readings in a row that may fail or disagree, before the call is left alone for a while.
const TRIES: usize = 6;
/// Samples between readings, and one more for each millisecond that the last one took. One of a
/// call's requests can complete while the call goes on.
const REST: usize = 12;
/// After this much reading in one look, the other ranks are left for the next.
pub const TIME_IN_LOOK: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct BlockedCalls {
    pub are_wanted: bool,
    /// By thread, and the place that the call returns to.
    calls: HashMap<(u32, (u64, u64)), Readings>,
}

#[derive(Default)]
struct Readings {
    latest: Option<Awaited>,
    agreed: Option<Awaited>,
    tries: usize,
    rest: usize,
    is_settled: bool,
    /// The registers of a sample that gave no reading.
    failed_at: Option<u64>,
}

impl BlockedCalls {
    pub fn add_to(
        &mut self,
        rank: &mut RankSample,
        tools: &mut Tools,
        target: &Target,
        until: Instant,
    ) {
        let mut earlier = std::mem::take(&mut self.calls);
        if rank.probes.armed_at.is_none() || rank.probes.advanced {
            return;
        }
        for thread in &mut rank.threads {
            let (Position::Blocking { call, .. }, Some(returns_to)) =
                (&thread.position, thread.returns_to)
            else {
                // A sample that could not be unwound does not end the call.
                self.calls.extend(earlier.extract_if(|(tid, _), _| *tid == thread.tid));
                continue;
            };
            if signatures::of(call).is_none() {
                continue;
            }
            let key = (thread.tid, returns_to);
            let mut readings = earlier.remove(&key).unwrap_or_default();
            let taken = target.threads.get(&thread.tid).and_then(|it| it.sample.as_ref());
            // A thread that has had no CPU since would use up the tries on one unlucky sample.
            let is_new = |it: &&Arc<StackSample>| {
                it.reading.state != State::Running || readings.failed_at != Some(thread.registers)
            };
            if let Some(taken) = taken.filter(is_new)
                && self.are_wanted
                && Instant::now() < until
            {
                let mut failed = false;
                readings.advance(|| {
                    let reading =
                        tools.symbols.mpi_call(&target.space, &taken.capture, call, returns_to.1);
                    failed = reading.is_none();
                    reading
                });
                readings.failed_at = failed.then_some(thread.registers);
            }
            (thread.awaited, thread.is_unread) = (readings.agreed.clone(), !readings.is_settled);
            self.calls.insert(key, readings);
        }
    }
}

impl Readings {
    fn advance(&mut self, read: impl FnOnce() -> Option<Awaited>) {
        if self.rest > 0 {
            self.rest -= 1;
            return;
        }
        let began = Instant::now();
        let reading = read();
        let agrees = reading.is_some() && reading == self.latest;
        if agrees {
            self.agreed.clone_from(&reading);
        }
        self.latest = reading.or(self.latest.take());
        self.tries += 1;
        if agrees || self.tries == TRIES {
            (self.tries, self.rest, self.is_settled) =
                (0, REST + began.elapsed().as_millis() as usize, true);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use monitor_core::observation::ranks::{Selector, Transfer};

    fn tag(tag: u32) -> Option<Awaited> {
        let transfer = Transfer { tag: Some(Selector::Exactly(tag)), ..Transfer::default() };
        Some(Awaited { transfers: vec![transfer], communicator: None })
    }

    #[test]
    fn a_reading_counts_once_another_agrees() {
        let mut readings = Readings::default();
        for reading in [tag(1), tag(2), None] {
            readings.advance(|| reading);
            assert!(readings.agreed.is_none() && !readings.is_settled);
        }
        readings.advance(|| tag(2));
        assert!(readings.agreed == tag(2) && readings.is_settled);
    }

    #[test]
    fn readings_that_never_agree_do_not_hold_up_the_verdict() {
        let mut readings = Readings::default();
        (0..TRIES as u32).for_each(|number| readings.advance(|| tag(number)));
        assert!(readings.agreed.is_none() && readings.is_settled);
    }
}
