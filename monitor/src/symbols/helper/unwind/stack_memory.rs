//! A thread's stack: the captured bytes and, while it sleeps, the rest.

use crate::symbols::helper::link::Link;
use crate::symbols::protocol::{MAX_STACK_CHUNKS, Need, Thread};
use std::rc::Rc;

const PAGE: u64 = 4096;

pub struct StackMemory<'a> {
    thread: &'a Thread,
    live: Option<Rc<Link>>,
    fetched: Vec<(u64, Vec<u8>)>,
}

impl<'a> StackMemory<'a> {
    pub fn new(thread: &'a Thread, live: Option<Rc<Link>>) -> Self {
        Self { thread, live, fetched: Vec::new() }
    }

    pub fn word(&mut self, address: u64) -> Option<u64> {
        let word_in = |start: u64, bytes: &[u8]| {
            let rest = bytes.get(address.checked_sub(start)? as usize..)?;
            rest.first_chunk().copied().map(u64::from_le_bytes)
        };
        let known = word_in(self.thread.registers.sp, &self.thread.stack)
            .or_else(|| self.fetched.iter().rev().find_map(|(start, it)| word_in(*start, it)));
        let page = address - address % PAGE;
        let tried = || self.fetched.iter().any(|(start, _)| *start == page);
        if known.is_some() || self.fetched.len() == MAX_STACK_CHUNKS || tried() {
            return known;
        }
        let bytes = self.live.as_ref()?.memory(Need::Stack(page));
        let word = word_in(page, &bytes);
        self.fetched.push((page, bytes));
        word
    }
}
