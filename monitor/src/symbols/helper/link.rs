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
        let mut files = Vec::new();
        self.tell(&Message::Need(need));
        let _ = self.wire.receive::<Supply>(Some(&mut files), None);
        files
    }

    pub fn memory(&self, need: Need) -> Vec<u8> {
        self.tell(&Message::Need(need));
        self.wire.receive(None, None).map(Supply::into_vec).unwrap_or_default()
    }
}
