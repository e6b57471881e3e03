//! Turns the probes' counts and samples into events with names.

use super::crashes;
use super::labels::kind_of;
use super::target::Target;
use super::tools::Tools;
use crate::probes::{Counting, Event, Table};
use crate::process::{clock, threads};
use itertools::Itertools;
use monitor_core::observation::distribution::Distribution;
use monitor_core::observation::events::{Events, LockCounters, Role, Site, Weight};
use monitor_core::observation::ids::{Access, LockId, LockKind, ThreadId};
use monitor_core::observation::lock::{Label, Place};
use monitor_core::observation::orders::{Instance, Nesting, OrderExample, Origin, Use};
use monitor_core::observation::stack::Stack;
use monitor_core::primitives::FutexCall;
use monitor_core::{Time, primitives};
use monitor_ebpf::events::{Order, Sample, kind};
use monitor_ebpf::holds::{Hold, mode};
use monitor_ebpf::tasks::LockKey;
use monitor_ebpf::timing::{NO_LOCK, Timing};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

/// An entry that has not changed for this long makes room in the kernel's map.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// With this many entries, one makes room as soon as it is idle.
const EVICTION_THRESHOLD: usize = 1024;

#[derive(Default)]
pub struct EventReader {
    /// The lock that each futex has turned out to be part of; none for an idle wait.
    futexes: HashMap<LockKey, Option<(LockId, Label)>>,
    /// Each entry as it was last read, and when it last changed.
    counted: HashMap<LockKey, (Box<Timing>, Time)>,
    /// Waits that were dropped to make room before any stack had said what they were for.
    pub unnamed_waits: u64,
    /// When the figures on waits were last read.
    waits_read: Time,
}

impl EventReader {
    pub fn read(
        &mut self,
        tools: &mut Tools,
        targets: &mut BTreeMap<u32, Target>,
        events: &[Event],
    ) -> Events {
        let mut recorded = Events::default();
        let samples = events.iter().filter_map(|event| match event {
            Event::Sample(sample) => Some(&**sample),
            _ => None,
        });
        for (pid, samples) in samples.into_group_map_by(|sample| sample.header.pid) {
            let Some(target) = targets.get_mut(&pid) else { continue };
            // What a futex is gets decided once, so not by a map from before an exec or a dlopen.
            match samples.iter().any(|sample| self.introduces(sample)) {
                true => target.refresh_after(Duration::ZERO, tools),
                false => target.refresh(tools),
            }
            let stacks =
                target.unwind_raw(tools, &samples.iter().map(|it| &it.stack).collect_vec());
            for (sample, stack) in samples.into_iter().zip(stacks) {
                recorded.samples.extend(self.place(tools, targets, sample, stack));
            }
        }
        for event in events {
            if let Event::Order(order) = event
                && let Some(target) = targets.get_mut(&order.header.pid)
            {
                recorded.orders.extend(name_order(tools, target, order));
            }
        }
        for event in events {
            if let Event::CrashRecord(record) = event
                && let Some(target) = targets.get_mut(&record.header.pid)
            {
                target.crash_records.push(**record);
            }
        }
        // Only its end shows that the signal was fatal, and that every thread has been heard.
        for target in targets.values_mut().filter(|target| target.gone.is_some()) {
            let crash_records = std::mem::take(&mut target.crash_records);
            recorded.crashes.extend(crashes::assemble(tools, target, &crash_records));
        }
        self.count_waits(tools, targets, &mut recorded);
        self.count_holds(tools, targets, &mut recorded);
        recorded
    }

    /// If the first stack could not be named, that of a later wait takes its place.
    fn introduces(&self, sample: &Sample) -> bool {
        sample.header.kind == kind::INTRODUCTION
            || sample.header.kind == kind::WAIT && !self.futexes.contains_key(&sample.lock)
    }

    fn place(
        &mut self,
        tools: &mut Tools,
        targets: &mut BTreeMap<u32, Target>,
        sample: &Sample,
        stack: Arc<Stack>,
    ) -> Option<(Site, Weight)> {
        let target = targets.get_mut(&sample.header.pid)?;
        let LockKey { address, op, .. } = sample.lock;
        let is_named = stack.frames.first().is_some_and(|frame| frame.module.is_some());
        if is_named && self.introduces(sample) {
            let [_, _, value, timeout, ..] = sample.stack.registers.syscall_arguments();
            let call = FutexCall { address, op, value: value as u32, timed: timeout != 0 };
            let meaning = primitives::classify(&call, &sample.memory, &stack, target.program.libc);
            // The GIL is sampled as a whole, and not by the mutexes that it is made of.
            let in_gil =
                target.program.python.as_ref().is_some_and(|it| it.interpreter.is_in_gil(address));
            let start = meaning.lock_address(address).filter(|_| !in_gil);
            let name =
                |start| (target.lock_id(tools, start), target.label_of(tools, start, &meaning));
            self.futexes.insert(sample.lock, start.map(name));
        }
        let (role, lock) = match sample.header.kind {
            kind::INTRODUCTION => return None,
            kind::HOLD => (Role::Holder, target.lock_id(tools, address)),
            kind::WAIT => (Role::Waiter, self.futexes.get(&sample.lock)?.as_ref()?.0),
            _ => (Role::Releaser, self.futexes.get(&sample.lock)?.as_ref()?.0),
        };
        let work = target.work(
            Some(sample.request),
            Some(&stack),
            &threads::thread_name(&sample.thread_name),
        );
        let events = sample.weight as f64 / sample.duration.max(1) as f64;
        let weight = Weight { time: Duration::from_nanos(sample.weight), events, samples: 1 };
        Some((Site { role, lock, stack, work }, weight))
    }

    fn count_waits(
        &mut self,
        tools: &Tools,
        targets: &BTreeMap<u32, Target>,
        recorded: &mut Events,
    ) {
        let Some(kernel) = &tools.kernel else { return };
        let before = std::mem::replace(&mut self.waits_read, clock::now());
        let (table, entries) = (&kernel.wait_times, kernel.wait_times.entries());
        let estimated =
            !matches!(kernel.counting(), Counting::ExactSince(since) if since <= before);
        for (key, timing) in &entries {
            // Until its first stack has arrived, the kernel goes on counting and nothing is lost.
            let Some(lock) = self.futexes.get(key).cloned() else {
                let waited = clock::now().saturating_sub(Time::from_nanos(timing.created));
                let is_in_the_way = entries.len() > EVICTION_THRESHOLD && timing.queue.depth() == 0;
                if is_in_the_way && timing.introduced == 0 {
                    self.unnamed_waits += timing.count;
                    table.remove(key);
                } else if !targets.contains_key(&key.pid) || waited > IDLE_TIMEOUT {
                    table.remove(key);
                }
                continue;
            };
            if lock.is_none() && timing.introduced != NO_LOCK {
                // If this loses a waiter's count, only an idle wait is concerned.
                table.update(key, |timing| timing.introduced = NO_LOCK);
            }
            let added = self.added(
                table,
                key,
                timing,
                entries.len() > EVICTION_THRESHOLD || !targets.contains_key(&key.pid),
            );
            if let Some(((lock, label), waits)) = lock.zip(added) {
                let last_owner = Some(timing.last_owner).filter(|tid| {
                    *tid != 0
                        && label.kind != LockKind::Libc
                        && label.kind != LockKind::Foreign
                        && label.kind != LockKind::Stdio
                });
                let (holds, deepest_queue) = (Distribution::default(), timing.deepest_queue);
                recorded.counters.push(LockCounters {
                    lock,
                    pid: key.pid,
                    label,
                    waits,
                    estimated,
                    holds,
                    deepest_queue,
                    last_owner,
                });
            }
        }
    }

    fn count_holds(
        &mut self,
        tools: &mut Tools,
        targets: &mut BTreeMap<u32, Target>,
        recorded: &mut Events,
    ) {
        let entries =
            tools.kernel.as_ref().map(|kernel| kernel.hold_times.entries()).unwrap_or_default();
        for (key, timing) in &entries {
            let Some(table) = tools.kernel.as_ref().map(|kernel| &kernel.hold_times) else {
                return;
            };
            let added = self.added(
                table,
                key,
                timing,
                entries.len() > EVICTION_THRESHOLD || !targets.contains_key(&key.pid),
            );
            if let Some((holds, target)) = added.zip(targets.get_mut(&key.pid)) {
                recorded.counters.push(LockCounters {
                    lock: target.lock_id(tools, key.address),
                    pid: key.pid,
                    label: target.label(tools, key.address, kind_of(timing.mode as u8)),
                    waits: Distribution::default(),
                    estimated: false,
                    holds,
                    deepest_queue: 0,
                    last_owner: None,
                });
            }
        }
    }

    /// What an entry has gained since it was last read. One that is no longer in use is removed.
    fn added(
        &mut self,
        table: &Table<LockKey, Timing>,
        key: &LockKey,
        timing: &Timing,
        make_room: bool,
    ) -> Option<Distribution> {
        let now = clock::now();
        let before = self.counted.get(key).filter(|(before, _)| before.created == timing.created);
        if let Some((before, changed)) = before
            && (before.total, before.buckets) == (timing.total, timing.buckets)
        {
            let is_unused = timing.queue.depth() == 0 || timing.introduced == NO_LOCK;
            if is_unused && (make_room || now - *changed > IDLE_TIMEOUT) {
                table.remove(key);
                self.counted.remove(key);
                self.futexes.remove(key);
            }
            return None;
        }
        let before = before.map(|(before, _)| &**before);
        let gained = |index: usize| {
            timing.buckets[index].wrapping_sub(before.map_or(0, |it| it.buckets[index]))
        };
        let added = Distribution {
            total: Duration::from_nanos(timing.total.wrapping_sub(before.map_or(0, |it| it.total))),
            shortest: Duration::from_nanos(timing.shortest),
            longest: Duration::from_nanos(timing.longest),
            buckets: (0..timing.buckets.len())
                .map(|it| (it, gained(it).into()))
                .filter(|(_, count)| *count > 0)
                .collect(),
        };
        self.counted.insert(*key, (Box::new(*timing), now));
        Some(added.within_buckets())
    }
}

fn name_order(
    tools: &mut Tools,
    target: &mut Target,
    order: &Order,
) -> Option<(Nesting, OrderExample)> {
    target.refresh(tools);
    let slots = order.locks.slots.get(..order.locks.extent as usize)?;
    let mut name = |hold: &Hold| {
        let label = target.label(tools, hold.address, kind_of(hold.mode));
        let origin = match hold.instance.site {
            _ if label.place == Place::Global => Origin::Global,
            0 => Origin::Unseen,
            site => Origin::Initialised { pid: order.header.pid, site },
        };
        // An init or destroy during a gap goes unseen, so only a global outlives an epoch.
        let life =
            hold.instance.born.max(if origin == Origin::Global { 0 } else { order.locks.epoch });
        let lock = Instance { id: target.lock_id(tools, hold.address), life, origin };
        let access = if hold.mode == mode::READ { Access::Read } else { Access::Exclusive };
        (Use { lock, access }, label)
    };
    let (first, first_label) = name(slots.get(order.first as usize)?);
    let (second, second_label) = name(slots.get(order.second as usize)?);
    let held = slots.iter().filter(|hold| hold.address != 0).map(|hold| name(hold).0);
    let others = held.filter(|it| *it != first && *it != second).sorted().collect();
    let stacks = target.unwind_raw(tools, &[&order.first_stack, &order.second_stack]);
    let example = OrderExample {
        process: target.process.clone(),
        thread: ThreadId { pid: order.header.pid, tid: order.header.tid },
        labels: [first_label, second_label],
        stacks: stacks.into_iter().collect_array()?,
    };
    Some((Nesting { first, second, others }, example))
}
