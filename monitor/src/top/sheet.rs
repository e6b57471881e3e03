//! A view's table: its rows, their order, and their layout at a width.

use super::text::{Line, Tone, sparkline};
use crate::render::words;
use crate::top::link::Link;
use itertools::Itertools;
use std::cmp::Ordering;

/// From this width on, there is room for every column.
const WIDE: usize = 110;
/// The periods by which trends are compared.
const RECENT: usize = 5;
const TREND_WIDTHS: (usize, usize) = (8, 20);

#[derive(Default)]
pub struct Sheet {
    pub caption: String,
    pub columns: Vec<Column>,
    /// The worst first.
    pub rows: Vec<Row>,
    /// What to say if there is no row.
    pub empty: String,
    /// The order carries the meaning, so it cannot be sorted.
    pub is_tree: bool,
}

#[derive(Clone, Copy)]
pub struct Column {
    pub title: &'static str,
    shape: Shape,
    wide_only: bool,
    keeps_end: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// Right-aligned, and never cut.
    Figure,
    Word,
    /// Shares what is left of the width.
    Text,
    Trend,
}

pub struct Row {
    /// The same from one picture to the next.
    pub key: String,
    pub link: Link,
    pub cells: Vec<Cell>,
}

#[derive(Default)]
pub struct Cell {
    line: Line,
    /// Larger values sort first. Without one, the text sorts.
    value: Option<f64>,
    trend: Vec<f64>,
}

impl Sheet {
    pub fn filter(&mut self, text: &str) {
        let text = text.to_lowercase();
        let matches = |cell: &Cell| cell.line.text().to_lowercase().contains(&text);
        self.rows.retain(|row| text.is_empty() || row.cells.iter().any(matches));
    }

    pub fn sort(&mut self, column: usize) {
        self.rows.sort_by(|one, other| one.cells[column].compare(&other.cells[column]));
    }

    /// The columns that are shown, each with its width. One with nothing in it is left out.
    pub fn layout(&self, width: usize) -> Vec<(usize, usize)> {
        let wanted = self.columns.iter().enumerate().filter_map(|(index, column)| {
            let content = self.rows.iter().map(|row| row.cells[index].line.width()).max()?;
            let content = match column.shape {
                Shape::Trend if width >= WIDE => TREND_WIDTHS.1,
                Shape::Trend => TREND_WIDTHS.0,
                _ => content,
            };
            let is_shown = content > 0 && (width >= WIDE || !column.wide_only);
            is_shown.then_some((index, content.max(column.title.len())))
        });
        let mut layout = wanted.collect_vec();
        let gaps = self.gap(width) * layout.len().saturating_sub(1);
        let (texts, fixed): (Vec<_>, Vec<_>) =
            layout.iter_mut().partition(|(index, _)| self.columns[*index].shape == Shape::Text);
        let mut left = width.saturating_sub(gaps + fixed.iter().map(|it| it.1).sum::<usize>());
        let count = texts.len();
        let is_tree = |index: usize| self.is_tree && index == 0;
        let narrowest_first = texts.into_iter().sorted_by_key(|it| (!is_tree(it.0), it.1));
        for (done, (index, width)) in narrowest_first.enumerate() {
            let share = left / (count - done);
            *width = if is_tree(*index) { share.max(left * 2 / 3) } else { share }.min(*width);
            left -= *width;
        }
        layout
    }

    pub fn heading(&self, layout: &[(usize, usize)], width: usize) -> Line {
        let title = |index: usize, _| Line::of(Tone::Heading, self.columns[index].title);
        self.line(layout, width, Tone::Heading, title)
    }

    pub fn row(&self, row: &Row, layout: &[(usize, usize)], width: usize) -> Line {
        self.line(layout, width, Tone::Plain, |index, width| match self.columns[index].shape {
            Shape::Trend => Line::of(Tone::Name, sparkline(&row.cells[index].trend, width)),
            _ if self.columns[index].keeps_end => row.cells[index].line.keeping_end(width),
            _ => row.cells[index].line.clone(),
        })
    }

    fn line(
        &self,
        layout: &[(usize, usize)],
        width: usize,
        fill: Tone,
        content: impl Fn(usize, usize) -> Line,
    ) -> Line {
        let mut line = Line::default();
        for (place, &(index, room)) in layout.iter().enumerate() {
            let content = content(index, room);
            let is_figure = self.columns[index].shape == Shape::Figure;
            let indent = if is_figure { room.saturating_sub(content.width()) } else { 0 };
            let gap = if place == 0 { 0 } else { self.gap(width) };
            line = line.and(fill, " ".repeat(gap + indent)).then(content.fit(room - indent, fill));
        }
        line.fit(width, fill)
    }

    fn gap(&self, width: usize) -> usize {
        if width >= WIDE || self.columns.len() < 7 { 2 } else { 1 }
    }
}

impl Column {
    pub const fn figure(title: &'static str) -> Self {
        Self { title, shape: Shape::Figure, wide_only: false, keeps_end: false }
    }

    pub const fn word(title: &'static str) -> Self {
        Self { shape: Shape::Word, ..Self::figure(title) }
    }

    pub const fn text(title: &'static str) -> Self {
        Self { shape: Shape::Text, ..Self::figure(title) }
    }

    /// Text that is cut in the middle.
    pub const fn name(title: &'static str) -> Self {
        Self { keeps_end: true, ..Self::text(title) }
    }

    pub const fn trend(title: &'static str) -> Self {
        Self { shape: Shape::Trend, ..Self::figure(title) }
    }

    pub const fn if_wide(self) -> Self {
        Self { wide_only: true, ..self }
    }
}

impl Cell {
    pub fn text(tone: Tone, text: impl AsRef<str>) -> Self {
        Line::of(tone, text).into()
    }

    pub fn figure(value: f64, text: impl AsRef<str>) -> Self {
        Self { value: Some(value), ..Self::text(Tone::Plain, text) }
    }

    pub fn count(count: usize) -> Self {
        Self::figure(count as f64, count.to_string())
    }

    /// IDs sort with the smallest first.
    pub fn id(id: u32) -> Self {
        Self::figure(-f64::from(id), id.to_string())
    }

    /// Padded, so that columns do not move as the unit changes.
    pub fn seconds(value: Option<f64>) -> Self {
        let text = value.map_or("-".into(), words::seconds);
        Self::figure(value.unwrap_or(-1.0), format!("{text:>7}"))
    }

    pub fn trend(trend: &[f64]) -> Self {
        Self { value: Some(recent(trend)), trend: trend.into(), ..Self::default() }
    }

    fn compare(&self, other: &Cell) -> Ordering {
        let name = |cell: &Cell| (cell.line.is_empty(), cell.line.text());
        let value = |cell: &Cell| cell.value.unwrap_or(f64::MIN);
        value(other).total_cmp(&value(self)).then_with(|| name(self).cmp(&name(other)))
    }
}

impl From<Line> for Cell {
    fn from(line: Line) -> Self {
        Self { line, ..Self::default() }
    }
}

pub fn recent(trend: &[f64]) -> f64 {
    trend.iter().rev().take(RECENT).fold(0.0, |sum, value| sum + value)
}
