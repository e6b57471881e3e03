//! Opens the files that may hold a module's debug information. The helper checks which one does.

use super::open;
use crate::process::guarded::guarded;
use crate::process::mapping::Mapping;
use crate::process::memory::Memory;
use crate::symbols::protocol::DebugLink;
use crate::wire::MAX_FILES;
use itertools::Itertools;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

pub fn open_candidates(
    memory: Memory,
    mapping: &Mapping,
    module: Arc<File>,
    link: DebugLink,
    debug_dirs: &[PathBuf],
) -> Vec<Arc<File>> {
    let (tid, mapping, debug_dirs) = (memory.tid, mapping.clone(), debug_dirs.to_vec());
    let search = move || {
        let local =
            memory.core().and_then(|core| std::path::absolute(core.local_path(&mapping)?).ok());
        let path =
            open::inside_root(tid, &local.unwrap_or_else(|| open::exact_path(tid, &mapping)));
        let paths = candidates(path.parent().unwrap_or(&path), &link, &debug_dirs);
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let root = rustix::fs::open(format!("/proc/{tid}/root"), flags, Mode::empty()).ok();
        let theirs = paths.iter().filter_map(|path| {
            let (flags, resolve) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::IN_ROOT);
            let handle = openat2(root.as_ref()?, path, flags, Mode::empty(), resolve).ok()?;
            open::reopen_regular(handle).ok()
        });
        let ours = paths.iter().filter_map(|path| open::regular_file(path).ok());
        let owner = module.metadata().ok().map(|status| status.uid());
        theirs
            .chain(ours)
            .filter_map(|file| Some((file.metadata().ok()?, file)))
            // A user's link must not make us hand someone else's private file to the helper.
            .filter(|(status, _)| status.mode() & 0o004 != 0 || Some(status.uid()) == owner)
            .unique_by(|(status, _)| (status.dev(), status.ino()))
            .map(|(_, file)| Arc::new(file))
            .take(MAX_FILES)
            .collect()
    };
    guarded(memory.pid, search).unwrap_or_default()
}

/// The places where GDB looks. `folder` is the module's, relative to the root.
fn candidates(folder: &Path, link: &DebugLink, debug_dirs: &[PathBuf]) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    if let Some(id) = link.build_id.as_deref().and_then(build_id_text) {
        let name = format!(".build-id/{}/{}.debug", &id[..2], &id[2..]);
        paths.extend(debug_dirs.iter().map(|dir| dir.join(&name)));
    }
    if let Some(name) = link.name.as_deref().filter(|name| !name.contains(&b'/')) {
        let name = OsStr::from_bytes(name);
        let beside = Path::new("/").join(folder);
        paths.extend([beside.join(name), beside.join(".debug").join(name)]);
        paths.extend(debug_dirs.iter().map(|dir| dir.join(folder).join(name)));
    }
    // Debian's `dwz` files are named by a whole path, and have no link under `.build-id`.
    let path = link.name.as_deref().map(|name| Path::new(OsStr::from_bytes(name)));
    if let Some(name) = path.and_then(|path| path.strip_prefix("/usr/lib/debug/.dwz").ok())
        && name.components().all(|part| matches!(part, Component::Normal(_)))
    {
        paths.extend(debug_dirs.iter().map(|dir| dir.join(".dwz").join(name)));
    }
    paths
}

pub fn build_id_text(id: &[u8]) -> Option<String> {
    (2..=64).contains(&id.len()).then(|| id.iter().map(|byte| format!("{byte:02x}")).collect())
}
