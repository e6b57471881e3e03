//! A copy of a rank's memory, fetched page by page. Writes go to the copy only.

use crate::symbols::helper::arch::cpu;
use crate::symbols::helper::link::Link;
use crate::symbols::protocol::{MAX_PAGES, Need, PAGE};
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

/// Zeroed memory for an interpreted call's own use, at addresses that no process has.
pub const SCRATCH: Range<u64> = 0x7000_0000_0000_0000..0x7000_0000_1000_0000;
const MAX_NOTED_READS: usize = 4096;

pub struct Memory {
    link: Rc<Link>,
    /// Empty where the page cannot be read.
    fetched: HashMap<u64, Vec<u8>>,
    written: HashMap<u64, Vec<u8>>,
    /// The first of the rank's addresses that interpreted code has read.
    pub reads: Vec<u64>,
}

impl Memory {
    pub fn new(link: Rc<Link>) -> Self {
        Self { link, fetched: HashMap::new(), written: HashMap::new(), reads: Vec::new() }
    }

    /// Back to the rank's memory as it was read.
    pub fn undo_writes(&mut self) {
        self.written.clear();
        self.reads.clear();
    }

    pub fn word(&mut self, address: u64) -> Option<u64> {
        self.array(address).map(u64::from_le_bytes)
    }

    pub fn int(&mut self, address: u64) -> Option<i32> {
        self.array(address).map(i32::from_le_bytes)
    }

    /// The bytes before the first zero, or `most` of them.
    pub fn text(&mut self, address: u64, most: usize) -> Option<Vec<u8>> {
        let bytes = (0..most as u64).map(|index| self.array(address.wrapping_add(index)));
        bytes.map(|it| it.map(|[byte]| byte)).take_while(|byte| *byte != Some(0)).collect()
    }

    pub fn read(&mut self, mut address: u64, mut buffer: &mut [u8]) -> Option<()> {
        while !buffer.is_empty() {
            let offset = address as usize % PAGE;
            let (part, rest) = buffer.split_at_mut(buffer.len().min(PAGE - offset));
            part.copy_from_slice(&self.page(address - offset as u64)?[offset..][..part.len()]);
            (address, buffer) = (address.wrapping_add(part.len() as u64), rest);
        }
        Some(())
    }

    pub fn write(&mut self, mut address: u64, mut bytes: &[u8]) -> Option<()> {
        while !bytes.is_empty() {
            let offset = address as usize % PAGE;
            let start = address - offset as u64;
            let (part, rest) = bytes.split_at(bytes.len().min(PAGE - offset));
            if !self.written.contains_key(&start) {
                let has_room = self.written.len() < MAX_PAGES;
                let copy = self.page(start).filter(|_| has_room)?.to_vec();
                self.written.insert(start, copy);
            }
            self.written.get_mut(&start)?[offset..][..part.len()].copy_from_slice(part);
            (address, bytes) = (address.wrapping_add(part.len() as u64), rest);
        }
        Some(())
    }

    /// The aligned words that hold `value`, in the rank's pages that have been written.
    pub fn written_copies(&self, value: u64) -> Vec<u64> {
        let pages = self.written.iter().filter(|(start, _)| !SCRATCH.contains(start));
        let words = pages.flat_map(|(start, page)| {
            let found = page.chunks(8).enumerate().filter(|(_, it)| *it == value.to_le_bytes());
            found.map(move |(index, _)| start + 8 * index as u64)
        });
        words.collect()
    }

    fn array<const N: usize>(&mut self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    fn page(&mut self, start: u64) -> Option<&[u8]> {
        const USER_SPACE: Range<u64> = 0x1_0000..1 << 56;
        if let Some(page) = self.written.get(&start) {
            return Some(page);
        }
        if SCRATCH.contains(&start) {
            return Some(&[0; PAGE]);
        }
        let may_fetch = USER_SPACE.contains(&start) && self.fetched.len() < MAX_PAGES;
        if may_fetch {
            self.fetched.entry(start).or_insert_with(|| self.link.memory(Need::Page(start)));
        }
        self.fetched.get(&start).map(Vec::as_slice).filter(|page| page.len() == PAGE)
    }
}

impl cpu::Memory for Memory {
    fn load(&mut self, address: u64, size: usize) -> Option<u128> {
        if self.reads.len() < MAX_NOTED_READS && !SCRATCH.contains(&address) {
            self.reads.push(address);
        }
        let mut bytes = [0; 16];
        self.read(address, bytes.get_mut(..size)?)?;
        Some(u128::from_le_bytes(bytes))
    }

    fn store(&mut self, address: u64, size: usize, value: u128) -> Option<()> {
        self.write(address, value.to_le_bytes().get(..size)?)
    }
}
