//! The findings that are open, and those that have cleared.

use crate::render::types::Finding;
use crate::top::link::Link;
use crate::top::picture::{Origin, Picture};
use crate::top::sheet::{Cell, Column, Row, Sheet};
use crate::top::text::Tone;

const COLUMNS: [Column; 6] = [
    Column::word("FINDING"),
    Column::word("STATE"),
    Column::text("PROCESS").if_wide(),
    Column::figure("FOR"),
    Column::figure("BLOCKED"),
    Column::text("SUMMARY"),
];

pub fn sheet(picture: &Picture) -> Sheet {
    // A recording does not say which of its findings were open at its end.
    let state = if matches!(picture.origin, Origin::Saved(_)) { "" } else { "open" };
    let open = picture.report.findings.iter().map(|it| row(it, state, Tone::Bad));
    let cleared = picture.tables.cleared.iter().map(|it| row(it, "cleared", Tone::Plain));
    Sheet {
        columns: COLUMNS.into(),
        rows: open.chain(cleared).collect(),
        empty: "There has been no finding.".into(),
        ..Sheet::default()
    }
}

fn row(finding: &Finding, state: &str, tone: Tone) -> Row {
    let cells = vec![
        Cell::text(tone, kind(finding)),
        Cell::text(Tone::Plain, state),
        Cell::text(Tone::Plain, format!("{} ({})", finding.process, finding.pid)),
        Cell::seconds(Some(finding.blocked_seconds).filter(|seconds| *seconds > 0.0)),
        Cell::count(finding.victims.len()),
        Cell::text(Tone::Plain, &finding.verdict.summary),
    ];
    Row { key: finding.id.clone(), link: Link::Finding(finding.id.clone()), cells }
}

pub fn kind(finding: &Finding) -> String {
    let inferred = if finding.inferred { " (inferred)" } else { "" };
    finding.kind.word().replace('_', " ").to_uppercase() + inferred
}
