//! Attaches and detaches the scheduler hooks, and reads what they have cost.

use super::table::Plain;
use super::wait_schedule::Slots;
use super::{Shared, Table, attach, lock};
use crate::process::clock;
use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{Array, MapData, PerCpuArray, RingBuf};
use aya::programs::BtfTracePoint;
use aya::programs::tp_btf::BtfTracePointLink;
use itertools::Itertools;
use monitor_core::Time;
use monitor_ebpf::tasks::{LockKey, Wait};
use monitor_ebpf::timing::{Queue, Timing};
use monitor_ebpf::window::{HookTime, Window};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

/// Dropping it detaches them.
pub struct WaitHooks {
    shared: Arc<Shared>,
    links: Vec<BtfTracePointLink>,
    window: Window,
    windows: Array<MapData, Plain<Window>>,
    waits: Table<u64, Wait>,
    wait_times: Arc<Table<LockKey, Timing>>,
    alarm: RingBuf<MapData>,
    times: PerCpuArray<MapData, Plain<HookTime>>,
    /// As last read.
    counted: Vec<HookTime>,
}

impl WaitHooks {
    pub(super) fn new(
        shared: Arc<Shared>,
        wait_times: Arc<Table<LockKey, Timing>>,
    ) -> Result<Self> {
        let mut programs = lock(&shared.programs);
        let map = |programs: &mut Ebpf, name| {
            programs.take_map(name).with_context(|| format!("no map {name}"))
        };
        Ok(Self {
            links: Vec::new(),
            window: Window::default(),
            windows: map(&mut programs, "WINDOW")?.try_into()?,
            waits: Table::take(&mut programs, "WAITS")?,
            wait_times,
            alarm: map(&mut programs, "HOOK_ALARM")?.try_into()?,
            times: map(&mut programs, "HOOK_TIME")?.try_into()?,
            counted: Vec::new(),
            shared: shared.clone(),
        })
    }

    pub fn is_attached(&self) -> bool {
        !self.links.is_empty()
    }

    pub fn attach_for_good(&mut self) -> Result<()> {
        self.attach()?;
        self.publish(Window::default());
        Ok(())
    }

    /// Returns when the window opens, which is `lead` after the hooks are in place.
    pub fn begin_window(&mut self, lead: Duration, slots: Slots) -> Result<Time> {
        self.attach()?;
        let from = clock::now() + lead;
        let (until, weight) = (nanoseconds(from + slots.length), slots.weight.into());
        self.publish(Window { from: nanoseconds(from), until, weight });
        Ok(from)
    }

    /// Detaches the hooks, and counts the waits that are under way as far as `end`.
    pub fn end_window(&mut self, end: Time) {
        let (until, weight) = (nanoseconds(end), self.window.weight.max(1));
        self.publish(Window { until, weight, ..self.window });
        self.links.clear();
        let waits = self.waits.entries();
        waits.iter().for_each(|(task, _)| self.waits.remove(task));
        let by_lock = waits.into_iter().map(|(_, wait)| wait).into_group_map_by(|wait| wait.lock);
        for (lock, waits) in by_lock {
            self.wait_times.update(&lock, |timing| {
                let open = waits.iter().filter(|wait| wait.open == timing.created);
                let waited: u64 = open.map(|wait| until.saturating_sub(wait.since)).sum();
                timing.total = timing.total.wrapping_add(waited.saturating_mul(weight));
                // No later releaser is to blame for this window's waiting.
                (timing.queue, timing.charged) = (Queue(0), 0);
            });
        }
    }

    /// The most that the hooks can have delayed any one workload since the last call. Time at watched
    /// waits is added up, since one lock's queue may span all the CPUs.
    pub fn take_cost(&mut self) -> Duration {
        let Ok(times) = self.times.get(&0, 0) else { return Duration::ZERO };
        let before = std::mem::replace(&mut self.counted, times.iter().map(|it| it.0).collect());
        let gains = |field: fn(&HookTime) -> u64| {
            let before = before.iter().map(field).chain(std::iter::repeat(0));
            self.counted.iter().map(field).zip(before).map(|(now, before)| now.wrapping_sub(before))
        };
        let busiest = gains(|it| it.elsewhere).max().unwrap_or(0);
        Duration::from_nanos(busiest + gains(|it| it.at_waits).sum::<u64>())
    }

    /// Becomes readable whenever the hooks have cost some more.
    pub fn alarm(&self) -> BorrowedFd<'_> {
        self.alarm.as_fd()
    }

    pub fn clear_alarm(&mut self) {
        while self.alarm.next().is_some() {}
    }

    fn attach(&mut self) -> Result<()> {
        let mut programs = lock(&self.shared.programs);
        let mut attach = |name| -> Result<_> {
            let program = attach::program::<BtfTracePoint>(&mut programs, name)?;
            let id = program.attach()?;
            Ok(program.take_link(id)?)
        };
        let links = attach::SCHEDULER_HOOKS
            .iter()
            .map(|name| attach(name).with_context(|| format!("tracepoint {name}")));
        self.links = links.collect::<Result<_>>()?;
        Ok(())
    }

    fn publish(&mut self, window: Window) {
        self.window = window;
        // Setting an array's first entry cannot fail.
        let _ = self.windows.set(0, Plain(window), 0);
    }
}

fn nanoseconds(time: Time) -> u64 {
    time.as_nanos() as u64
}
