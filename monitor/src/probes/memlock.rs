//! Before Linux 5.11, maps and programs count as locked memory, whose usual limit is 64 KiB.

use crate::features::Feature;
use anyhow::{Result, ensure};
use aya::maps::MapType;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::sync::{Mutex, PoisonError};

/// Enough for the deepest probes. Such kernels charge a map's full size, even if it stays empty.
pub const ENOUGH: u64 = 256 << 20;

/// The limit belongs to the whole process, and a trial lowers it for a moment.
static LIMIT: Mutex<()> = Mutex::new(());

/// Raises the limit as far as permitted. If it is still too low, the load fails and says so.
pub fn raise() {
    let _changing = LIMIT.lock().unwrap_or_else(PoisonError::into_inner);
    if setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None }).is_err() {
        let Rlimit { maximum, .. } = getrlimit(Resource::Memlock);
        let _ = setrlimit(Resource::Memlock, Rlimit { current: maximum, maximum });
    }
}

/// In bytes; none if there is no limit.
pub fn limit() -> Option<u64> {
    getrlimit(Resource::Memlock).current
}

/// Succeeds if a map can be made with no locked memory allowed.
pub fn accounting() -> Result<()> {
    Feature::MemoryAccounting.allowed()?;
    let _changing = LIMIT.lock().unwrap_or_else(PoisonError::into_inner);
    let before = getrlimit(Resource::Memlock);
    setrlimit(Resource::Memlock, Rlimit { current: Some(0), ..before })?;
    let made = aya::sys::is_map_supported(MapType::Array);
    setrlimit(Resource::Memlock, before)?;
    ensure!(made.is_ok(), "maps count as locked memory");
    Ok(())
}

/// The locked-memory limit, if it may have caused this error.
pub fn blame(error: &anyhow::Error) -> Option<u64> {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<std::io::Error>());
    let is_refusal = causes.any(|cause| cause.raw_os_error() == Some(libc::EPERM));
    // Where BPF is forbidden outright, not even a tiny map can be made.
    let is_allowed = || aya::sys::is_map_supported(MapType::Array).is_ok();
    limit().filter(|_| is_refusal && is_allowed() && accounting().is_err())
}
