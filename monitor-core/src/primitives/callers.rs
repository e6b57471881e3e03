//! What the functions on a waiting thread's stack say about its wait.

use super::Meaning;
use crate::observation::activity::IdleWait;
use crate::observation::ids::Access;
use crate::observation::lock_name::{ForeignLock, LibcLock};
use crate::observation::stack::{Frame, Stack};

/// A lock's own frames are never deeper than this, inlined ones included.
const DEPTH: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Mutex,
    Rwlock(Access),
    Condition,
    Once,
    Join,
    Idle(IdleWait),
    /// A function that takes one of libc's ownerless locks.
    Internal(LibcLock),
}

/// By the start of the name, less its leading underscores. The first match wins.
const GLIBC: &[(Caller, &[&str])] = &[
    (Caller::Mutex, &["pthread_mutex_", "mtx_"]),
    (
        Caller::Rwlock(Access::Read),
        &["pthread_rwlock_rd", "pthread_rwlock_timedrd", "pthread_rwlock_clockrd"],
    ),
    (
        Caller::Rwlock(Access::Write),
        &["pthread_rwlock_wr", "pthread_rwlock_timedwr", "pthread_rwlock_clockwr"],
    ),
    (Caller::Condition, &["pthread_cond_", "cnd_"]),
    (Caller::Once, &["pthread_once", "call_once"]),
    (Caller::Join, &["pthread_join", "pthread_timedjoin", "pthread_clockjoin", "thrd_join"]),
    (
        Caller::Idle(IdleWait::Semaphore),
        &["sem_wait", "sem_timedwait", "sem_clockwait", "new_sem_"],
    ),
    (Caller::Idle(IdleWait::Barrier), &["pthread_barrier_"]),
    (
        Caller::Idle(IdleWait::Futex),
        &["aio_suspend", "lio_listio", "gai_suspend", "getaddrinfo_a", "nptl_setxid"],
    ),
    (
        Caller::Internal(LibcLock::MallocArena),
        &[
            "malloc",
            "calloc",
            "realloc",
            "free",
            "cfree",
            "memalign",
            "posix_memalign",
            "aligned_alloc",
            "mallinfo",
            "mallopt",
            "int_malloc",
            "int_free",
            "libc_malloc",
            "libc_calloc",
            "libc_realloc",
            "libc_free",
            "arena_get",
        ],
    ),
    (
        Caller::Internal(LibcLock::Tzset),
        &["tzset", "tz_convert", "localtime", "gmtime", "mktime", "ctime", "timegm", "strftime"],
    ),
    (
        Caller::Internal(LibcLock::Syslog),
        &["syslog", "vsyslog", "openlog", "closelog", "setlogmask"],
    ),
    (Caller::Internal(LibcLock::Environment), &["setenv", "putenv", "unsetenv", "add_to_environ"]),
    (Caller::Internal(LibcLock::Random), &["rand", "srand", "setstate", "initstate"]),
];

/// By a part of the name. The first match wins, so waits that end in a lock call come first.
const FOREIGN: &[(Meaning, &[&str])] = &[
    (
        Meaning::Foreign(ForeignLock::RustMutex),
        &["futex::Mutex::lock_contended", "futex::Mutex>::lock_contended", "RawMutex::lock_slow"],
    ),
    (
        Meaning::Foreign(ForeignLock::RustRwlock),
        &["::read_contended", "::write_contended", "lock_exclusive_slow", "lock_shared_slow"],
    ),
    (Meaning::Foreign(ForeignLock::CppStaticInitialiser), &["__cxa_guard_acquire"]),
    (
        Meaning::Foreign(ForeignLock::OpenMp),
        &["gomp_mutex_lock", "GOMP_critical_", "omp_set_lock", "omp_set_nest_lock"],
    ),
    (Meaning::Foreign(ForeignLock::Mutex), &["pthread_mutex_lock", "pthread_mutex_timedlock"]),
    (Meaning::Foreign(ForeignLock::Rwlock), &["pthread_rwlock_"]),
    (Meaning::Idle(IdleWait::Condition), &["pthread_cond_", "Condvar"]),
    (Meaning::Idle(IdleWait::Future), &["__atomic_futex_unsigned_base::_M_futex_wait"]),
    (Meaning::Idle(IdleWait::Semaphore), &["sem_wait", "sem_timedwait"]),
    (Meaning::Idle(IdleWait::Barrier), &["pthread_barrier_wait"]),
    (Meaning::Idle(IdleWait::Join), &["pthread_join", "pthread_timedjoin"]),
];

/// Whether glibc made the system call for itself, rather than for someone who called `syscall`.
pub fn is_glibc_call(stack: &Stack) -> bool {
    stack.frames.first().is_some_and(|frame| frame.glibc && plain_name(frame) != Some("syscall"))
}

/// The innermost glibc function that is known to wait.
pub fn glibc(stack: &Stack) -> Option<Caller> {
    let own = stack.frames.iter().take(DEPTH).take_while(|frame| frame.glibc && !frame.signal);
    // In a static executable the program's functions follow, and may be called anything.
    let mut in_libc = true;
    own.take_while(|frame| {
        std::mem::replace(&mut in_libc, frame.is_library_or_wrapper() || frame.function.is_none())
    })
    .find_map(of_frame)
}

pub fn of_frame(frame: &Frame) -> Option<Caller> {
    let name = plain_name(frame).filter(|_| frame.glibc)?;
    let matches = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    GLIBC.iter().find(|(_, prefixes)| matches(prefixes)).map(|(caller, _)| *caller)
}

pub fn foreign(stack: &Stack) -> Option<Meaning> {
    let frames = stack.frames.iter().take(DEPTH).take_while(|frame| !frame.signal);
    frames.filter_map(|frame| frame.function.as_deref()).find_map(|name| {
        let matches = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        FOREIGN.iter().find(|(_, parts)| matches(parts)).map(|(meaning, _)| meaning.clone())
    })
}

pub fn is_spinning(stack: &Stack) -> bool {
    stack.frames.first().is_some_and(|it| it.glibc && plain_name(it) == Some("pthread_spin_lock"))
}

pub(super) fn plain_name(frame: &Frame) -> Option<&str> {
    let name = frame.function.as_deref()?.trim_start_matches('_');
    Some(name.strip_prefix("GI_").unwrap_or(name).trim_start_matches('_'))
}
