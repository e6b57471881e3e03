//! The page under `?`.

use super::Page;
use crate::top::text::{Line, Tone};

const KEYS: [(&str, &str); 14] = [
    ("Up Down", "move; also k j, PgUp PgDn, Home End"),
    ("Enter", "open the row"),
    ("Esc", "go back, or drop the filter"),
    ("1-6 Tab", "choose a view; also Left Right"),
    ("f", "explain the worst finding"),
    ("/", "filter the rows"),
    ("s S r", "sort by the next or the previous column; reverse"),
    ("b", "blame by waiting caused, time held, or time waited"),
    ("p Space", "pause the picture; watching goes on"),
    ("d", "deep tracing on or off: every lock call is probed, within --budget"),
    ("z", "start the figures again from zero"),
    ("w", "write this picture as a report, in the current folder"),
    ("n", "notes on what could not be seen, or was lost"),
    ("q", "quit"),
];

const TERMS: [(&str, &str); 8] = [
    ("HOLDER", "known while someone waits for the lock; ? marks an inferred one"),
    ("HELD FOR", "at least this long"),
    ("WAITS/S", "the waits that ended, in the last five pictures"),
    ("P99", "of the waits that ended since the start, or since z"),
    ("WAITED", "their total; ~ marks an estimate from samples"),
    ("QUEUE", "mean waiters, a bar a picture: ▁ any, ▃ over 0.1, ▅ 1.5, ▇ 16, █ 64"),
    ("HOLDS", "only the locks that someone waits for"),
    ("QUIET", "for at least this long, the rank has completed no MPI call"),
];

impl Page {
    pub(super) fn help(&mut self) {
        for (heading, entries) in [("Keys", &KEYS[..]), ("Columns", &TERMS)] {
            self.section(Line::of(Tone::Strong, heading));
            for (name, meaning) in entries {
                let line = Line::of(Tone::Name, format!("  {name:10}")).and(Tone::Plain, meaning);
                self.lines.push((line, 12));
            }
        }
    }
}
