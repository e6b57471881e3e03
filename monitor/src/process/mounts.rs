//! The mount that a file is on. Nothing here touches a filesystem that has a server, which may be
//! what is hanging.

use super::guarded::guarded;
use super::{descriptors, read_text};
use monitor_core::observation::activity::Mount;
use procfs::FromRead;
use procfs::process::{MountInfo, MountInfos};
use std::path::{Component, Path, PathBuf};

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;
/// A local disk that hangs is no fault of the process whose path led there.
const NO_PROCESS: u32 = 0;

pub fn of_descriptor(tid: u32, fd: i32) -> Option<Mount> {
    let id = descriptors::number(tid, fd, "mnt_id")?;
    table(tid)?.iter().find(|mount| mount.mnt_id as u64 == id).map(convert)
}

/// For an absolute path. Symbolic links are followed as far as the first filesystem with a server.
pub fn of_path(tid: u32, path: &str) -> Option<Mount> {
    let (mounts, path) = (table(tid)?, PathBuf::from(path));
    let walk = move || {
        let (mut done, mut rest, mut links) = (PathBuf::from("/"), path, 0..MAX_LINKS);
        loop {
            let mut components = rest.components();
            let Some(next) = components.next() else { return above(&mounts, &done) };
            let is_local = |path: &Path| {
                above(&mounts, path).is_some_and(|it| !it.has_server() && it.filesystem != "autofs")
            };
            if next == Component::ParentDir {
                done.pop();
            } else {
                done.push(next);
            }
            if !done.ancestors().all(is_local) {
                return above(&mounts, &done.join(components));
            }
            rest = components.as_path().into();
            let link = std::fs::read_link(format!("/proc/{tid}/root{}", done.display()));
            if let Ok(target) = link
                && links.next().is_some()
            {
                done.pop();
                rest = target.join(rest);
            }
        }
    };
    guarded(NO_PROCESS, walk).ok()?
}

/// Of the mounts at one place, the last hides the others.
fn above(mounts: &[MountInfo], path: &Path) -> Option<Mount> {
    let above = mounts.iter().filter(|it| path.starts_with(&it.mount_point));
    above.max_by_key(|mount| mount.mount_point.as_os_str().len()).map(convert)
}

fn table(tid: u32) -> Option<Vec<MountInfo>> {
    let text = read_text(format!("/proc/{tid}/mountinfo")).ok()?;
    let mut mounts = MountInfos::from_read(text.as_bytes()).ok()?.0;
    for mount in &mut mounts {
        // The kernel escapes these four, and the backslash must be restored last.
        let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
        let path = mount.mount_point.to_string_lossy().into_owned();
        mount.mount_point =
            escapes.iter().fold(path, |path, (from, to)| path.replace(from, to)).into();
    }
    Some(mounts)
}

fn convert(mount: &MountInfo) -> Mount {
    Mount {
        path: mount.mount_point.to_string_lossy().into_owned(),
        filesystem: mount.fs_type.clone(),
        device: mount.majmin.clone(),
        server: mount
            .mount_source
            .clone()
            .filter(|source| source.contains(':') || source.starts_with("//")),
    }
}

#[test]
fn the_server_of_a_network_mount_comes_from_its_source() {
    let lines = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n\
        2 1 0:50 / /home rw - nfs4 filer:/export/home rw\n\
        3 1 0:51 / /scratch rw - lustre 10.1.0.1@o2ib:10.1.0.2@o2ib:/fs1 rw\n";
    let mounts = MountInfos::from_read(lines.as_bytes()).unwrap().0;
    let server =
        |path| above(&mounts, Path::new(path)).filter(Mount::has_server).and_then(|it| it.server);
    assert_eq!(server("/home/a").unwrap(), "filer:/export/home");
    assert_eq!(server("/scratch").unwrap(), "10.1.0.1@o2ib:10.1.0.2@o2ib:/fs1");
    assert_eq!(server("/homework"), None);
}
