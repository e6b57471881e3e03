//! Measures how long a job's threads wait for a CPU, where its limits say that they might.

use super::target::Target;
use crate::process::cpus::{self, Limits, Times};
use itertools::Itertools;
use monitor_core::Time;
use monitor_core::observation::Observation;
use monitor_core::observation::cpus::{CpuUse, ThreadUse};
use monitor_core::observation::ids::ThreadId;
use monitor_core::observation::process::Process;
use monitor_core::observation::thread::State;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

/// By job ID and user. Processes with a grant and no job ID count as one job.
#[derive(Default)]
pub struct CpuMeter(BTreeMap<(Option<String>, u32), Gauge>);

#[derive(Default)]
struct Gauge {
    started: Option<Counters>,
    next_check: Time,
    latest: Option<CpuUse>,
}

struct Counters {
    at: Time,
    /// With how often each has slept, if it was runnable.
    threads: HashMap<ThreadId, (Times, Option<u64>)>,
    limits: HashMap<u32, Limits>,
    idle: BTreeMap<usize, Duration>,
}

impl CpuMeter {
    /// Adds to `seen` the latest complete measurement of each job, which lasted `span` or more.
    pub fn measure(
        &mut self,
        targets: &BTreeMap<u32, Target>,
        seen: &mut Observation,
        span: Duration,
    ) {
        let mut measuring = Vec::new();
        let members = seen.processes.values().filter_map(|process| {
            let member = process.job.as_ref()?;
            let matters = member.id.is_some() || member.grant != Default::default();
            matters.then(|| ((member.id.clone(), member.uid), process))
        });
        let jobs = members.into_group_map();
        self.0.retain(|key, _| jobs.contains_key(key));
        for (key, processes) in jobs {
            let mut gauge = self.0.remove(&key).unwrap_or_default();
            if seen.at >= gauge.next_check {
                let is_busy = runnable(seen, &processes).nth(1).is_some();
                let now =
                    (is_busy || gauge.started.is_some()).then(|| count(targets, seen, &processes));
                gauge.latest = gauge
                    .started
                    .take()
                    .zip(now.as_ref())
                    .map(|(then, now)| usage(seen, &then, now));
                let has_starved =
                    gauge.latest.iter().flat_map(|it| &it.threads).any(|it| it.waited > 0.1);
                gauge.next_check = if now.is_some() { seen.at + span } else { seen.at };
                gauge.started = now.filter(|now| has_starved || may_starve(seen, &processes, now));
            }
            if gauge.started.is_some() && gauge.latest.is_none() {
                measuring.extend(processes.iter().map(|process| process.pid));
            }
            self.0.insert(key, gauge);
        }
        seen.cpus = self.0.values().filter_map(|gauge| gauge.latest.clone()).collect();
        seen.measuring_cpus = measuring;
    }
}

fn count(targets: &BTreeMap<u32, Target>, seen: &Observation, processes: &[&Process]) -> Counters {
    let threads = processes.iter().flat_map(|it| seen.threads_of(it.pid)).filter_map(|thread| {
        let reading = &targets.get(&thread.id.pid)?.threads.get(&thread.id.tid)?.reading;
        let sleeps = (thread.state == State::Running).then_some(reading.sleeps);
        Some((thread.id, (cpus::times(thread.id)?, sleeps)))
    });
    Counters {
        at: crate::process::clock::now(),
        threads: threads.collect(),
        limits: processes.iter().map(|it| (it.pid, cpus::limits(it.pid))).collect(),
        idle: cpus::idle_times(),
    }
}

fn runnable(seen: &Observation, processes: &[&Process]) -> impl Iterator<Item = ThreadId> {
    let threads = processes.iter().flat_map(|process| seen.threads_of(process.pid));
    threads.filter(|thread| thread.state == State::Running).map(|thread| thread.id)
}

/// Whether more threads are runnable under some limit than it has room for.
fn may_starve(seen: &Observation, processes: &[&Process], now: &Counters) -> bool {
    let masks = runnable(seen, processes).filter_map(cpus::affinity).collect_vec();
    let mut narrow = masks.iter().filter(|mask| mask.len() < now.idle.len()).unique();
    let mut quotas = now.limits.values().filter_map(|limits| limits.quota.as_ref());
    narrow.any(|mask| masks.iter().filter(|it| it.is_subset(mask)).count() > mask.len())
        || quotas.any(|quota| quota.cpus < masks.len() as f64)
}

fn usage(seen: &Observation, then: &Counters, now: &Counters) -> CpuUse {
    let span = now.at.saturating_sub(then.at);
    let share =
        |now: Duration, then: Duration| now.saturating_sub(then).div_duration_f64(span).min(1.0);
    let threads = now.threads.iter().filter_map(|(id, (times, sleeps))| {
        let (before, slept) = then.threads.get(id)?;
        let (limits, earlier) = (now.limits.get(&id.pid)?, then.limits.get(&id.pid)?);
        let ran = share(times.ran, before.ran);
        // The kernel's count leaves out a wait in progress, and on some kernels the throttled time.
        let never_slept = sleeps.is_some() && sleeps == slept;
        Some(ThreadUse {
            id: *id,
            member: seen.processes.get(&id.pid)?.job.clone()?,
            ran,
            waited: if never_slept { 1.0 - ran } else { share(times.waited, before.waited) },
            affinity: cpus::affinity(*id)?,
            cpuset: limits.cpuset.clone(),
            quota: limits.quota.clone().filter(|_| limits.quota != earlier.quota),
        })
    });
    let idle =
        now.idle.iter().filter_map(|(cpu, idle)| Some((*cpu, share(*idle, *then.idle.get(cpu)?))));
    CpuUse { span, threads: threads.sorted_by_key(|it| it.id).collect(), idle: idle.collect() }
}
