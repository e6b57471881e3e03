//! The BPF maps. Current state is kept here, so a lost event cannot corrupt it.

use crate::access::add;
use aya_ebpf::Global;
use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST, BPF_RB_NO_WAKEUP};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, LruHashMap, PerCpuArray, RingBuf};
use monitor_ebpf::holds::{Instance, Orphan, SlotKey, ThreadLocks, Tracing};
use monitor_ebpf::registers::RawStack;
use monitor_ebpf::settings::{Loss, MAX_WATCHED, Settings};
use monitor_ebpf::tasks::{FailedTries, LockKey, Wait};
use monitor_ebpf::timing::Timing;
use zerocopy::FromBytes;

/// Reads one field of the settings, as a constant that the verifier can see.
macro_rules! setting {
    ($($field:ident).+) => {{
        let settings = (&raw const $crate::maps::SETTINGS).cast::<monitor_ebpf::settings::Settings>();
        // SAFETY: `Global` is a transparent wrapper, and nothing writes it after the load.
        unsafe { (&raw const (*settings).$($field).+).read_volatile() }
    }};
}
pub(crate) use setting;

#[unsafe(no_mangle)]
pub static SETTINGS: Global<Settings> =
    Global::new(zerocopy::transmute!([0u8; size_of::<Settings>()]));

#[map]
pub static WATCHED: HashMap<u32, u32> = HashMap::with_max_entries(MAX_WATCHED, 0);

/// Processes that have taken a fatal signal, and how many of their threads have been reported.
#[map]
pub static DYING: LruHashMap<u32, u32> = LruHashMap::with_max_entries(256, 0);

// The scheduler hooks run under the run queue's lock, where older kernels cannot allocate.

/// Keyed by `task_struct` address, which the scheduler hooks get without reading memory.
#[map]
pub static WAITS: HashMap<u64, Wait> = HashMap::with_max_entries(32768, 0);
#[map]
pub static WAIT_TIMES: HashMap<LockKey, Timing> = HashMap::with_max_entries(4096, 0);

#[map]
pub static TRACING: HashMap<u32, Tracing> = HashMap::with_max_entries(4096, BPF_F_NO_PREALLOC);
#[map]
pub static THREAD_LOCKS: HashMap<u32, ThreadLocks> =
    HashMap::with_max_entries(16384, BPF_F_NO_PREALLOC);
#[map]
pub static HOLD_STACKS: HashMap<SlotKey, RawStack> =
    HashMap::with_max_entries(16384, BPF_F_NO_PREALLOC);
#[map]
pub static HOLD_TIMES: HashMap<LockKey, Timing> =
    HashMap::with_max_entries(8192, BPF_F_NO_PREALLOC);
#[map]
pub static ORPHANS: LruHashMap<LockKey, Orphan> = LruHashMap::with_max_entries(512, 0);
#[map]
pub static INSTANCES: LruHashMap<LockKey, Instance> = LruHashMap::with_max_entries(65536, 0);
/// When each lock was last unlocked by a thread that was not known to hold it.
#[map]
pub static STRAY_UNLOCKS: LruHashMap<LockKey, u64> = LruHashMap::with_max_entries(4096, 0);
/// For each order seen, the only thread that has taken it, or 0 once a second one has.
#[map]
pub static ORDERS: LruHashMap<u64, u32> = LruHashMap::with_max_entries(32768, 0);

/// By thread ID.
#[map]
pub static FAILED_TRIES: LruHashMap<u32, FailedTries> = LruHashMap::with_max_entries(1024, 0);

#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(1 << 23, 0);
#[map]
static LOSSES: PerCpuArray<u64> = PerCpuArray::with_max_entries(Loss::ALL.len() as u32, 0);
/// Zeros to initialise new map entries, which are too large to build on the BPF stack.
#[map]
static ZEROS: Array<[u64; 1024]> = Array::with_max_entries(1, 0);

pub fn lose(loss: Loss) {
    if let Some(count) = borrow(LOSSES.get_ptr_mut(loss as u32)) {
        add(count, 1);
    }
}

/// Sends an event that `fill` writes in place. User space polls, so nothing is woken.
#[inline(always)]
pub fn emit<T: FromBytes + 'static>(fill: impl FnOnce(&mut T)) -> bool {
    let Some(mut entry) = EVENTS.reserve::<T>(0) else {
        lose(Loss::Event);
        return false;
    };
    // SAFETY: the ring's memory is initialised, and any bytes are a valid `T`.
    fill(unsafe { entry.assume_init_mut() });
    entry.submit(BPF_RB_NO_WAKEUP.into());
    true
}

pub fn borrow<V>(value: Option<*mut V>) -> Option<&'static mut V> {
    // SAFETY: the kernel keeps a map value's memory valid until the program returns. Values are
    // plain integers; those that several threads change are counters, or tolerate a lost update.
    value.map(|value| unsafe { &mut *value })
}

fn zeroed<V: FromBytes>() -> Option<&'static V> {
    const { assert!(size_of::<V>() <= size_of::<[u64; 1024]>()) };
    // SAFETY: the entry is large enough, aligned and never written, and zeros are a valid `V`.
    ZEROS.get_ptr(0).map(|zeros| unsafe { &*zeros.cast() })
}

pub trait Table<K, V> {
    fn find(&self, key: &K) -> Option<&'static mut V>;
    /// Finds the entry or makes a zeroed one. None if the map is full.
    fn entry(&self, key: &K) -> Option<&'static mut V>;
}

macro_rules! impl_table {
    ($map:ident) => {
        impl<K, V: FromBytes> Table<K, V> for $map<K, V> {
            #[inline(always)]
            fn find(&self, key: &K) -> Option<&'static mut V> {
                borrow(self.get_ptr_mut(key))
            }

            #[inline(always)]
            fn entry(&self, key: &K) -> Option<&'static mut V> {
                self.find(key).or_else(|| {
                    // If another CPU inserts the key first, the look-up below finds its entry.
                    let _ = self.insert(key, zeroed::<V>()?, BPF_NOEXIST.into());
                    self.find(key)
                })
            }
        }
    };
}
impl_table!(HashMap);
impl_table!(LruHashMap);
