//! The daemons and jobs on this node.

use super::findings::kind;
use crate::top::link::Link;
use crate::top::picture::{Entry, EntryKind, EntryStatus, Picture};
use crate::top::sheet::{Cell, Column, Row, Sheet};
use crate::top::text::Tone;
use itertools::Itertools;
use std::cmp::Reverse;

const COLUMNS: [Column; 8] = [
    Column::text("NAME"),
    Column::word("KIND"),
    Column::figure("PID"),
    Column::figure("UID"),
    Column::figure("PROCS"),
    Column::figure("THREADS"),
    Column::figure("WAITERS"),
    Column::word("VERDICT"),
];

pub fn sheet(picture: &Picture) -> Sheet {
    let worst_first = picture.entries.iter().sorted_by_key(|entry| {
        let worst = entry.findings.first().map(|finding| finding.rank());
        (worst.is_none(), worst, Reverse((entry.waiters, entry.threads)))
    });
    Sheet {
        columns: COLUMNS.into(),
        rows: worst_first.map(row).collect(),
        empty: "No scheduler daemon or job is in sight on this node. To watch any other process: \
                monitor top NAME, or monitor top --pid PID."
            .into(),
        ..Sheet::default()
    }
}

fn row(entry: &Entry) -> Row {
    let cells = vec![
        Cell::text(Tone::Name, &entry.name),
        Cell::text(
            Tone::Plain,
            match entry.kind {
                EntryKind::Daemon => "daemon",
                EntryKind::Job => "job",
                EntryKind::Run => "MPI run",
            },
        ),
        Cell::id(entry.pids.first().copied().unwrap_or_default()),
        Cell::id(entry.uid),
        Cell::count(entry.pids.len()),
        Cell::count(entry.threads),
        Cell::count(entry.waiters),
        match entry.findings.first() {
            Some(worst) => Cell::text(Tone::Bad, kind(worst)),
            None => Cell::text(
                Tone::Plain,
                match entry.status {
                    EntryStatus::NotYetSeen => "looking",
                    EntryStatus::Unreadable => "cannot be read",
                    EntryStatus::Undecided => "no finding yet",
                    EntryStatus::NoFinding => "no finding",
                },
            ),
        },
    ];
    Row { key: format!("{:?}", entry.subject), link: Link::Entry(entry.subject.clone()), cells }
}
