//! The notes so far, each once.

use crate::observation::note::Note;
use std::collections::VecDeque;

const MAX_NOTES: usize = 100;

/// The oldest are dropped, so that a daemon still has room for a new note after a year.
#[derive(Default)]
pub struct Notes {
    latest: VecDeque<Note>,
    overflowed: bool,
}

impl Notes {
    pub fn add(&mut self, note: &Note) {
        if self.latest.contains(note) {
            return;
        }
        self.latest.push_back(note.clone());
        if self.latest.len() > MAX_NOTES {
            self.latest.pop_front();
            self.overflowed = true;
        }
    }

    pub fn all(&self) -> Vec<Note> {
        let mut all = Vec::from(self.latest.clone());
        all.sort();
        all.extend(self.overflowed.then_some(Note::TooManyNotes { limit: MAX_NOTES }));
        all
    }
}

#[test]
fn a_late_note_is_kept_and_the_loss_is_stated() {
    let (mut notes, note) = (Notes::default(), |pid: usize| Note::Unreadable { pid: pid as u32 });
    (0..=MAX_NOTES).chain([MAX_NOTES]).for_each(|pid| notes.add(&note(pid)));
    let kept = (1..=MAX_NOTES).map(note).chain([Note::TooManyNotes { limit: MAX_NOTES }]);
    assert_eq!(notes.all(), Vec::from_iter(kept));
}
