//! One subject on the screen: its picture, the view of it, and the user's place in that.

use super::pages::Page;
use super::picture::Picture;
use super::sheet::{Row, Sheet};
use super::views::View;
use crate::top::link::{Link, RankBy};
use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;

pub struct Pane {
    pub picture: Arc<Picture>,
    pub view: View,
    pub basis: RankBy,
    /// The view's table, filtered and sorted.
    pub sheet: Sheet,
    pub cursor: Cursor,
    pub page: Option<OpenPage>,
    pub paused: bool,
    /// The user has taken control. Until then, the most relevant view is chosen automatically.
    pub steered: bool,
    /// The newest of those that came during a pause.
    waiting: Option<Arc<Picture>>,
    other_cursors: HashMap<View, Cursor>,
}

#[derive(Default)]
pub struct Cursor {
    /// The selected row's key. `None` until the user moves, which selects the worst row.
    key: Option<String>,
    pub index: usize,
    /// The first row on the screen, which drawing keeps near `index`.
    pub top: Cell<usize>,
    /// None for the worst first.
    pub sort: Option<usize>,
    pub reversed: bool,
    pub filter: String,
}

pub struct OpenPage {
    link: Link,
    pub page: Page,
    /// Its subject is not in the present picture.
    pub is_stale: bool,
    /// The first line on the screen, which drawing keeps within the page.
    pub top: Cell<usize>,
}

impl Pane {
    pub fn new(picture: Picture, view: Option<View>) -> Self {
        let mut pane = Self {
            picture: Arc::default(),
            view: view.unwrap_or(View::Locks),
            basis: RankBy::default(),
            sheet: Sheet::default(),
            cursor: Cursor::default(),
            page: None,
            paused: false,
            steered: view.is_some(),
            waiting: None,
            other_cursors: HashMap::new(),
        };
        pane.show(picture.into());
        pane
    }

    pub fn show(&mut self, picture: Arc<Picture>) {
        if self.paused {
            self.waiting = Some(picture);
            return;
        }
        if !self.steered {
            self.view = View::fitting(&picture);
        }
        if let Some(open) = &mut self.page {
            let page = Page::of(&open.link, &picture, false);
            open.is_stale = page.map(|page| open.page = page).is_none();
        }
        self.picture = picture;
        self.arrange();
    }

    pub fn toggle_pause(&mut self) {
        self.paused = !self.paused;
        if let Some(picture) = self.waiting.take() {
            self.show(picture);
        }
    }

    pub fn choose(&mut self, view: View) {
        let left = std::mem::take(&mut self.cursor);
        self.other_cursors.insert(self.view, left);
        self.cursor = self.other_cursors.remove(&view).unwrap_or_default();
        (self.view, self.page, self.steered) = (view, None, true);
        self.arrange();
    }

    pub fn open(&mut self, link: Link) {
        let page = Page::of(&link, &self.picture, false);
        self.page = page.map(|page| OpenPage { link, page, is_stale: false, top: Cell::new(0) });
    }

    pub fn selected(&self) -> Option<&Row> {
        self.sheet.rows.get(self.cursor.index)
    }

    /// Scrolls the page, or moves the selection and ties it to its row.
    pub fn move_by(&mut self, rows: isize) {
        if let Some(open) = &self.page {
            return open.top.set(open.top.get().saturating_add_signed(rows));
        }
        let last = self.sheet.rows.len().saturating_sub(1);
        self.cursor.index = self.cursor.index.saturating_add_signed(rows).min(last);
        self.cursor.key = self.selected().map(|row| row.key.clone());
    }

    /// The selection is then the first row, whichever that becomes.
    pub fn move_home(&mut self) {
        self.move_by(isize::MIN);
        self.cursor.key.take_if(|_| self.page.is_none());
    }

    /// Goes round the columns that are shown at this width, and the worst first.
    pub fn sort_by_next(&mut self, step: isize, width: usize) {
        let shown = self.sheet.layout(width).into_iter().map(|(column, _)| Some(column));
        let choices = Vec::from_iter([None].into_iter().chain(shown));
        let now = choices.iter().position(|it| *it == self.cursor.sort).unwrap_or(0);
        let next = (now as isize + step).rem_euclid(choices.len() as isize);
        (self.cursor.sort, self.cursor.reversed) = (choices[next as usize], false);
        self.arrange();
    }

    /// Must follow any change to the picture, the view, the sort or the filter.
    pub fn arrange(&mut self) {
        let (mut sheet, cursor) = (self.view.sheet(&self.picture, self.basis), &mut self.cursor);
        sheet.filter(&cursor.filter);
        if !sheet.is_tree {
            cursor.sort.into_iter().for_each(|column| sheet.sort(column));
            if cursor.reversed {
                sheet.rows.reverse();
            }
        }
        let nearest = cursor.index.min(sheet.rows.len().saturating_sub(1));
        let find =
            |key: &String| sheet.rows.iter().position(|row| row.key == *key).unwrap_or(nearest);
        cursor.index = cursor.key.as_ref().map_or(0, find);
        self.sheet = sheet;
    }
}
