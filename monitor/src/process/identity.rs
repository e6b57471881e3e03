//! Who a process is, by what an ordinary user cannot forge.

use crate::process::guarded::guarded;
use crate::process::{read_text, table};
use procfs::FromRead;
use procfs::process::Status;
use std::cell::OnceCell;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub const SCHEDULERS: [&str; 11] = [
    "slurmctld",
    "slurmd",
    "slurmstepd",
    "slurmdbd",
    "munged",
    "pbs_server",
    "pbs_server.bin",
    "pbs_mom",
    "pbs_sched",
    "pbs_comm",
    "trqauthd",
];
/// Users' programs descend from these.
pub const JOB_STARTERS: [&str; 3] = ["slurmd", "slurmstepd", "pbs_mom"];

/// User IDs below this belong to the system.
pub const FIRST_ORDINARY_UID: u32 = 1000;

/// Why a process with a scheduler daemon's name is not proved to be one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unverified {
    RunByUser(u32),
    NotInstalledByRoot,
}

/// Any user can give a program a scheduler daemon's name, so it takes a sign that users cannot
/// forge: a system account runs it, or root owns its executable. One sign is enough to examine it
/// as a daemon. To publish its names, `Identity::verify_daemon` needs both.
pub fn may_be_daemon(tid: u32, is_system_user: impl Fn(u32) -> bool) -> bool {
    table::user(tid).is_some_and(is_system_user) || table::system_program(tid).is_some()
}

/// Most processes are ruled out by their executable, so the rest is read on demand.
#[derive(Default)]
pub struct Identity {
    pid: u32,
    pub executable: String,
    /// The file has been replaced since, as by an upgrade.
    deleted: bool,
    uid: OnceCell<Option<u32>>,
    cgroups: OnceCell<String>,
}

/// The only user and group that a process acts as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Credentials {
    pub uid: u32,
    pub gid: u32,
}

impl Identity {
    /// None for a kernel thread, and for a process that has exited.
    pub fn read(pid: u32) -> Option<Self> {
        let through_thread = || table::tids(pid).into_iter().find_map(table::executable);
        let path = table::executable(pid).or_else(through_thread)?;
        let path = path.to_string_lossy();
        let executable = path.strip_suffix(" (deleted)").unwrap_or(&path);
        let deleted = executable.len() < path.len();
        Some(Self { pid, executable: executable.into(), deleted, ..Self::default() })
    }

    #[cfg(test)]
    pub fn in_cgroup(lines: &str) -> Self {
        Self { cgroups: lines.to_owned().into(), ..Self::default() }
    }

    /// It has neither exited nor become another program since it was read.
    pub fn is_current(&self) -> bool {
        Self::read(self.pid).is_some_and(|now| now.executable == self.executable)
    }

    pub fn uid(&self) -> Option<u32> {
        *self.uid.get_or_init(|| table::user(self.pid))
    }

    /// Its path in each hierarchy.
    pub fn cgroups(&self) -> impl Iterator<Item = &str> {
        let read = || read_text(format!("/proc/{}/cgroup", self.pid)).unwrap_or_default();
        self.cgroups.get_or_init(read).lines().filter_map(|line| line.splitn(3, ':').nth(2))
    }

    /// The slices and the first unit on those paths. Below that, the unit's owner picks the names.
    pub fn units(&self) -> impl Iterator<Item = &str> {
        self.cgroups().flat_map(|path| {
            let slices = path.split('/').skip(1).take_while(|it| it.ends_with(".slice")).count();
            path.split('/').skip(1).take(slices + 1)
        })
    }

    /// The scheduler daemon that its executable is named after, which proves nothing yet.
    pub fn scheduler_name(&self) -> Option<&'static str> {
        let name = self.executable.rsplit('/').next()?;
        // Debian's packages install them under these names.
        let name = name.trim_end_matches("-wlm");
        SCHEDULERS.into_iter().find(|scheduler| *scheduler == name)
    }

    /// `was_verified` spares a second look at its file, whose server may have died since. The owner
    /// is checked first, so that no file of an ordinary user's choosing is touched.
    pub fn verify_daemon(
        &self,
        is_system_user: impl Fn(u32) -> bool,
        was_verified: bool,
    ) -> Result<(), Unverified> {
        match self.uid() {
            Some(uid) if !is_system_user(uid) => Err(Unverified::RunByUser(uid)),
            Some(_) if was_verified || self.is_installed_by_root() == Some(true) => Ok(()),
            _ => Err(Unverified::NotInstalledByRoot),
        }
    }

    /// Whether only root can have put its executable where it is, as we see the file system.
    /// None if the file's server does not answer.
    fn is_installed_by_root(&self) -> Option<bool> {
        let (pid, path, deleted) = (self.pid, self.executable.clone(), self.deleted);
        let check = move || {
            let running = fs::metadata(format!("/proc/{pid}/exe")).ok()?;
            let is_running = |it: Metadata| (it.dev(), it.ino()) == (running.dev(), running.ino());
            let mut folders = Path::new(&path).ancestors().skip(1).map(fs::metadata);
            Some(
                is_roots_alone(&running)
                    && (deleted || fs::metadata(&path).is_ok_and(is_running))
                    && folders.next()?.is_ok_and(|it| is_roots_alone(&it))
                    && folders.all(|it| it.is_ok_and(|it| guards_roots_entries(&it))),
            )
        };
        guarded(pid, check).ok().map(|it| it == Some(true) && shares_our_users(pid))
    }
}

/// None unless the kernel's credential checks would let that user debug every thread: so not for
/// a process that is setuid, has capabilities, or has made itself non-dumpable.
pub fn sole_credentials(pid: u32) -> Option<Credentials> {
    let of_thread = |tid: u32| {
        let path = format!("/proc/{pid}/task/{tid}/status");
        // The files of a non-dumpable process belong to root.
        let (owner, it) = (fs::metadata(&path).ok()?.uid(), status(&path)?);
        let is_plain = [it.euid, it.suid, it.fuid, owner] == [it.ruid; 4]
            && [it.egid, it.sgid, it.fgid] == [it.rgid; 3]
            && it.capprm == 0;
        // So do those of a thread that has exited.
        let lives = !it.state.starts_with(['Z', 'X']);
        lives.then_some(is_plain.then_some(Credentials { uid: it.ruid, gid: it.rgid }))
    };
    let mut threads = table::tids(pid).into_iter().filter_map(of_thread);
    let first = threads.next()??;
    (threads.all(|it| it == Some(first)) && shares_our_users(pid)).then_some(first)
}

fn status(path: &str) -> Option<Status> {
    Status::from_read(read_text(path).ok()?.as_bytes()).ok()
}

fn shares_our_users(pid: u32) -> bool {
    let namespace = |id: &str| fs::read_link(format!("/proc/{id}/ns/user")).ok();
    namespace(&pid.to_string()) == namespace("self")
}

fn is_roots_alone(file: &Metadata) -> bool {
    let others_write = if file.gid() == 0 { 0o002 } else { 0o022 };
    file.uid() == 0 && file.mode() & others_write == 0
}

/// In a sticky folder, others can add entries but not replace root's.
fn guards_roots_entries(folder: &Metadata) -> bool {
    is_roots_alone(folder) || folder.uid() == 0 && folder.mode() & libc::S_ISVTX != 0
}
