//! What the steps of one look share.

use super::detail::Detail;
use super::python_state::Runners;
use super::target::Target;
use super::thread_state::{StackSample, ThreadState};
use super::tools::Tools;
use crate::probes::Kernel;
use crate::process::sockets::connections::{Connections, Family};
use crate::process::threads::{self, Reading};
use anyhow::{Context, Result};
use itertools::Itertools;
use monitor_core::Time;
use monitor_core::observation::Observation;
use monitor_core::observation::ids::ThreadId;
use monitor_core::observation::resource::Party;
use monitor_core::observation::thread::Wait;
use monitor_ebpf::holds::ThreadLocks;
use monitor_ebpf::tasks::{FailedTries, TaskRecord};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// Up to this many are walked one by one, rather than picked from all the machine's tasks.
const FEW_PROCESSES: usize = 64;
const NO_ITERATOR: &str = "cannot run the task iterator; try --no-bpf";

pub struct Look<'a> {
    pub tools: &'a mut Tools,
    pub targets: &'a mut BTreeMap<u32, Target>,
    pub detail: Detail,
    pub seen: Observation,
    /// Other processes that hold something wanted.
    pub needed: BTreeSet<u32>,
    /// Threads whose stack has been asked for in this look.
    pub tried: BTreeSet<ThreadId>,
    /// Processes whose threads are skipped, since none can be waiting for a lock.
    pub screened: BTreeSet<u32>,
    /// How long a thread must have slept before it is found out who could wake it.
    pub resolve_after: Duration,
    /// The processes that are checked for threads in an exit or signal handler.
    pub ending_checks: BTreeSet<u32>,
    /// Each thread's run of failed tries for a file lock, if it is still trying.
    pub retries: BTreeMap<ThreadId, FailedTries>,
    /// Read once in a look, by network namespace and by pid.
    pub connections: HashMap<(PathBuf, Family), Arc<Connections>>,
    pub parties: HashMap<u32, Option<PartyState>>,
    /// Who has an object open, by its key and the time of the scan.
    pub holders: HashMap<(String, Time), Arc<[u32]>>,
    /// By pid.
    pub runners: HashMap<u32, Runners>,
    /// For the thread that is being resolved: when the answer may change.
    pub recheck_at: Time,
}

#[derive(Clone)]
pub struct PartyState {
    pub party: Party,
    /// When the thread that shows that it can act will have slept past the threshold.
    pub acts_until: Time,
    /// When the last of its threads fell asleep.
    pub asleep_since: Time,
}

impl<'a> Look<'a> {
    pub fn new(
        tools: &'a mut Tools,
        targets: &'a mut BTreeMap<u32, Target>,
        detail: Detail,
        resolve_after: Duration,
    ) -> Self {
        let (seen, needed, tried, screened, ending_checks, retries) = Default::default();
        let (connections, parties, holders, runners, recheck_at) = Default::default();
        Self {
            tools,
            targets,
            detail,
            seen,
            needed,
            tried,
            screened,
            resolve_after,
            ending_checks,
            retries,
            connections,
            parties,
            holders,
            runners,
            recheck_at,
        }
    }

    pub fn sample(&self, id: ThreadId) -> Option<Arc<StackSample>> {
        self.targets.get(&id.pid)?.threads.get(&id.tid)?.sample.clone()
    }

    pub fn set_wait(&mut self, id: ThreadId, wait: Wait) {
        if let Some(thread) = self.seen.threads.get_mut(&id) {
            thread.wait = Some(wait);
        }
    }

    /// The thread of a watched process that has this ID in its own PID namespace.
    pub fn thread_known_as(&self, pid: u32, inner_tid: u32) -> Option<ThreadId> {
        let threads = &self.targets.get(&pid)?.threads;
        let mut likeliest_first = threads.get(&inner_tid).into_iter().chain(threads.values());
        likeliest_first
            .find(|state| state.reading.inner_tid == inner_tid)
            .map(|state| state.reading.id)
    }

    /// A thread's table, unless it dates from before a gap.
    pub fn thread_locks(&self, id: ThreadId) -> Option<ThreadLocks> {
        let kernel = self.tools.kernel.as_ref()?;
        let epoch = self.targets.get(&id.pid)?.probing.is_on().then(|| kernel.epoch(id.pid))??;
        kernel.thread_locks.get(&id.tid).filter(|locks| locks.epoch == epoch)
    }

    pub fn state(&self, id: ThreadId) -> Option<&ThreadState> {
        self.targets.get(&id.pid)?.threads.get(&id.tid)
    }

    pub fn reading(&self, id: ThreadId) -> Option<&Reading> {
        self.state(id).map(|state| &state.reading)
    }

    /// New readings of these threads, without those that have gone.
    pub fn read_again(
        &self,
        ids: impl IntoIterator<Item = ThreadId>,
    ) -> Result<HashMap<ThreadId, Reading>> {
        let wanted = HashSet::<_>::from_iter(ids);
        let pids = wanted.iter().map(|id| id.pid).sorted().dedup().collect_vec();
        let by_id = |reading: Reading| (reading.id, reading);
        let Some(kernel) = self.iterating_kernel() else {
            let tids = wanted.iter().map(|id| (id.pid, id.tid)).into_group_map();
            return Ok(tids
                .iter()
                .flat_map(|(pid, tids)| threads::some_from_proc(*pid, tids))
                .map(by_id)
                .collect());
        };
        let pick = |records: Vec<TaskRecord>| {
            let mut readings = HashMap::with_capacity(wanted.len());
            let found =
                records.iter().filter(|it| wanted.contains(&ThreadId { pid: it.pid, tid: it.tid }));
            readings.extend(found.map(Reading::from).map(by_id));
            readings
        };
        if pids.len() <= FEW_PROCESSES {
            let readings = pick(kernel.task_records_of(&pids).context(NO_ITERATOR)?);
            if readings.len() == wanted.len() {
                return Ok(readings);
            }
        }
        kernel.task_records().map(pick).context(NO_ITERATOR)
    }

    pub fn task_records(&self) -> Result<Option<Vec<TaskRecord>>> {
        self.iterating_kernel().map(Kernel::task_records).transpose().context(NO_ITERATOR)
    }

    fn iterating_kernel(&self) -> Option<&Kernel> {
        self.tools.kernel.as_ref().filter(|kernel| kernel.has_iterator())
    }

    pub fn readings(&self, records: Option<Vec<TaskRecord>>) -> Vec<Reading> {
        let Some(records) = records else {
            let live = self.targets.iter().filter(|(_, target)| target.gone.is_none());
            return live.flat_map(|(pid, _)| threads::from_proc(*pid)).collect();
        };
        records.iter().filter(|it| !self.screened.contains(&it.pid)).map(Reading::from).collect()
    }
}
