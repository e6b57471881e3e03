//! The helper's end of the conversation with the monitor.

use crate::symbols::protocol::{Message, ModuleId, Need, Request, Supply};
use crate::wire::Wire;
use std::cell::Cell;
use std::fs::File;

/// A broken socket is not reported here: it ends the process at the next request.
pub struct Link {
    wire: Wire,
    parsing: Cell<Option<ModuleId>>,
}

impl Link {
    pub fn new(wire: Wire) -> Self {
        Self { wire, parsing: Cell::new(None) }
    }

    pub fn next_request(&self) -> Option<Request> {
        self.parsing.set(None);
        self.wire.receive(None, None).ok()
    }

    pub fn tell(&self, message: &Message) {
        let _ = self.wire.send(message, &[], None);
    }

    /// Tells the monitor which module to blame if what follows crashes or hangs.
    pub fn parsing(&self, module: ModuleId) {
        if self.parsing.replace(Some(module)) != Some(module) {
            self.tell(&Message::Parsing(module));
        }
    }

    /// Whether this request needed more than the caches.
    pub fn has_parsed(&self) -> bool {
        self.parsing.get().is_some()
    }

    pub fn files(&self, need: Need) -> Vec<File> {
        self.supply(need).1
    }

    /// One for each, which is none if it could not be opened.
    pub fn modules(&self, ids: &[ModuleId]) -> Vec<Option<File>> {
        let (present, files) = self.supply(Need::Modules(ids.to_vec()));
        let mut files = files.into_iter();
        (0..ids.len()).map(|at| (present.get(at) == Some(&1)).then(|| files.next())?).collect()
    }

    fn supply(&self, need: Need) -> (Vec<u8>, Vec<File>) {
        let mut files = Vec::new();
        self.tell(&Message::Need(need));
        (self.wire.receive(Some(&mut files), None).map(Supply::into_vec).unwrap_or_default(), files)
    }

    pub fn memory(&self, need: Need) -> Vec<u8> {
        self.tell(&Message::Need(need));
        self.wire.receive(None, None).map(Supply::into_vec).unwrap_or_default()
    }
}
