//! The functions of the C library that interpreted code may call.

use super::memory::{Memory, SCRATCH};

const MAX_BYTES: u64 = 1 << 20;
const MAX_TEXT: usize = 1024;
/// Every thread-local variable is zero here.
const THREAD_LOCALS: u64 = SCRATCH.start + (3 << 20);

/// Never reuses memory, so all that it hands out is zeroed.
pub struct Heap {
    next: u64,
}

impl Heap {
    pub fn at(start: u64) -> Self {
        Self { next: start }
    }

    pub fn allocate(&mut self, size: u64) -> Option<u64> {
        let start = self.next;
        let end = start.checked_add(size.max(1))?.checked_next_multiple_of(64)?;
        self.next = Some(end).filter(|end| SCRATCH.contains(end))?;
        Some(start)
    }
}

/// None for another function. Otherwise its result and how many bytes it handled, unless it failed.
pub fn call(
    name: &str,
    [a, b, c, ..]: [u64; 6],
    memory: &mut Memory,
    heap: &mut Heap,
) -> Option<Option<(u64, usize)>> {
    let plain = |result: Option<u64>| result.map(|result| (result, 0));
    let length = (c <= MAX_BYTES).then_some(c as usize);
    // The checked forms only add an argument.
    Some(match name.trim_start_matches('_').trim_end_matches("_chk") {
        "malloc" => plain(heap.allocate(a)),
        "calloc" => plain(a.checked_mul(b).and_then(|size| heap.allocate(size))),
        "free"
        | "cfree"
        | "pthread_mutex_unlock"
        | "pthread_mutex_init"
        | "pthread_mutex_destroy"
        | "pthread_mutexattr_init"
        | "pthread_mutexattr_settype"
        | "pthread_mutexattr_destroy"
        | "pthread_spin_lock"
        | "pthread_spin_unlock" => plain(Some(0)),
        "pthread_mutex_lock" | "pthread_mutex_trylock" => plain(take_over(a, memory)),
        "errno_location" => plain(heap.allocate(4)),
        "pthread_self" => plain(Some(THREAD_LOCALS)),
        "tls_get_addr" => {
            let offset = memory.word(a.wrapping_add(8)).filter(|offset| *offset < MAX_BYTES);
            plain(offset.map(|offset| THREAD_LOCALS + offset))
        }
        "memcpy" | "memmove" => length.and_then(|length| {
            let mut bytes = vec![0; length];
            memory.read(b, &mut bytes)?;
            memory.write(a, &bytes).map(|()| (a, length))
        }),
        "memset" => length.and_then(|it| memory.write(a, &vec![b as u8; it]).map(|()| (a, it))),
        "strlen" => memory.text(a, MAX_TEXT).map(|text| (text.len() as u64, 16 * text.len())),
        "strncpy" => length.filter(|length| *length <= MAX_TEXT).and_then(|length| {
            let mut text = memory.text(b, length)?;
            text.resize(length, 0);
            memory.write(a, &text).map(|()| (a, 16 * length))
        }),
        _ => return None,
    })
}

/// The blocked thread may hold the lock. MPICH notes the owner and a count of 1 after the mutex,
/// and asserts that the next owner finds them clear.
fn take_over(mutex: u64, memory: &mut Memory) -> Option<u64> {
    let (owner, count) = (mutex.wrapping_add(40), mutex.wrapping_add(48));
    // A thread's descriptor starts with its own address.
    let is_thread = memory.word(owner).is_some_and(|it| it == 0 || memory.word(it) == Some(it));
    if is_thread && memory.int(count) == Some(1) {
        memory.write(owner, &[0; 12])?;
    }
    Some(0)
}
