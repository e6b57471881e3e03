//! Searches a core for the locks that its threads held, also those that nobody waited for.

use crate::collect::target::Target;
use crate::collect::tools::Tools;
use crate::process::core_file::Core;
use itertools::Itertools;
use monitor_core::observation::Observation;
use monitor_core::observation::crash::LastHold;
use monitor_core::observation::ids::{Access, LockKind, ThreadId};
use monitor_core::observation::lock::{Evidence, Label, Place};
use monitor_core::observation::note::Note;
use monitor_core::primitives::held::{self, LOCK_BYTES};
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

/// Globals come first, and then the smaller mappings, since a large one is mostly data.
const MAX_SEARCHED: u64 = 256 << 20;
const CHUNK: usize = 1 << 20;
const MAX_LOCKS: usize = 1024;
/// In a container, a smaller ID is too like ordinary data to be searched for outside the globals.
const MIN_RARE_TID: u32 = 256;

pub fn find(
    tools: &mut Tools,
    target: &mut Target,
    core: &Core,
    seen: &Observation,
) -> HashMap<ThreadId, Vec<LastHold>> {
    let threads: HashMap<_, _> =
        target.threads.values().map(|it| (it.reading.inner_tid, it.reading.id)).collect();
    let hold = |label: Label, access, known| LastHold {
        label,
        access,
        known,
        held: Duration::ZERO,
        taken_at: None,
    };
    let mut found = BTreeMap::new();
    let (places, is_whole) = search(target, core, |tid| threads.contains_key(&tid));
    for (address, kind, tid) in places {
        let label = target.label(tools, address, kind);
        let access = if kind == LockKind::Rwlock { Access::Write } else { Access::Exclusive };
        // Elsewhere it may be a copy of a lock, or one that was freed while held.
        let known =
            if label.place == Place::Global { Evidence::Memory } else { Evidence::Inferred };
        if known == Evidence::Memory || tid >= MIN_RARE_TID {
            found.insert((threads[&tid], label.id), hold(label, access, known));
        }
    }
    for lock in seen.locks.values() {
        for holder in lock.holders.iter().filter(|it| !it.is_gone()) {
            let taken_at = holder.with_block.clone();
            found.insert(
                (holder.thread, lock.label.id),
                LastHold { taken_at, ..hold(lock.label.clone(), holder.access, holder.known) },
            );
        }
    }
    tools.note(Note::CoreLockSearch { limit: (!is_whole).then_some(MAX_SEARCHED) });
    found.into_iter().map(|((thread, _), hold)| (thread, hold)).into_group_map()
}

/// Each lock's address, kind and owner, and whether all the memory was searched.
fn search(
    target: &Target,
    core: &Core,
    is_thread: impl Fn(u32) -> bool,
) -> (Vec<(u64, LockKind, u32)>, bool) {
    // A module's zeroed variables follow its data, in a mapping without a file.
    let has_file = |address: u64| target.space.mapping(address).is_some_and(|it| it.inode != 0);
    let is_global = |start: u64| has_file(start) || has_file(start.wrapping_sub(1));
    // Nothing below a stack pointer is in use.
    let tops = target
        .threads
        .values()
        .filter_map(|it| Some(it.reading.registers?.sp & !7))
        .sorted()
        .collect_vec();
    let regions = core.writable().map(|(start, length)| {
        let top =
            tops.get(tops.partition_point(|sp| *sp < start)).filter(|sp| **sp - start < length);
        let is_stack = target
            .space
            .mapping(start.wrapping_sub(1))
            .is_none_or(|it| it.end - it.start <= 1 << 16);
        top.filter(|_| is_stack && !is_global(start))
            .map_or((start, length), |sp| (*sp, length - (sp - start)))
    });
    let chunks = regions.sorted_by_key(|(start, length)| (!is_global(*start), *length)).flat_map(
        |(start, length)| {
            (0..length)
                .step_by(CHUNK)
                .map(move |at| (start.wrapping_add(at), (length - at).min(CHUNK as u64)))
        },
    );
    let (mut found, mut searched) = (Vec::new(), 0);
    for (start, length) in chunks {
        searched += length;
        if searched > MAX_SEARCHED || found.len() >= MAX_LOCKS {
            return (found, false);
        }
        let bytes = core.read(start, length as usize + LOCK_BYTES - 8);
        let locks = held::search(&bytes).filter(|it| is_thread(it.owner));
        found.extend(
            locks
                .map(|it| (start.wrapping_add(it.offset as u64), it.kind, it.owner))
                .take(MAX_LOCKS),
        );
    }
    (found, true)
}
