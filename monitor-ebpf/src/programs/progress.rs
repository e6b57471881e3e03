//! Uprobes that detect whether an MPI rank's calls make progress.

use crate::access::{add, user};
use crate::cookies::uprobe_lanes;
use crate::maps::Table;
use crate::task::Task;
use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{HashMap, LruHashMap};
use monitor_ebpf::progress::{Meaning, Progress, action};
use monitor_ebpf::registers::SavedRegisters;

/// By process. User space makes the entries.
#[map]
static PROGRESS: HashMap<u32, Progress> = HashMap::with_max_entries(4096, BPF_F_NO_PREALLOC);
/// Keyed by thread ID: the address at which the thread's current poll will store its result.
#[map]
static POLL_RESULTS: LruHashMap<u32, u64> = LruHashMap::with_max_entries(4096, 0);

uprobe_lanes!(mpi: 0 mpi_call, 1 mpi_call_1, 2 mpi_call_2, 3 mpi_call_3);

#[inline(always)]
fn mpi(registers: &SavedRegisters, meaning: Meaning) {
    // Read first: the verifier refuses a load from the context at a computed offset.
    let [_, second, third, fourth] = registers.arguments().map(crate::access::opaque);
    let ids = Task::current_ids();
    let Some(progress) = PROGRESS.find(&ids.pid) else { return };
    if meaning.action == action::ADVANCE {
        add(&mut progress.advances, 1);
        return;
    }
    let Some(result) = POLL_RESULTS.entry(&ids.tid) else { return };
    if meaning.action == action::POLL {
        // The previous poll returned through an unprobed tail call, and may have succeeded.
        if *result != 0 {
            add(&mut progress.advances, 1);
        }
        add(&mut progress.polls, 1);
        progress.last_poll = meaning.function.into();
        *result = match meaning.result_argument {
            1 => second,
            2 => third,
            _ => fourth,
        };
    } else if *result != 0 {
        if user::<i32>(*result) > 0 {
            add(&mut progress.advances, 1);
        }
        *result = 0;
    }
}
