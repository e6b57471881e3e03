//! What keys and pictures do to the screen. It does no I/O: it names actions for its caller.

use super::pane::Pane;
use super::picture::{Halt, Origin, Picture};
use super::source::Order;
use super::views::View;
use crate::top::link::Link;
use crate::top::subject::Subject;
use monitor_core::report::finding::Kind;
use ratatui::crossterm::event::KeyCode;
use std::sync::Arc;

/// A message gives way to the footer after this many pictures, or at the next key.
const MESSAGE_DURATION: u32 = 5;

pub struct State {
    /// The node's list, or the one subject that was named.
    base: Pane,
    /// What was opened from the list.
    opened: Option<(Subject, Pane)>,
    /// The list's newest picture, even if the list is paused.
    list: Arc<Picture>,
    pub is_typing: bool,
    message: Option<(String, u32)>,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Open(Subject),
    Close,
    Order(Order),
    Save,
    Quit,
}

impl State {
    pub fn new(picture: Picture, view: Option<View>) -> Self {
        let base = Pane::new(picture, view);
        Self { base, opened: None, list: Arc::default(), is_typing: false, message: None }
    }

    pub fn pane(&self) -> &Pane {
        self.opened.as_ref().map_or(&self.base, |(_, pane)| pane)
    }

    pub fn has_opened(&self) -> bool {
        self.opened.is_some()
    }

    pub fn message(&self) -> Option<&str> {
        self.message.as_ref().map(|(text, _)| text.as_str())
    }

    pub fn tell(&mut self, message: impl Into<String>) {
        self.message = Some((message.into(), MESSAGE_DURATION));
    }

    pub fn show_base(&mut self, picture: Picture) {
        let picture = Arc::new(picture);
        if !picture.entries.is_empty() {
            self.list = picture.clone();
        }
        self.base.show(picture);
        if self.opened.is_none() {
            self.age_message();
        }
    }

    pub fn show_opened(&mut self, mut picture: Picture) {
        let Some((subject, pane)) = &mut self.opened else { return };
        // Detecting a hang takes a full `--stall`, so reuse the node list's finding.
        let entry = self.list.entries.iter().filter(|entry| entry.subject == *subject);
        let hangs = entry.flat_map(|it| &it.findings).filter(|it| it.kind == Kind::MpiHang);
        let findings = &mut picture.report.findings;
        if findings.iter().all(|finding| finding.kind != Kind::MpiHang) {
            findings.extend(hangs.cloned());
            findings.sort_by_key(|finding| finding.rank());
        }
        pane.show(picture.into());
        self.age_message();
    }

    pub fn fail_opened(&mut self, reason: String) {
        if let Some((_, pane)) = &mut self.opened {
            let halt = Some(Halt::Trouble(reason));
            pane.show(Picture { halt, ..Picture::clone(&pane.picture) }.into());
        }
    }

    /// `size` is the screen's width and height.
    pub fn press(&mut self, key: KeyCode, size: (usize, usize)) -> Option<Action> {
        use KeyCode::*;
        self.message = None;
        let has_opened = self.has_opened();
        let pane = self.opened.as_mut().map_or(&mut self.base, |(_, pane)| pane);
        // A key that is pressed on an empty screen says nothing about where to look.
        pane.steered |= !matches!(pane.picture.origin, Origin::Starting);
        let rows = if pane.page.is_some() { size.1.saturating_sub(7) } else { size.1 / 3 };
        let (leap, has_tabs) = (rows.max(1) as isize, pane.view != View::Node);
        let tab = View::TABS.iter().position(|view| *view == pane.view).unwrap_or(0);
        let choose = |pane: &mut Pane, tab: usize| pane.choose(View::TABS[tab % View::TABS.len()]);
        match key {
            Char(_) | Backspace | Enter | Esc if self.is_typing => {
                self.is_typing = edit_filter(pane, key);
            }
            Up | Char('k') => pane.move_by(-1),
            Down | Char('j') => pane.move_by(1),
            PageUp => pane.move_by(-leap),
            PageDown => pane.move_by(leap),
            Home | Char('g') => pane.move_home(),
            End | Char('G') => pane.move_by(isize::MAX),
            Tab | Right if has_tabs => choose(pane, tab + 1),
            BackTab | Left if has_tabs => choose(pane, tab + View::TABS.len() - 1),
            Char(digit @ '1'..='6') if has_tabs => choose(pane, digit as usize - '1' as usize),
            Char('b') if has_tabs => {
                pane.basis = if pane.view == View::Blame { pane.basis.next() } else { pane.basis };
                pane.choose(View::Blame);
            }
            Char('?' | 'h') | F(1) => pane.open(Link::Help),
            Char('n') => pane.open(Link::Notes),
            Char('f') => match pane.picture.report.findings.first() {
                Some(worst) => pane.open(Link::Finding(worst.id.clone())),
                None => self.tell("No finding is open."),
            },
            Char('p' | ' ') => pane.toggle_pause(),
            Char('q') | F(10) => return Some(Action::Quit),
            Char('d' | 'z' | 'w') if !has_tabs => self.tell("Open a row first, with Enter."),
            Char('w') if matches!(pane.picture.origin, Origin::Starting) => {
                self.tell("There is nothing to save yet.");
            }
            Char('w') => return Some(Action::Save),
            Char(key @ ('d' | 'z')) => return self.order(key == 'd'),
            Esc | Backspace if pane.page.is_some() => pane.page = None,
            Esc if !pane.cursor.filter.is_empty() => self.is_typing = edit_filter(pane, Esc),
            Esc | Backspace if has_opened => {
                self.opened = None;
                return Some(Action::Close);
            }
            _ if pane.page.is_some() => {}
            Enter => return self.enter(),
            Char('/') => self.is_typing = true,
            Char('s' | 'S' | 'r') if pane.sheet.is_tree => self.tell("A tree has its own order."),
            Char('s') => pane.sort_by_next(1, size.0),
            Char('S') => pane.sort_by_next(-1, size.0),
            Char('r') => {
                pane.cursor.reversed = !pane.cursor.reversed;
                pane.arrange();
            }
            _ => {}
        }
        None
    }

    fn enter(&mut self) -> Option<Action> {
        let pane = self.opened.as_mut().map_or(&mut self.base, |(_, pane)| pane);
        match pane.selected()?.link.clone() {
            Link::Entry(subject) => {
                // The probes take a moment, and what the list knows need not wait for them.
                let entry = pane.picture.entries.iter().find(|it| it.subject == subject)?;
                let mut picture = Picture { title: entry.name.clone(), ..Picture::default() };
                picture.report.findings.clone_from(&entry.findings);
                self.opened = Some((subject.clone(), Pane::new(picture, None)));
                Some(Action::Open(subject))
            }
            link => {
                pane.open(link);
                None
            }
        }
    }

    fn order(&mut self, is_deep: bool) -> Option<Action> {
        let picture = &self.pane().picture;
        if matches!(picture.origin, Origin::Saved(_)) || matches!(picture.halt, Some(Halt::Exited))
        {
            self.tell("Nothing is being watched.");
            return None;
        }
        if is_deep {
            self.tell("Changing the probes...");
        }
        Some(Action::Order(if is_deep { Order::ToggleDeep } else { Order::Zero }))
    }

    fn age_message(&mut self) {
        self.message =
            self.message.take().and_then(|(text, life)| Some((text, life.checked_sub(1)?)));
    }
}

/// Returns whether the typing goes on.
fn edit_filter(pane: &mut Pane, key: KeyCode) -> bool {
    match key {
        KeyCode::Char(character) => pane.cursor.filter.push(character),
        KeyCode::Backspace => drop(pane.cursor.filter.pop()),
        KeyCode::Esc => pane.cursor.filter.clear(),
        _ => {}
    }
    pane.arrange();
    !matches!(key, KeyCode::Enter | KeyCode::Esc)
}
