//! Lines of text with a meaning for each piece, before any terminal is involved.

use crate::render::escape::printable;
use unicode_width::UnicodeWidthChar;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Faint,
    Strong,
    /// A lock, or a key to press.
    Name,
    /// The program's own code.
    Code,
    Good,
    Bad,
    /// Table headings, and the present view's tab.
    Heading,
    Alarm,
}

/// Its text contains no terminal control sequences.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Line {
    spans: Vec<(String, Tone)>,
    pub selected: bool,
}

impl Line {
    pub fn of(tone: Tone, text: impl AsRef<str>) -> Self {
        Self::default().and(tone, text)
    }

    pub fn plain(text: impl AsRef<str>) -> Self {
        Self::of(Tone::Plain, text)
    }

    pub fn and(mut self, tone: Tone, text: impl AsRef<str>) -> Self {
        self.spans.push((printable(text.as_ref()), tone));
        self
    }

    pub fn then(mut self, more: Line) -> Self {
        self.spans.extend(more.spans);
        self
    }

    pub fn spans(&self) -> &[(String, Tone)] {
        &self.spans
    }

    pub fn text(&self) -> String {
        self.spans.iter().map(|(text, _)| text.as_str()).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.spans.iter().all(|(text, _)| text.is_empty())
    }

    pub fn width(&self) -> usize {
        let width = |text: &String| match text.is_ascii() {
            true => text.len(),
            false => text.chars().map(width_of).sum(),
        };
        self.spans.iter().map(|(text, _)| width(text)).sum()
    }

    /// Cut or padded to exactly this width. The padding has the tone `fill`.
    pub fn fit(&self, width: usize, fill: Tone) -> Line {
        let mut line = self.clone();
        if self.width() > width {
            let mut used = 0;
            let kept = self.characters().take_while(|(character, _)| {
                used += width_of(*character);
                used < width
            });
            line = Self { selected: self.selected, ..kept.collect() };
            let tone = line.spans.last().map_or(fill, |(_, tone)| *tone);
            line = line.and(tone, if width > 0 { "…" } else { "" });
        }
        let padding = " ".repeat(width - line.width());
        line.and(fill, padding)
    }

    /// Cut in the middle, for names that differ only at their end.
    pub fn keeping_end(&self, width: usize) -> Line {
        if self.width() <= width {
            return self.clone();
        }
        let (all, mut used) = (Vec::from_iter(self.characters()), 0);
        let start = all.iter().rposition(|(character, _)| {
            used += width_of(*character);
            used > width / 2
        });
        let end = Line::from_iter(all[start.map_or(0, |it| it + 1)..].iter().copied());
        self.fit(width - end.width(), Tone::Plain).then(end)
    }

    /// With `right` at the end of a line of this width.
    pub fn opposite(&self, right: Line, width: usize) -> Line {
        self.fit(width.saturating_sub(right.width()), Tone::Plain).then(right)
    }

    /// Breaks at spaces where it can. Later lines start with `hang` spaces.
    pub fn wrap(&self, width: usize, hang: usize) -> Vec<Line> {
        let (all, hang) = (Vec::from_iter(self.characters()), hang.min(width / 2));
        let (mut rest, mut margin, mut lines) = (all.as_slice(), 0, Vec::new());
        while lines.is_empty() || !rest.is_empty() {
            let mut used = margin;
            let overflow = rest.iter().position(|(character, _)| {
                used += width_of(*character);
                used > width
            });
            let (end, next) = overflow.map_or((rest.len(), rest.len()), |at| {
                let space = rest[..=at].iter().rposition(|(character, _)| *character == ' ');
                let space = space.filter(|space| margin + space > hang);
                space.map_or((at.max(1), at.max(1)), |space| (space, space + 1))
            });
            lines.push(Line::plain(" ".repeat(margin)).then(rest[..end].iter().copied().collect()));
            (rest, margin) = (&rest[next..], hang);
        }
        lines
    }

    fn characters(&self) -> impl Iterator<Item = (char, Tone)> {
        self.spans.iter().flat_map(|(text, tone)| text.chars().map(|it| (it, *tone)))
    }
}

impl FromIterator<(char, Tone)> for Line {
    fn from_iter<I: IntoIterator<Item = (char, Tone)>>(characters: I) -> Self {
        let mut line = Line::default();
        for (character, tone) in characters {
            match line.spans.last_mut().filter(|(_, last)| *last == tone) {
                Some((text, _)) => text.push(character),
                None => line.spans.push((character.into(), tone)),
            }
        }
        line
    }
}

pub fn width_of(character: char) -> usize {
    character.width().unwrap_or(0)
}

/// The last `width` values, on one scale for every lock so that rows can be compared.
pub fn sparkline(mean_waiters: &[f64], width: usize) -> String {
    const STEPS: [f64; 8] = [0.0, 0.01, 0.1, 0.5, 1.5, 4.0, 16.0, 64.0];
    const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let shown = &mean_waiters[mean_waiters.len().saturating_sub(width)..];
    let bars = shown.iter().map(|value| BARS[STEPS.iter().filter(|step| value > step).count()]);
    " ".repeat(width - shown.len()) + &bars.collect::<String>()
}
