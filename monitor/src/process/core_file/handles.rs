//! Lets a core stand in for a live process wherever memory is read.
//!
//! An open core has an ID above any that the kernel gives. So whatever looks for that ID in `/proc`
//! finds nothing, and never another process that has the dead one's PID by now.

use super::Core;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, PoisonError, RwLock};

const FIRST_ID: u32 = 1 << 30;

static OPEN: RwLock<BTreeMap<u32, Arc<Core>>> = RwLock::new(BTreeMap::new());

/// The core can be read by its `id` for as long as this lives.
pub struct Handle {
    pub core: Arc<Core>,
    pub id: u32,
}

impl Handle {
    pub fn new(core: Core) -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(FIRST_ID);
        let (core, id) = (Arc::new(core), NEXT_ID.fetch_add(1, Ordering::Relaxed));
        OPEN.write().unwrap_or_else(PoisonError::into_inner).insert(id, core.clone());
        Self { core, id }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        OPEN.write().unwrap_or_else(PoisonError::into_inner).remove(&self.id);
    }
}

pub fn by_id(id: u32) -> Option<Arc<Core>> {
    (id >= FIRST_ID)
        .then(|| OPEN.read().unwrap_or_else(PoisonError::into_inner).get(&id).cloned())?
}
