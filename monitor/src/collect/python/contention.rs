//! Estimates the time that threads lose to the GIL and to Python's locks.
//!
//! No probe can tell these waits from idle ones, or read Python's frames. So each look stands for
//! the time since the look before, and charges it to the waiters that it finds and to their holders.

use crate::collect::look::Look;
use crate::collect::target::Target;
use crate::process::python::waits::Blocked;
use itertools::Itertools;
use monitor_core::observation::distribution::Distribution;
use monitor_core::observation::events::{LockCounters, Role, Site, Weight};
use monitor_core::observation::ids::LockKind;
use monitor_core::observation::stack::Stack;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

/// A look stands for no more than this, as after the monitor was stopped.
const MAX_PERIOD: Duration = Duration::from_secs(1);

struct Queue {
    kind: LockKind,
    address: u64,
    name: Option<String>,
    holder: Option<Stack>,
    waiters: Vec<Stack>,
}

pub fn sample(look: &mut Look) {
    if !look.tools.kernel.as_ref().is_some_and(|kernel| kernel.options.samples_often()) {
        return;
    }
    let (now, events) = (look.seen.at, &mut look.seen.events);
    for target in
        look.targets.values_mut().filter(|it| it.program.python.is_some() && !it.process.followed)
    {
        let Some(before) = target.last_python_sample.replace(now) else { continue };
        let period = now.saturating_sub(before).min(MAX_PERIOD);
        for queue in queues(target).unwrap_or_default() {
            let label = target.python_label(queue.kind, queue.address, queue.name);
            let (lock, depth) = (label.id, queue.waiters.len() as u32);
            events.counters.push(LockCounters {
                lock,
                pid: target.process.pid,
                label,
                waits: Distribution { total: period * depth, ..Distribution::default() },
                estimated: true,
                holds: Distribution::default(),
                deepest_queue: depth,
                last_owner: None,
            });
            let waiters = queue.waiters.into_iter().map(|it| (Role::Waiter, it, period));
            let sites = waiters.chain(queue.holder.map(|it| (Role::Releaser, it, period * depth)));
            events.samples.extend(sites.map(|(role, stack, time)| {
                let site = Site { role, lock, stack: Arc::new(stack), work: Default::default() };
                (site, Weight { time, events: 0.0, samples: 1 })
            }));
        }
    }
}

fn queues(target: &Target) -> Option<Vec<Queue>> {
    let on_gil = target.gil_waiters().map(|it| it.inner_tid).collect_vec();
    let others = target
        .threads
        .values()
        .filter(|it| it.idle.is_none() && !target.is_waiting_for_gil(&it.reading));
    let sleeps = others
        .filter_map(|it| Some((it.reading.inner_tid, it.reading.syscall?.futex_wait()?.address)));
    let sleeps: HashMap<_, _> = sleeps.collect();
    if on_gil.is_empty() && sleeps.is_empty() {
        return None;
    }
    target.read_python(move |reader, runtime| {
        let gil = runtime.gil(reader).filter(|_| !on_gil.is_empty());
        let threads = runtime.threads(reader, |_| true)?;
        let by_tid: HashMap<_, _> = threads.iter().map(|it| (it.tid, &it.frames)).collect();
        let stack = |tid: u32| by_tid.get(&tid).map(|frames| reader.stack(frames));
        let gil = gil.map(|gil| Queue {
            kind: LockKind::Gil,
            address: gil.address,
            name: None,
            holder: gil.holder.and_then(stack),
            waiters: on_gil.iter().map(|tid| stack(*tid).unwrap_or_default()).collect(),
        });
        let waiting = threads.iter().filter_map(|thread| {
            match reader.blocked(thread, *sleeps.get(&thread.tid)?, &[])? {
                Blocked::Lock(lock) if lock.excludes && lock.kind != LockKind::ProcessLock => {
                    Some((lock, thread.tid))
                }
                _ => None,
            }
        });
        let waiting = waiting.into_group_map_by(|(lock, _)| lock.object);
        let blocks = reader.all_blocks(if waiting.is_empty() { &[] } else { &threads });
        let locks = waiting.into_iter().map(|(address, waiters)| {
            let (lock, holders) = (&waiters[0].0, reader.holders(&waiters[0].0, &blocks));
            let holder =
                holders.recorded.or(holders.in_block.iter().map(|it| it.0).exactly_one().ok());
            Queue {
                kind: lock.kind,
                address,
                name: lock.name.clone().map(|it| it.text),
                holder: holder.and_then(stack),
                waiters: waiters.iter().filter_map(|(_, tid)| stack(*tid)).collect(),
            }
        });
        Some(gil.into_iter().chain(locks).collect())
    })
}
