//! Whether a process's cgroup is frozen, which its threads' states do not dependably show.

use super::read_text;
use procfs::process::{MountInfo, MountInfos};
use procfs::{FromRead, ProcessCGroups};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// A node can have thousands of mounts, and its cgroups' seldom change.
const MOUNTS_TTL: Duration = Duration::from_secs(60);

pub fn is_frozen(tid: u32) -> bool {
    let Ok(groups) = ProcessCGroups::from_file(format!("/proc/{tid}/cgroup")) else { return false };
    let mounts = hierarchies();
    groups.0.iter().any(|group| {
        mounts.iter().any(|mount| {
            let (file, frozen) = match mount.fs_type.as_str() {
                "cgroup2" if group.hierarchy == 0 => ("cgroup.events", "frozen 1"),
                "cgroup"
                    if mount.super_options.contains_key("freezer")
                        && group.controllers.iter().any(|it| it == "freezer") =>
                {
                    ("freezer.state", "FROZEN")
                }
                _ => return false,
            };
            let below = group.pathname.strip_prefix(&mount.root).unwrap_or(&group.pathname);
            let state = read_text(mount.mount_point.join(below.trim_start_matches('/')).join(file));
            state.is_ok_and(|state| state.lines().any(|line| line == frozen))
        })
    })
}

fn hierarchies() -> Arc<[MountInfo]> {
    static KNOWN: Mutex<Option<(Instant, Arc<[MountInfo]>)>> = Mutex::new(None);
    let read = || {
        let mounts = MountInfos::from_file("/proc/self/mountinfo").into_iter().flatten();
        (Instant::now(), mounts.filter(|mount| mount.fs_type.starts_with("cgroup")).collect())
    };
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    known.take_if(|(at, _)| at.elapsed() > MOUNTS_TTL);
    known.get_or_insert_with(read).1.clone()
}
