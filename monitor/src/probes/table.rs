//! A kernel hash map of shared layouts.

use super::lock;
use anyhow::{Context, Result};
use aya::maps::{HashMap, IterableMap, MapData};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;
use zerocopy::{FromBytes, IntoBytes};

const BPF_EXIST: u64 = 2;

pub struct Table<K: Layout, V: Layout>(Mutex<HashMap<MapData, Plain<K>, Plain<V>>>);

pub trait Layout: FromBytes + IntoBytes + Copy + 'static {}
impl<T: FromBytes + IntoBytes + Copy + 'static> Layout for T {}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Plain<T>(pub T);

// SAFETY: a `Layout` has no padding, and any bytes are a valid value of it.
unsafe impl<T: Layout> aya::Pod for Plain<T> {}

impl<K: Layout, V: Layout> Table<K, V> {
    pub(super) fn take(programs: &mut aya::Ebpf, name: &str) -> Result<Self> {
        let map = programs.take_map(name).with_context(|| format!("no map {name}"))?;
        Ok(Self(Mutex::new(map.try_into()?)))
    }

    pub fn get(&self, key: &K) -> Option<V> {
        lock(&self.0).get(&Plain(*key), 0).ok().map(|value| value.0)
    }

    /// The walk restarts whenever its last key has been removed, so it is cut off at a length
    /// that no map reaches, and may repeat an entry.
    pub fn entries(&self) -> Vec<(K, V)> {
        let map = lock(&self.0);
        map.iter().take(1 << 16).flatten().map(|(key, value)| (key.0, value.0)).collect()
    }

    pub fn insert(&self, key: &K, value: &V) -> Result<()> {
        Ok(lock(&self.0).insert(Plain(*key), Plain(*value), 0)?)
    }

    /// Changes an entry, if there is one. What the kernel side adds to it meanwhile is lost.
    pub fn update(&self, key: &K, change: impl FnOnce(&mut V)) {
        let mut map = lock(&self.0);
        if let Ok(mut value) = map.get(&Plain(*key), 0) {
            change(&mut value.0);
            // The only failure is that it has gone since.
            let _ = map.insert(Plain(*key), value, BPF_EXIST);
        }
    }

    pub(super) fn descriptor(&self) -> std::io::Result<OwnedFd> {
        lock(&self.0).map().fd().as_fd().try_clone_to_owned()
    }

    pub fn remove(&self, key: &K) {
        // The only failure is that it has gone already.
        let _ = lock(&self.0).remove(&Plain(*key));
    }
}
