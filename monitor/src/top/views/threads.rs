//! Each thread: what it waits for, for how long, and what it holds.

use super::locks::access;
use super::place;
use crate::top::link::Link;
use crate::top::picture::{Picture, ThreadView};
use crate::top::sheet::{Cell, Column, Row, Sheet};
use crate::top::text::Tone;
use itertools::Itertools;
use std::collections::BTreeSet;

const COLUMNS: [Column; 9] = [
    Column::figure("TID"),
    Column::figure("PID").if_wide(),
    Column::text("NAME"),
    Column::word("STATE"),
    Column::figure("FOR"),
    Column::text("WAITS FOR, OR IS"),
    Column::text("HOLDS"),
    Column::text("WORK").if_wide(),
    Column::text("IN").if_wide(),
];

pub fn sheet(picture: &Picture) -> Sheet {
    let culprits: BTreeSet<_> = picture.culprits().map(|(id, _)| id).collect();
    let is_culprit = |thread: &ThreadView| culprits.contains(&thread.facts.id);
    let worst_first = picture.tables.threads.iter().sorted_by_key(|it| {
        let facts = &it.facts;
        (!is_culprit(it), facts.holds.is_empty(), facts.wants.is_none(), it.idle, facts.id)
    });
    Sheet {
        columns: COLUMNS.into(),
        rows: worst_first.map(|thread| row(picture, thread, is_culprit(thread))).collect(),
        empty: "No thread was recorded.".into(),
        ..Sheet::default()
    }
}

fn row(picture: &Picture, thread: &ThreadView, is_culprit: bool) -> Row {
    let facts = &thread.facts;
    let tone = if thread.idle { Tone::Faint } else { Tone::Plain };
    let doing = facts.doing.as_deref().unwrap_or_default();
    let mut holds =
        facts.holds.iter().map(|hold| format!("{}{}", hold.lock.name, access(hold.access)));
    let cells = vec![
        Cell::id(facts.id.tid),
        if picture.has_several_processes() { Cell::id(facts.id.pid) } else { Cell::default() },
        Cell::text(tone, &facts.name),
        if is_culprit { Cell::text(Tone::Bad, "CULPRIT") } else { Cell::text(tone, &thread.state) },
        Cell::seconds(thread.seconds),
        match &facts.wants {
            Some(want) => {
                Cell::text(Tone::Name, format!("{}{}", want.lock.name, access(want.access)))
            }
            None => Cell::text(tone, doing),
        },
        Cell::text(Tone::Name, holds.join(", ")),
        Cell::text(tone, facts.work.activity.as_deref().unwrap_or_default()),
        Cell::text(tone, place(facts.stack.as_deref())),
    ];
    Row { key: facts.id.tid.to_string(), link: Link::Thread(facts.id), cells }
}
