//! What lies behind a row: in brief under the table, and in full after Enter.

mod help;
mod lock;
mod others;
mod thread;

use super::link::Link;
use super::picture::Picture;
use super::text::{Line, Tone};
use crate::render::stack_text;
use monitor_core::observation::stack::{Frame, Stack};

const BRIEF_FRAMES: usize = 5;
/// The width of the labels before facts.
const MARGIN: usize = 11;

#[derive(Default)]
pub struct Page {
    is_brief: bool,
    /// Each with the indent of its continuations.
    lines: Vec<(Line, usize)>,
}

impl Page {
    /// None if the picture no longer has what the link leads to.
    pub fn of(link: &Link, picture: &Picture, is_brief: bool) -> Option<Self> {
        let mut page = Self { is_brief, lines: Vec::new() };
        match link {
            Link::Lock(key) => page.lock(picture, picture.lock(key)?),
            Link::Thread(id) => page.thread(picture, *id)?,
            Link::Site(basis, key) => page.site(picture, *basis, key)?,
            Link::Rank(job, rank) => page.rank(picture, job, *rank)?,
            Link::Finding(id) => page.finding(picture, id)?,
            Link::Entry(subject) => page.entry(picture, subject)?,
            Link::Notes => page.notes(picture),
            Link::Help => page.help(),
        }
        Some(page)
    }

    pub fn wrapped(&self, width: usize) -> impl Iterator<Item = Line> {
        self.lines.iter().flat_map(move |(line, hang)| line.wrap(width, *hang))
    }

    fn line(&mut self, line: Line) {
        let indent = line.text().chars().take_while(|it| *it == ' ').count();
        self.lines.push((line, indent + 2));
    }

    /// In full, a blank line goes before it.
    fn section(&mut self, heading: Line) {
        if !self.is_brief && !self.lines.is_empty() {
            self.line(Line::default());
        }
        self.line(heading);
    }

    fn fact(&mut self, label: &str, fact: Line) {
        let label = Line::of(Tone::Faint, format!("  {label:0$}", MARGIN - 2));
        self.lines.push((label.then(fact), MARGIN));
    }

    /// The innermost frame of the program's own stands out.
    fn stack(&mut self, label: &str, stack: Option<&Stack>) {
        let Some(stack) = stack.filter(|stack| !stack.frames.is_empty()) else {
            return self.fact(label, Line::plain("an unknown stack"));
        };
        if self.is_brief {
            let text = stack_text::line(stack, BRIEF_FRAMES);
            let (site, callers) = text.split_at(text.find(" < ").unwrap_or(text.len()));
            let whole = stack_text::line_with_call(stack, BRIEF_FRAMES);
            let call = whole.strip_suffix(&text).filter(|_| label == "now in").unwrap_or_default();
            let line = Line::of(Tone::Faint, call).and(Tone::Code, site).and(Tone::Plain, callers);
            return self.fact(label, line);
        }
        let site = stack.frames.len() - stack.own_frames().len();
        let names = stack.frames.iter().map(|frame| frame.name().chars().count());
        let width = names.filter(|width| *width <= 36).max().unwrap_or(0);
        for (index, frame) in stack.frames.iter().enumerate() {
            let tone = match () {
                () if index == site => Tone::Code,
                () if frame.is_library_or_wrapper() => Tone::Faint,
                () => Tone::Plain,
            };
            let line = Line::of(tone, format!("{:width$}  {}", frame.name(), source(frame)));
            self.fact(if index == 0 { label } else { "" }, line);
        }
        if stack.truncated {
            self.fact("", Line::of(Tone::Faint, "the callers could not be unwound"));
        }
    }
}

fn source(frame: &Frame) -> String {
    match (&frame.file, frame.line, &frame.module) {
        (Some(file), Some(line), _) if frame.is_library_or_wrapper() => {
            format!("{}:{line}", file.rsplit('/').next().unwrap_or(file))
        }
        (Some(file), Some(line), _) => format!("{file}:{line}"),
        (_, _, Some(module)) if frame.function.is_some() => format!("{module}+{:#x}", frame.offset),
        _ => String::new(),
    }
}
