//! Futex calls and lock words, through everything that tells what a lock is and who owns it.

use super::Target;
use super::mutator::Format;
use super::programs::{self, Running};
use crate::process::memory::Memory;
use crate::process::threads;
use monitor_core::observation::activity::IdleWait;
use monitor_core::observation::libc::Libc;
use monitor_core::observation::stack::Stack;
use monitor_core::primitives::rwlock::{Held, Wait};
use monitor_core::primitives::{
    FutexCall, Meaning, Owner, classify, ending, held, mutex, runtimes,
};
use monitor_core::scene;
use monitor_ebpf::events::FutexMemory;
use monitor_ebpf::futex;
use std::process::Command;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const TARGET: Target = Target { name: "locks", format: Format::Binary, seeds, parse };

/// The threads of `waiters.c`, each with the function that it waits in. `@` marks glibc's.
const WAITERS: [(&str, &str); 12] = [
    ("plain", "@pthread_mutex_lock"),
    ("recursive", "@pthread_mutex_lock"),
    ("robust", "@pthread_mutex_lock"),
    ("inheriting", "@pthread_mutex_lock"),
    ("reader", "@pthread_rwlock_rdlock"),
    ("writer", "@pthread_rwlock_wrlock"),
    ("next_writer", "@pthread_rwlock_wrlock"),
    ("condition", "@pthread_cond_wait"),
    ("barrier", "@pthread_barrier_wait"),
    ("semaphore", "@sem_wait"),
    ("stdio", "@flockfile"),
    ("join", "@pthread_join"),
];
const OTHER_FUNCTIONS: [&str; 9] = [
    "@pthread_once",
    "@malloc",
    "@syscall",
    "@__lll_lock_wait",
    "main",
    "gomp_barrier_wait",
    "__cxa_guard_acquire",
    "std::sys::sync::mutex::futex::Mutex::lock_contended",
    "pthread_mutex_lock",
];
/// From a little before the futex word.
const MEMORY_BYTES: usize = ending::SIGNAL_FRAME_BYTES + 4;

/// The start of an input. The memory follows.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Call {
    address: u64,
    op: u32,
    value: u32,
    timed: u8,
    /// 0 for another library, and 1 for a glibc that does not say.
    glibc_minor: u8,
    /// Each picks a function, up to the first that picks none.
    frames: [u8; 6],
}

fn parse(input: &[u8]) -> bool {
    let Ok((head, bytes)) = Call::read_from_prefix(input) else { return false };
    let Ok((memory, _)) = FutexMemory::read_from_prefix(bytes) else { return false };
    let Call { address, op, value, timed, glibc_minor, frames } = head;
    let call = FutexCall { address, op, value, timed: timed & 1 != 0 };
    let libc = match glibc_minor {
        0 => Libc::Other,
        minor => Libc::Glibc { minor: (minor > 1).then_some(minor.into()) },
    };
    let stack = stack(&frames);
    let assert_is_recorded = |tid: u32| {
        let mut words = bytes.as_chunks().0.iter().copied().map(u32::from_ne_bytes);
        assert!(
            words.any(|word| word == tid || word & futex::TID_MASK == tid),
            "{tid} is invented"
        );
    };
    let meaning = classify(&call, &memory, &stack, libc);
    if let Meaning::Mutex { owner: Owner::Thread(tid) }
    | Meaning::Rwlock(Wait { held: Held::Writing(Owner::Thread(tid)), .. }) = meaning
    {
        assert_is_recorded(tid);
    }
    let owners = held::search(bytes).map(|it| it.owner);
    owners.chain(mutex::inheriting_owner(&memory.from)).for_each(assert_is_recorded);
    runtimes::barrier_size(&memory, &stack, libc);
    runtimes::loader_lock(bytes);
    ending::fatal_signal(address, &[bytes.into()]);
    meaning.lock_address(address).is_some() || meaning != Meaning::Idle(IdleWait::Futex)
}

fn stack(frames: &[u8]) -> Stack {
    let functions = || WAITERS.iter().map(|it| it.1).chain(OTHER_FUNCTIONS);
    let picked = frames.iter().map_while(|index| functions().nth(usize::from(*index) % 32));
    scene::stack(&Vec::from_iter(picked))
}

fn seeds() -> Vec<Vec<u8>> {
    let program = programs::waiters();
    let running = Running::start(Command::new(&program).arg("stay").args(WAITERS.map(|it| it.0)));
    let memory = Memory { pid: running.pid(), tid: running.pid() };
    let threads = threads::from_proc(running.pid());
    let seed = |(index, (name, _)): (u8, (&str, &str))| {
        let thread = threads.iter().find(|it| it.name == name).expect(name);
        let FutexCall { address, op, value, timed } = thread.syscall.unwrap().futex_wait().unwrap();
        let frames = [index, u8::MAX, 0, 0, 0, 0];
        let call = Call { address, op, value, timed: timed.into(), glibc_minor: 36, frames };
        let start = address - std::mem::offset_of!(FutexMemory, from) as u64;
        [call.as_bytes(), &memory.read(start, MEMORY_BYTES)].concat()
    };
    (0..).zip(WAITERS).map(seed).collect()
}
