//! Recognises a held mutex or rwlock in memory that no waiter points to.

use crate::observation::ids::LockKind;
use monitor_ebpf::futex;
use monitor_ebpf::glibc::{mutex, rwlock};

/// The part of a lock that is looked at.
pub const LOCK_BYTES: usize = 40;
const MAX_COUNT: u32 = 1 << 12;

#[derive(Debug, PartialEq, Eq)]
pub struct Held {
    pub offset: usize,
    pub kind: LockKind,
    /// By its ID in its own PID namespace. Only if that is a thread's is this likely to be a lock.
    pub owner: u32,
}

/// `bytes` start at an aligned address. An rwlock is found only if a writer has it, and from glibc 2.25.
pub fn search(bytes: &[u8]) -> impl Iterator<Item = Held> {
    let windows = bytes.as_chunks::<8>().0.array_windows::<{ LOCK_BYTES / 8 }>().enumerate();
    // Most memory fails this test.
    let likely = windows.filter(|(_, it)| it[1] != [0; 8] || it[3] != [0; 8]);
    likely.filter_map(|(index, window)| {
        let words = window.as_flattened().as_chunks().0;
        let words = std::array::from_fn(|at| u32::from_ne_bytes(words[at]));
        let (kind, owner) = match mutex_owner(&words) {
            Some(owner) => (LockKind::Mutex, owner),
            None => (LockKind::Rwlock, writer(&words)?),
        };
        (owner != 0).then_some(Held { offset: 8 * index, kind, owner })
    })
}

fn mutex_owner(words: &[u32; 10]) -> Option<u32> {
    use mutex::*;
    let (kind, owner) = (words[KIND], words[OWNER]);
    let is_locked = match kind & (ROBUST | INHERITS_PRIORITY) {
        0 => matches!(words[LOCK], 1 | 2) && (words[COUNT] != 0) == (kind & TYPE_MASK == RECURSIVE),
        _ => words[LOCK] & futex::TID_MASK == owner,
    };
    let fits = kind & !(TYPE_MASK | ROBUST | INHERITS_PRIORITY | SHARED | ELISION_FLAGS) == 0
        && words[COUNT] < MAX_COUNT
        && (1..MAX_COUNT).contains(&words[USERS])
        && (kind & ROBUST != 0 || words[6..] == [0; 4]);
    (is_locked && fits).then_some(owner)
}

fn writer(words: &[u32; 10]) -> Option<u32> {
    use rwlock::*;
    let is_new = words[READERS] & (WRITE_PHASE | WRITER_PRESENT) == WRITE_PHASE | WRITER_PRESENT
        && matches!((words[PHASE_FUTEX], words[WRITERS_FUTEX]), (1 | 3, 1 | 3))
        && PADDING.iter().all(|at| words[*at] == 0);
    (is_new && words[SHARED] <= 1 && words[8..] == [0; 2]).then_some(words[WRITER])
}

#[test]
fn only_a_whole_held_lock_is_found() {
    let found = |words: &[u32]| {
        let bytes = Vec::from_iter(
            [&[7, 7], words, &[0; 10]].concat().into_iter().flat_map(u32::to_ne_bytes),
        );
        Vec::from_iter(search(&bytes).map(|it| (it.offset, it.kind, it.owner)))
    };
    assert_eq!(found(&[1, 0, 4117, 1]), [(8, LockKind::Mutex, 4117)]);
    assert_eq!(found(&[2, 3, 4117, 1, mutex::RECURSIVE]), [(8, LockKind::Mutex, 4117)]);
    assert_eq!(found(&[3, 0, 1, 1, 0, 0, 4117]), [(8, LockKind::Rwlock, 4117)]);
    // Free; with no user; a count in a plain mutex; held for reading.
    for words in [&[0, 0, 4117, 1][..], &[1, 0, 4117], &[1, 1, 4117, 1], &[8, 0, 0, 0, 0, 0, 4117]]
    {
        assert_eq!(found(words), []);
    }
}
