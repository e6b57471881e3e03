//! Lays the state out as lines, for a screen of some size.

use super::header;
use super::pages::Page;
use super::pane::{OpenPage, Pane};
use super::picture::Origin;
use super::state::State;
use super::text::{Line, Tone};
use super::views::View;
use crate::render::words;

const BANNER_ROWS: usize = 2;
const MIN_SIZE: (usize, usize) = (40, 12);

pub fn compose(state: &State, width: usize, height: usize) -> Vec<Line> {
    if width < MIN_SIZE.0 || height < MIN_SIZE.1 {
        return Line::plain("The terminal is too small; 80x24 is enough. q quits.").wrap(width, 0);
    }
    let pane = state.pane();
    let picture = &pane.picture;
    let notes = match picture.report.notes.len() {
        0 => Line::default(),
        count => Line::plain(" ").then(key("n", &words::count(count, "note"))),
    };
    let mut lines = vec![
        header::subject(picture).opposite(header::halt_badge(picture, pane.paused), width),
        header::origin(picture).opposite(notes, width),
    ];
    lines.extend(exactly(BANNER_ROWS, header::banner(picture, width, BANNER_ROWS)));
    lines.extend((pane.view != View::Node).then(|| tabs(pane)));
    let rows = height - lines.len() - 1;
    match &pane.page {
        Some(open) => lines.extend(page(open, width, rows)),
        None => {
            let preview_rows = rows * 2 / 5;
            lines.extend(exactly(rows - preview_rows, table(pane, width, rows - preview_rows)));
            lines.extend(exactly(preview_rows, preview(pane, width)));
        }
    }
    lines.push(footer(state, width));
    lines.iter().map(|line| line.fit(width, Tone::Plain)).collect()
}

fn tabs(pane: &Pane) -> Line {
    View::TABS.iter().enumerate().fold(Line::default(), |line, (index, view)| match index + 1 {
        number if *view == pane.view => line.and(Tone::Heading, format!("[{number} {view:?}]")),
        number => {
            line.and(Tone::Name, format!(" {number}")).and(Tone::Plain, format!(" {view:?} "))
        }
    })
}

fn table(pane: &Pane, width: usize, rows: usize) -> Vec<Line> {
    let (sheet, cursor) = (&pane.sheet, &pane.cursor);
    if sheet.rows.is_empty() {
        let reason = match &cursor.filter {
            _ if matches!(pane.picture.origin, Origin::Starting) => String::new(),
            filter if filter.is_empty() => sheet.empty.clone(),
            filter => format!("No row has `{filter}`. Esc drops the filter."),
        };
        let lines = [Line::plain(&sheet.caption)].into_iter();
        return lines.chain(Line::plain(reason).wrap(width, 0)).collect();
    }
    let (layout, mut lines) = (sheet.layout(width - 2), Vec::new());
    lines.extend((!sheet.caption.is_empty()).then(|| Line::plain(&sheet.caption)));
    lines.push(Line::of(Tone::Heading, "  ").then(sheet.heading(&layout, width - 2)));
    let room = rows.saturating_sub(lines.len()).max(1);
    let top = cursor.top.get().clamp((cursor.index + 1).saturating_sub(room), cursor.index);
    cursor.top.set(top.min(sheet.rows.len().saturating_sub(room)));
    for (index, row) in sheet.rows.iter().enumerate().skip(cursor.top.get()).take(room) {
        let marker = Line::plain(if index == cursor.index { "> " } else { "  " });
        let mut line = marker.then(sheet.row(row, &layout, width - 2));
        line.selected = index == cursor.index;
        lines.push(line);
    }
    lines
}

fn preview(pane: &Pane, width: usize) -> Vec<Line> {
    let Some(row) = pane.selected() else { return Vec::new() };
    let (sheet, cursor) = (&pane.sheet, &pane.cursor);
    let mut status = format!("{} of {}", cursor.index + 1, sheet.rows.len());
    if !cursor.filter.is_empty() {
        status += &format!(" with `{}`", cursor.filter);
    }
    if !sheet.is_tree {
        status += &match cursor.sort {
            Some(column) if cursor.reversed => {
                format!(", by {}, reversed", sheet.columns[column].title)
            }
            Some(column) => format!(", by {}", sheet.columns[column].title),
            None => format!(", worst {}", if cursor.reversed { "last" } else { "first" }),
        };
    }
    let page = Page::of(&row.link, &pane.picture, true).unwrap_or_default();
    [rule(&status, width)].into_iter().chain(page.wrapped(width)).collect()
}

fn page(open: &OpenPage, width: usize, rows: usize) -> Vec<Line> {
    let (lines, room) = (Vec::from_iter(open.page.wrapped(width)), rows - 1);
    let top = open.top.get().min(lines.len().saturating_sub(room));
    open.top.set(top);
    let mut status =
        format!("lines {}-{} of {}", top + 1, lines.len().min(top + room), lines.len());
    if open.is_stale {
        status += "; no longer there, so this is how it last was";
    }
    exactly(rows, [rule(&status, width)].into_iter().chain(lines.into_iter().skip(top)))
}

fn footer(state: &State, width: usize) -> Line {
    let pane = state.pane();
    if state.is_typing {
        let typed = Line::of(Tone::Strong, "Filter: ").and(Tone::Plain, &pane.cursor.filter);
        let keys = key("Enter", "keep").then(key("Esc", "drop"));
        return typed.and(Tone::Heading, " ").opposite(keys, width);
    }
    if let Some(message) = state.message() {
        return Line::of(Tone::Strong, message);
    }
    let (is_table, is_list) = (pane.page.is_none(), pane.view == View::Node);
    let is_live = !matches!(pane.picture.origin, Origin::Saved(_));
    let keys = [
        ("Enter", "open", is_table),
        ("Esc", "back", !is_table || state.has_opened()),
        ("Up Down", "scroll", !is_table),
        ("b", "basis", is_table && pane.view == View::Blame),
        ("/", "filter", is_table),
        ("s", "sort", is_table && !pane.sheet.is_tree),
        ("p", if pane.paused { "go on" } else { "pause" }, is_live),
        ("d", "deep", is_live && !is_list),
        ("w", "save", is_live && !is_list),
        ("z", "zero", is_live && !is_list),
    ];
    let (always, mut line) = (key("?", "help").then(key("q", "quit")), Line::default());
    for (name, meaning, _) in keys.into_iter().filter(|(.., applies)| *applies) {
        if line.width() + key(name, meaning).width() + always.width() <= width + 2 {
            line = line.then(key(name, meaning));
        }
    }
    let line = line.then(always);
    line.wrap(width, 0).swap_remove(0)
}

fn key(name: &str, meaning: &str) -> Line {
    Line::of(Tone::Name, name).and(Tone::Plain, format!(" {meaning}  "))
}

fn rule(status: &str, width: usize) -> Line {
    let line = Line::of(Tone::Faint, "── ").and(Tone::Plain, status);
    let rest = "─".repeat(width.saturating_sub(line.width() + 1));
    line.and(Tone::Faint, format!(" {rest}"))
}

fn exactly(rows: usize, lines: impl IntoIterator<Item = Line>) -> Vec<Line> {
    lines.into_iter().chain(std::iter::repeat_with(Line::default)).take(rows).collect()
}
