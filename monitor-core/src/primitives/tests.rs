use super::rwlock::{Held, Wait};
use super::*;
use crate::observation::activity::IdleWait;
use crate::observation::ids::Access;
use crate::observation::libc::Libc;
use crate::observation::lock_name::{ForeignLock, LibcLock};
use crate::scene::stack;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const TODAY: Libc = Libc::Glibc { minor: Some(36) };
const OLD: Libc = Libc::Glibc { minor: Some(17) };
const STATIC: Libc = Libc::Glibc { minor: None };
const TID: u32 = 4131;
const OWNED: Meaning = Meaning::Mutex { owner: Owner::Thread(TID) };

/// A wait in `function` (unnamed if empty) on word `index` of an object.
fn meaning(
    libc: Libc,
    function: &str,
    (op, value): (u32, u32),
    object: &[u32],
    index: usize,
) -> Meaning {
    let word =
        |at: usize| (at + index).checked_sub(4).and_then(|at| object.get(at)).copied().unwrap_or(0);
    let memory = FutexMemory {
        before: std::array::from_fn(word),
        from: std::array::from_fn(|at| word(at + 4)),
    };
    let mut stack = stack(&[&format!("@{function}"), "main"]);
    stack.frames[0].function.take_if(|name| name.is_empty());
    let call = FutexCall {
        address: 0x1000 + index as u64 * 4,
        op,
        value,
        timed: function.contains("timed"),
    };
    classify(&call, &memory, &stack, libc)
}

fn rwlock(word: u64, access: Access, held: Held, next_writer: bool) -> Meaning {
    Meaning::Rwlock(Wait { word_offset: word * 4, access, held, next_writer })
}

#[test]
fn a_stdio_lock_whose_owner_pointer_ends_like_a_thread_id_is_no_mutex() {
    let lock = [2, 0, 0x1f_f6c0, 0x7f3a, 0];
    let newer = Libc::Glibc { minor: Some(41) };
    assert_eq!(meaning(newer, "", (0x80, 2), &lock, 0), Meaning::Stdio { owner: 0x7f3a_001f_f6c0 });
}

#[test]
fn every_kind_of_mutex_gives_its_owner_with_or_without_a_name() {
    let (robust, ceiling) = (TID | futex::WAITERS, 10 << 19 | 2);
    let kinds = [
        ((0x80, 2), [2, 0, TID, 1, 0]),
        ((0x80, 2), [2, 3, TID, 1, 1]),
        ((0x80, 2), [2, 0, TID, 1, 512 | 2]),
        ((0x00, 2), [2, 0, TID, 4, 128 | 3]),
        ((0x00, robust), [robust, 1, 0x7fff_ffff, 1, 128 | 16]),
        ((0x86, 0), [robust, 1, TID, 1, 32]),
        ((0x80, ceiling), [ceiling, 1, TID, 1, 64]),
    ];
    for (call, mutex) in kinds {
        for (libc, function) in
            [(TODAY, "pthread_mutex_lock"), (OLD, "pthread_mutex_lock"), (STATIC, "")]
        {
            assert_eq!(
                meaning(libc, function, call, &mutex, 0),
                OWNED,
                "{mutex:?} in `{function}`"
            );
        }
    }
    assert_eq!(meaning(TODAY, "pthread_mutex_timedlock", (0x189, 2), &[2, 0, TID, 1, 0], 0), OWNED);
    assert_eq!(meaning(TODAY, "pthread_cond_wait", (0x80, 2), &[2, 0, TID, 2, 0], 0), OWNED);
}

#[test]
fn a_damaged_mutex_has_no_owner() {
    let owner = |mutex: [u32; 5]| meaning(TODAY, "pthread_mutex_lock", (0x80, 2), &mutex, 0);
    for mutex in [[2, 0, TID, 1, u32::MAX], [77, 0, TID, 1, 0], [2, 0, 0xdead_beef, 1, 0]] {
        assert_eq!(owner(mutex), Meaning::Mutex { owner: Owner::Corrupt });
    }
    assert_eq!(owner([0; 5]), Meaning::Mutex { owner: Owner::Unrecorded });
}

#[test]
fn rwlocks_of_both_layouts() {
    let written = Held::Writing(Owner::Thread(TID));
    let (read, write) = ("pthread_rwlock_rdlock", "pthread_rwlock_wrlock");
    let waits = [
        (read, 3, [8 | 3, 0, 3, 1, 0, 0, TID], 2, rwlock(2, Access::Read, written, false)),
        (write, 3, [3, 0, 1, 3, 0, 0, TID], 3, rwlock(3, Access::Write, written, false)),
        (write, 2, [16 | 2, 0, 2, 1, 0, 0, 0], 2, rwlock(2, Access::Write, Held::Reading(2), true)),
    ];
    for (function, value, lock, word, expected) in waits {
        assert_eq!(meaning(TODAY, function, (0x189, value), &lock, word), expected);
        assert_eq!(meaning(STATIC, "", (0x189, value), &lock, word), expected);
    }
    let preferring = meaning(TODAY, read, (0x189, 14), &[14, 1, 2, 1], 0);
    assert_eq!(preferring, rwlock(0, Access::Read, Held::Reading(1), false));

    let old_reader = meaning(OLD, read, (0x80, 7), &[0, 0, 7, 0, 1, 0, TID], 2);
    assert_eq!(old_reader, rwlock(2, Access::Read, written, false));
    let old_writer = meaning(OLD, write, (0x80, 2), &[0, 3, 0, 2, 0, 1, 0], 3);
    assert_eq!(old_writer, rwlock(3, Access::Write, Held::Reading(3), true));
}

#[test]
fn idle_waits_that_look_like_locks_are_idle() {
    let condition = Meaning::Idle(IdleWait::Condition);
    assert_eq!(meaning(OLD, "pthread_cond_wait", (0x80, 2), &[0, 2, 1, 0, 0, 0], 1), condition);
    assert_eq!(meaning(TODAY, "pthread_cond_wait", (0x189, 2), &[2, 0, TID, 1, 0], 0), condition);
    let barrier = [3, 2, 2, 0];
    assert_eq!(
        meaning(TODAY, "pthread_barrier_wait", (0x80, 2), &barrier, 1),
        Meaning::Idle(IdleWait::Barrier)
    );
    assert_eq!(meaning(STATIC, "", (0x80, 2), &barrier, 1), Meaning::Idle(IdleWait::Futex));
}

#[test]
fn a_join_names_its_thread_only_where_the_call_does() {
    assert_eq!(meaning(OLD, "pthread_join", (0, TID), &[TID], 0), Meaning::Join(Some(TID)));
    assert_eq!(meaning(TODAY, "", (0x109, TID), &[TID], 0), Meaning::Join(Some(TID)));
    assert_eq!(
        meaning(Libc::Glibc { minor: Some(43) }, "pthread_join", (0x109, 2), &[2], 0),
        Meaning::Join(None)
    );
}

#[test]
fn no_owner_is_invented_for_other_locks() {
    let mutex = [2, 0, TID, 1, 0];
    assert_eq!(
        meaning(TODAY, "malloc", (0x80, 2), &mutex, 0),
        Meaning::Libc(LibcLock::MallocArena)
    );
    assert_eq!(meaning(TODAY, "syscall", (0x80, 2), &mutex, 0), Meaning::Idle(IdleWait::Futex));
    assert_eq!(meaning(Libc::Other, "", (0x80, 2), &mutex, 0), Meaning::Idle(IdleWait::Futex));
    let busy = 0x8000_0010;
    assert_eq!(
        meaning(Libc::Other, "", (0x80, busy), &[0, busy, 1], 1),
        Meaning::Foreign(ForeignLock::MuslMutex)
    );
}

/// Mostly the small values that real locks hold, so that the decoders get past their first checks.
fn word() -> impl Strategy<Value = u32> {
    prop_oneof![6 => 0..4u32, 1 => 0..1024u32, 1 => Just(TID), 1 => any::<u32>()]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_memory_gives_no_owner_or_one_that_it_holds(
        libc in prop::sample::select(vec![TODAY, OLD, STATIC, Libc::Other]),
        function in prop::sample::select(vec!["", "pthread_mutex_lock", "pthread_rwlock_rdlock", "pthread_rwlock_wrlock", "pthread_cond_wait"]),
        op in prop::sample::select(vec![0, 0x80, 0x86, 0x109, 0x189]),
        value in word(),
        object in prop::array::uniform12(word()),
    ) {
        let owner = match meaning(libc, function, (op, value), &object, 4) {
            Meaning::Mutex { owner } | Meaning::Rwlock(Wait { held: Held::Writing(owner), .. }) => owner,
            _ => Owner::Unrecorded,
        };
        if let Owner::Thread(tid) = owner {
            prop_assert!(libc != Libc::Other && (1..TID_LIMIT).contains(&tid));
            prop_assert!(object.iter().any(|word| word & futex::TID_MASK == tid));
        }
    }
}
