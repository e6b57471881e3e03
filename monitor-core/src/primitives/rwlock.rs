//! glibc's `pthread_rwlock_t`, before and after its rewrite in 2.25.

use super::{FutexCall, Owner, TID_LIMIT, thread_or_unrecorded};
use crate::observation::ids::Access;
use monitor_ebpf::events::FutexMemory;
use monitor_ebpf::futex;
use monitor_ebpf::glibc::old_rwlock;
use monitor_ebpf::glibc::rwlock::*;

pub const REWRITTEN_IN: u32 = 25;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    /// From the start of the lock to the futex word.
    pub word_offset: u64,
    pub access: Access,
    pub held: Held,
    /// This writer is the one that the present readers will hand over to.
    pub next_writer: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Held {
    Writing(Owner),
    /// By this many; the lock does not record who they are.
    Reading(u32),
}

/// Decodes a wait that is known to be in an rwlock function.
pub fn decode(
    call: &FutexCall,
    memory: &FutexMemory,
    access: Access,
    minor: Option<u32>,
) -> Option<Wait> {
    // A static executable does not give its version, but only the old lock waits on a sequence.
    let on_sequence = !matches!(call.value, 2 | 3) && call.value & 6 != 6;
    if minor.map_or(on_sequence, |minor| minor < REWRITTEN_IN) {
        return decode_old(call, memory, access);
    }
    let word = match (access, call.value) {
        (Access::Read, 3) | (Access::Write, 2) => PHASE_FUTEX,
        (Access::Write, 3) => WRITERS_FUTEX,
        (Access::Read, value) if value & READERS_WAITING != 0 => READERS,
        _ => return None,
    };
    let words = words_of_lock(memory, word);
    let readers = words[READERS] >> READER_SHIFT;
    let held = if PADDING.iter().any(|index| words[*index] != 0) || readers >= TID_LIMIT {
        Held::Writing(Owner::Corrupt)
    } else if words[READERS] & WRITE_PHASE == 0 && readers > 0 {
        Held::Reading(readers)
    } else {
        Held::Writing(thread_or_unrecorded(words[WRITER]))
    };
    let next_writer = access == Access::Write && word == PHASE_FUTEX;
    Some(Wait { word_offset: word as u64 * 4, access, held, next_writer })
}

/// Decodes a wait whose function has no name, if the memory leaves no doubt that it is an rwlock.
pub fn recognise(call: &FutexCall, memory: &FutexMemory) -> Option<Wait> {
    if futex::command(call.op) != futex::WAIT_BITSET || memory.from[0] != call.value {
        return None;
    }
    // The word after the writers' futex is padding, while a writer keeps that futex non-zero.
    let access = if call.value == 3 && memory.from[1] != 0 { Access::Read } else { Access::Write };
    let wait = decode(call, memory, access, Some(REWRITTEN_IN))?;
    let words = words_of_lock(memory, wait.word_offset as usize / 4);
    let consistent = words[READERS] & WRITER_PRESENT != 0
        && matches!(words[WRITERS_FUTEX], 1 | 3)
        && words[PHASE_FUTEX] <= 3
        && words[PHASE_FUTEX] & 1 == words[READERS] & WRITE_PHASE
        && words[SHARED] == u32::from(call.op & futex::PRIVATE == 0);
    let has_holder = match wait.held {
        Held::Writing(owner) => matches!(owner, Owner::Thread(_)),
        Held::Reading(_) => words[WRITER] == 0,
    };
    (consistent && has_holder).then_some(wait)
}

fn decode_old(call: &FutexCall, memory: &FutexMemory, access: Access) -> Option<Wait> {
    let word = match access {
        Access::Read => old_rwlock::READERS_FUTEX,
        _ => old_rwlock::WRITERS_FUTEX,
    };
    // The same functions also wait, briefly, on the inner lock at the start.
    let alignment = (call.address.wrapping_sub(word as u64 * 4)) % 8;
    let words = words_of_lock(memory, word);
    let queued = words[word + 2];
    if alignment != 0 || words[0] > 2 || !(1..TID_LIMIT).contains(&queued) {
        return None;
    }
    let held = match words[old_rwlock::READER_COUNT] {
        0 => Held::Writing(thread_or_unrecorded(words[WRITER])),
        readers @ 1..TID_LIMIT if words[WRITER] == 0 => Held::Reading(readers),
        _ => Held::Writing(Owner::Corrupt),
    };
    Some(Wait { word_offset: word as u64 * 4, access, held, next_writer: access == Access::Write })
}

/// The lock's first words, given which of them is the futex word.
fn words_of_lock(memory: &FutexMemory, word: usize) -> [u32; 8] {
    std::array::from_fn(|index| match index.checked_sub(word) {
        Some(after) => memory.from[after],
        None => memory.before[memory.before.len() + index - word],
    })
}
