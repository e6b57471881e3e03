//! The records of a capture, and their replay. `docs/captures.md` describes the format.

use crate::Time;
use crate::engine::{Engine, EngineSettings};
use crate::observation::Observation;
use crate::observation::distribution::Distribution;
use crate::observation::ids::{LockId, ThreadId};
use crate::observation::lock::Lock;
use crate::observation::thread::Thread;
use crate::report::Report;
use crate::thresholds::Thresholds;
use monitor_ebpf::timing::BUCKETS;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::mem::take;
use std::time::Duration;

/// Raised when an older reader would misread a newer capture. Added fields do not count.
pub const VERSION: u32 = 1;
/// No clock reading, duration or threshold in a capture is longer, so sums of them cannot overflow.
const MAX_TIME: Duration = Duration::from_secs(100 * 365 * 86400);
/// The same for one look's count of one lock's waits or holds.
const MAX_COUNT: u64 = 1 << 40;

/// The first record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    /// The format's version, under a name that also tells a capture from other JSON.
    #[serde(rename = "lockmon_capture")]
    pub version: u32,
    /// The release that wrote it.
    pub monitor: String,
    pub command: Command,
    pub settings: EngineSettings,
}

/// Which command made a capture, and so which report its replay gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Inspect,
    Record,
}

/// Each record after the first.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Look(Box<Look>),
    /// `at_limit`: the command went on after the capture had reached its size limit.
    End {
        at_limit: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Look {
    observation: Observation,
    /// The threads that are new, or differ from the look before.
    threads: Vec<Thread>,
    /// The other threads.
    unchanged: Vec<ThreadId>,
    locks: Vec<(LockId, Lock)>,
}

/// Why a record cannot be from a real look.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    TimeGoesBack,
    UnknownThread,
    OutOfRange,
}

/// Turns observations into records and back. Each record depends on the one before it.
#[derive(Default)]
pub struct Codec {
    at: Time,
    threads: BTreeMap<ThreadId, Thread>,
}

impl Codec {
    pub fn encode(&mut self, seen: &Observation) -> Look {
        let mut observation = seen.clone();
        let threads = take(&mut observation.threads);
        let (same, changed): (Vec<_>, Vec<_>) =
            threads.values().partition(|it| self.threads.get(&it.id) == Some(it));
        let look = Look {
            threads: changed.into_iter().cloned().collect(),
            unchanged: same.iter().map(|thread| thread.id).collect(),
            locks: take(&mut observation.locks).into_iter().collect(),
            observation,
        };
        self.threads = threads;
        look
    }

    pub fn decode(&mut self, look: Look) -> Result<Observation, Damage> {
        let Look { mut observation, mut threads, unchanged, locks } = look;
        if observation.at < self.at {
            return Err(Damage::TimeGoesBack);
        }
        for id in unchanged {
            threads.push(self.threads.remove(&id).ok_or(Damage::UnknownThread)?);
        }
        observation.threads = threads.into_iter().map(|thread| (thread.id, thread)).collect();
        observation.locks = locks.into_iter().collect();
        if !is_in_range(&observation) {
            return Err(Damage::OutOfRange);
        }
        (self.at, self.threads) = (observation.at, observation.threads.clone());
        Ok(observation)
    }
}

impl Header {
    pub fn check(&self) -> Result<(), Damage> {
        let Thresholds { long_hold, stall } = self.settings.thresholds;
        if long_hold.max(stall) <= MAX_TIME { Ok(()) } else { Err(Damage::OutOfRange) }
    }
}

impl Command {
    pub fn report(self, engine: &Engine) -> Report {
        match self {
            Self::Inspect => engine.inspection(),
            Self::Record => engine.recording(),
        }
    }
}

/// Checks the numbers that the engine adds up or indexes by.
fn is_in_range(seen: &Observation) -> bool {
    let is_sound = |it: &Distribution| {
        it.total.max(it.shortest).max(it.longest) <= MAX_TIME
            && it.buckets.keys().all(|bucket| *bucket < BUCKETS)
            && it.count() <= MAX_COUNT
    };
    let waits = seen.threads.values().filter_map(|thread| thread.lock_wait()?.asked);
    let sleeps = seen.threads.values().filter_map(|thread| thread.asleep_since);
    let weights = seen.events.samples.iter().map(|(_, weight)| weight.time);
    waits.chain(sleeps).chain(weights).chain([seen.at]).all(|time| time <= MAX_TIME)
        && seen.events.samples.iter().all(|(_, weight)| weight.samples <= MAX_COUNT)
        && seen.events.counters.iter().all(|it| is_sound(&it.waits) && is_sound(&it.holds))
        && seen.processes.iter().all(|(pid, process)| *pid == process.pid)
}
