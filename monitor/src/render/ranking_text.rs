//! A recording's figures, as tables.

use super::types::{Ranking, SiteRow};
use super::{finding_text, stack_text, words};
use itertools::Itertools;
use std::collections::{HashMap, HashSet};

const MAX_ROWS: usize = 8;
/// Below these, a site explains nothing. JSON has them all.
const MIN_SHARE: f64 = 0.005;
const MIN_SECONDS: f64 = 0.001;

/// The lines are not yet safe to print.
pub fn tables(ranking: &Ranking) -> Vec<Vec<String>> {
    let recorded = words::seconds(ranking.recorded_seconds);
    if ranking.locks.is_empty() {
        return vec![vec![format!(
            "No wait for a lock began and ended in {recorded} of recording."
        )]];
    }
    let by_site = |row: &SiteRow| (Some(row.lock.clone()), stack_text::line(&row.stack, 4));
    let by_work = |row: &SiteRow| {
        let work = finding_text::work(&row.work);
        (None, work.strip_prefix(", ").unwrap_or("other").to_owned())
    };
    let mut tables = vec![lock_table(ranking, &recorded)];
    let (blame, waiters) = without_housekeeping(ranking);
    if blame.iter().any(|row| row.work.activity.is_some()) {
        tables.push(site_table("Waiting caused, by activity", &blame, by_work));
    }
    let sampled = ranking
        .locks
        .iter()
        .filter(|it| it.label.kind.is_python())
        .map(|it| &it.label.id)
        .collect::<HashSet<_>>();
    let (running, released): (Vec<_>, Vec<_>) =
        blame.into_iter().partition(|row| sampled.contains(&row.lock_id));
    tables.push(site_table("Waiting caused, by what the holder was running", &running, by_site));
    tables.push(site_table("Waiting caused, by where the holder let go", &released, by_site));
    tables.push(site_table("Time held, by where the lock was taken", &ranking.holds, by_site));
    tables.push(site_table("Waiting, by where the waiter was", &waiters, by_site));
    tables
}

/// The blame and the waiters. A release is charged with all who waited, so it is scaled by its lock.
fn without_housekeeping(ranking: &Ranking) -> (Vec<SiteRow>, Vec<SiteRow>) {
    let shares =
        ranking.locks.iter().map(|it| ((&it.label.name, it.label.address), it.housekeeping_share));
    let shares: HashMap<_, _> = shares.collect();
    let scale = |rows: &[SiteRow], kept: &dyn Fn(&SiteRow) -> f64| {
        let lost: f64 = rows.iter().map(|row| row.share * (1.0 - kept(row))).sum();
        let scaled = rows.iter().filter(|row| kept(row) > 0.0).map(|row| SiteRow {
            seconds: row.seconds * kept(row),
            share: row.share * kept(row) / (1.0 - lost),
            ..row.clone()
        });
        scaled.collect()
    };
    (
        scale(&ranking.blame, &|row| 1.0 - shares.get(&(&row.lock, row.address)).unwrap_or(&0.0)),
        scale(&ranking.waiters, &|row| f64::from(!row.work.housekeeping)),
    )
}

fn lock_table(ranking: &Ranking, recorded: &str) -> Vec<String> {
    let has_holds = ranking.locks.iter().any(|lock| lock.holds > 0);
    let line = |cells: [String; 9], name: &str| {
        let cells =
            cells.iter().take(if has_holds { 9 } else { 6 }).map(|cell| format!("{cell:>8}"));
        format!("  {}  {name}", cells.format(" "))
    };
    let header = ["waited", "waits", "p50", "p99", "longest", "queue", "held", "holds", "longest"];
    let is_sampled = ranking.locks.iter().any(|it| it.estimated && !it.label.kind.is_python());
    let unfinished = if is_sampled { "" } else { " (waits still under way are not counted)" };
    let mut lines =
        vec![format!("Locks, over {recorded}{unfinished}"), line(header.map(String::from), "lock")];
    let ranked =
        ranking.locks.iter().sorted_by(|a, b| b.delay_seconds().total_cmp(&a.delay_seconds()));
    lines.extend(ranked.take(MAX_ROWS).map(|lock| {
        let time = |seconds: f64| if seconds > 0.0 { words::seconds(seconds) } else { "-".into() };
        let cells = [
            time(lock.wait_seconds),
            if lock.label.kind.is_python() { "-".into() } else { lock.waits.to_string() },
            time(lock.p50_seconds),
            time(lock.p99_seconds),
            time(lock.max_seconds),
            lock.max_queue.to_string(),
            time(lock.hold_seconds),
            if lock.holds > 0 { lock.holds.to_string() } else { "-".into() },
            time(lock.hold_max_seconds),
        ];
        let remarks = [
            (lock.estimated || lock.label.kind.is_python()).then(|| "estimated".into()),
            (lock.housekeeping_share > 0.0)
                .then(|| format!("{:.0}% housekeeping", lock.housekeeping_share * 100.0)),
        ];
        match remarks.into_iter().flatten().join(", ").as_str() {
            "" => line(cells, &lock.label.name),
            remarks => line(cells, &format!("{} ({remarks})", lock.label.name)),
        }
    }));
    if is_sampled {
        lines.push("  Waits were sampled, to stay within --wait-budget. For exact figures, use `monitor record` without one.".into());
    }
    let housekeeping: f64 =
        ranking.locks.iter().map(|it| it.wait_seconds - it.delay_seconds()).sum();
    if housekeeping > 0.0 {
        lines.push(format!(
            "  About {} was housekeeping, by threads with no request in hand. It counts neither \
             in this order nor below.",
            words::seconds(housekeeping)
        ));
    }
    lines
}

/// `key` gives a row's lock, if locks are kept apart, and its place.
fn site_table(
    title: &str,
    rows: &[SiteRow],
    key: impl Fn(&SiteRow) -> (Option<String>, String),
) -> Vec<String> {
    let sums = rows.iter().into_grouping_map_by(|row| key(row));
    let sums = sums
        .fold((0.0, 0.0), |(seconds, share), _, row| (seconds + row.seconds, share + row.share));
    let notable = sums.into_iter().filter(|(_, it)| it.0 >= MIN_SECONDS && it.1 >= MIN_SHARE);
    let ranked = notable.sorted_by(|a, b| b.1.0.total_cmp(&a.1.0).then(a.0.cmp(&b.0)));
    // Locks that one call takes together would fill the table with the same row.
    let alike =
        ranked.chunk_by(|((_, place), (seconds, _))| (words::seconds(*seconds), place.clone()));
    let lines = alike.into_iter().take(MAX_ROWS).map(|((time, place), group)| {
        let (locks, shares): (Vec<_>, Vec<_>) = group.map(|((lock, _), sum)| (lock, sum.1)).unzip();
        let locks = match locks.into_iter().flatten().sorted().collect_vec().as_slice() {
            [] => String::new(),
            [only] => format!("{only}: "),
            all => format!("each of {}: ", words::list(all, 4)),
        };
        format!("  {time:>8} {:>4.0}%  {locks}{place}", shares[0] * 100.0)
    });
    let mut lines = lines.collect_vec();
    if !lines.is_empty() {
        let samples = words::count(rows.iter().map(|it| it.samples as usize).sum(), "sample");
        lines.insert(0, format!("{title} (estimated from {samples})"));
    }
    lines
}

#[test]
fn locks_taken_together_share_a_row_and_tiny_shares_get_none() {
    let row = |lock: &str, seconds: f64| SiteRow {
        lock: lock.into(),
        lock_id: None,
        address: None,
        work: Default::default(),
        seconds,
        share: seconds / 10.0,
        events: 1,
        samples: 1,
        stack: Default::default(),
    };
    let table = |rows: &[_]| site_table("Held", rows, |it| (Some(it.lock.clone()), "f".into()));
    let rows = [row("b", 4.0), row("c", 1.99), row("a", 4.0), row("d", 0.01)];
    assert_eq!(
        table(&rows)[1..],
        ["     4.0 s   40%  each of a and b: f", "     2.0 s   20%  c: f"]
    );
    assert!(table(&rows[3..]).is_empty());
}
