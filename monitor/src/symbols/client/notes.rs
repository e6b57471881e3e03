//! Sentences on what could not be read, each said once.

use super::printable;
use lru::LruCache;
use std::num::NonZeroUsize;

const MAX_NOTES: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

pub struct Notes {
    said: LruCache<String, ()>,
    pending: Vec<String>,
}

impl Notes {
    pub fn new() -> Self {
        Self { said: LruCache::new(MAX_NOTES), pending: Vec::new() }
    }

    pub fn add(&mut self, mut note: String) {
        printable::clean(&mut note);
        if self.pending.len() < MAX_NOTES.get() && self.said.put(note.clone(), ()).is_none() {
            self.pending.push(note);
        }
    }

    pub fn take(&mut self) -> Vec<String> {
        std::mem::take(&mut self.pending)
    }
}
