//! Each lock, with its holder and its waits.

use crate::probes::Level;
use crate::render::words;
use crate::top::link::Link;
use crate::top::picture::{LockView, Origin, Picture, is_gone};
use crate::top::sheet::{Cell, Column, Row, Sheet, recent};
use crate::top::text::Tone;
use itertools::Itertools;
use monitor_core::observation::ids::Access;
use monitor_core::observation::lock::{Evidence, Presence};

const COLUMNS: [Column; 11] = [
    Column::name("LOCK"),
    Column::figure("PID").if_wide(),
    Column::word("KIND"),
    Column::word("HOLDER"),
    Column::figure("HELD"),
    Column::figure("WAITERS"),
    Column::figure("WAITS/S"),
    Column::figure("P99"),
    Column::figure("WAITED").if_wide(),
    Column::figure("HOLD P99").if_wide(),
    Column::trend("QUEUE"),
];

pub fn sheet(picture: &Picture) -> Sheet {
    let weighed = picture.tables.locks.iter().map(|lock| {
        let figures = lock.figures.as_ref();
        let (waited, held) = figures.map_or((0.0, 0.0), |it| (it.wait_seconds, it.hold_seconds));
        let is_root = lock.holders.iter().any(|holder| picture.is_culprit(holder.id));
        ([f64::from(is_root), recent(&lock.trend), lock.waiters.len() as f64, waited, held], lock)
    });
    let worst_first = weighed.sorted_by(|(one, a), (other, b)| {
        let weights = other.iter().zip(one).map(|(other, one)| other.total_cmp(one));
        weights.into_iter().find(|order| order.is_ne()).unwrap_or_else(|| a.key.cmp(&b.key))
    });
    let empty = match &picture.origin {
        Origin::Probes(cost) if cost.level > Level::Look => "No thread has had to wait for a lock.",
        _ => "No thread was seen to wait for a lock.",
    };
    Sheet {
        columns: COLUMNS.into(),
        rows: worst_first.map(|(_, lock)| row(picture, lock)).collect(),
        empty: format!("{empty} The Threads view shows what each is doing."),
        ..Sheet::default()
    }
}

fn row(picture: &Picture, lock: &LockView) -> Row {
    let holds = lock.holders.iter().flat_map(|holder| &holder.holds);
    let held = holds.map(|hold| hold.seconds).reduce(f64::max).filter(|seconds| *seconds > 0.0);
    let waits = lock.figures.as_ref().filter(|it| it.waits > 0);
    let hold_p99 = lock.figures.as_ref().filter(|it| it.holds > 0).map(|it| it.hold_p99_seconds);
    let is_guilty = lock.holders.iter().any(|holder| picture.is_culprit(holder.id));
    let waited = match lock.figures.as_ref().filter(|it| it.estimated) {
        Some(it) => Cell::figure(it.wait_seconds, format!("~{}", words::seconds(it.wait_seconds))),
        None => Cell::seconds(waits.map(|it| it.wait_seconds)),
    };
    let cells = vec![
        Cell::text(Tone::Name, &lock.label.name),
        if picture.has_several_processes() { Cell::id(lock.pid) } else { Cell::default() },
        Cell::text(Tone::Plain, lock.label.kind.word()),
        Cell::text(if is_guilty { Tone::Bad } else { Tone::Plain }, format!("{:7}", holder(lock))),
        Cell::seconds(held),
        Cell::count(lock.waiters.len()),
        lock.waits_per_second.map_or(Cell::figure(-1.0, "-"), |it| Cell::figure(it, rate(it))),
        Cell::seconds(waits.map(|it| it.p99_seconds)),
        waited,
        hold_p99.map_or_else(Cell::default, |it| Cell::seconds(Some(it))),
        Cell::trend(&lock.trend),
    ];
    Row { key: lock.key.clone(), link: Link::Lock(lock.key.clone()), cells }
}

fn holder(lock: &LockView) -> String {
    let count = lock.holders.len() + lock.unknown_holders as usize;
    match &lock.holders[..] {
        [only] if count == 1 => match only.holds.first() {
            _ if is_gone(only) => "gone".into(),
            Some(hold) if hold.presence == Presence::SomeThread => format!("pid {}", only.id.pid),
            Some(hold) if hold.known == Evidence::Inferred => format!("{}?", only.id.tid),
            _ => only.id.tid.to_string(),
        },
        _ if count > 1 => words::count(count, "reader"),
        _ if lock.waiters.is_empty() => "-".into(),
        _ => "unknown".into(),
    }
}

pub fn rate(per_second: f64) -> String {
    match per_second {
        0.0 => "0".into(),
        ..10.0 => format!("{per_second:.1}"),
        ..100_000.0 => format!("{per_second:.0}"),
        _ => format!("{:.0}k", per_second / 1e3),
    }
}

pub fn access(access: Access) -> &'static str {
    match access {
        Access::Exclusive => "",
        Access::Read => " (read)",
        Access::Write => " (write)",
    }
}
