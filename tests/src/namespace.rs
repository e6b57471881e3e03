//! Private namespaces that several commands share.

use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, kill_process};
use xshell::{Cmd, cmd};

use crate::{COMPONENTS, Lab, Process, wait_for};

/// Slurm's address look-up fails while 127.0.0.1 is the only address.
const LOOPBACK: &str = "ip link set lo up && ip address add 127.0.0.2/8 dev lo";
/// A killed MPI job leaves files there, under names that the next one may want.
const OWN_SHARED_MEMORY: &str = "mount -t tmpfs none /dev/shm";
const KEEP: &str = "echo ready && read _";

/// The accounts that [`Namespace::add_users`] makes.
pub const USERS: [(&str, u32); 2] = [("user1", 61001), ("user2", 61002)];

/// A mount namespace, a host name, and a network with nothing but loopback.
pub struct Namespace<'lab> {
    lab: &'lab Lab,
    keeper: Process,
    own_pids: bool,
    root: PathBuf,
}

impl<'lab> Namespace<'lab> {
    pub fn new(lab: &'lab Lab) -> Self {
        let script = format!("{LOOPBACK} && {OWN_SHARED_MEMORY} && {KEEP}");
        let keeper = lab.start(cmd!(lab.sh, "unshare --net --mount --uts sh -c {script}"));
        keeper.wait_for_line("ready");
        Self { lab, keeper, own_pids: false, root: "/".into() }
    }

    /// Also with its own processes and `/run`, so that a daemon that searches finds only the test's.
    pub fn with_own_pids(lab: &'lab Lab) -> Self {
        Self::with_init(lab, KEEP, Path::new("/"))
    }

    /// The same, with commands running in another root that has the lab and the components.
    pub fn in_root(lab: &'lab Lab, root: &Path) -> Self {
        let script = format!(
            "cd \"$0\" && mount --rbind /dev dev && mount --rbind /sys sys && \
             mount -t proc none proc && \
             for it in tmp run var/cache; do mount -t tmpfs none $it || exit; done && \
             mkdir -p \".$OLDPWD\" .{COMPONENTS} && mount --bind \"$OLDPWD\" \".$OLDPWD\" && \
             mount --bind {COMPONENTS} .{COMPONENTS} && \
             exec chroot . env --chdir=\"$OLDPWD\" bash -c '{KEEP}'"
        );
        Self::with_init(lab, &script, root)
    }

    /// The first process is bash, since it collects orphans.
    fn with_init(lab: &'lab Lab, script: &str, root: &Path) -> Self {
        let script = format!(
            "mount -t tmpfs -o mode=755 none /run && {LOOPBACK} && {OWN_SHARED_MEMORY} && {script}"
        );
        let unshare = cmd!(lab.sh, "unshare --net --mount --uts --pid --mount-proc --kill-child");
        let keeper = lab.start(unshare.args(["bash", "-c", &script]).arg(root));
        keeper.wait_for_line("ready");
        Self { lab, keeper, own_pids: true, root: root.into() }
    }

    /// Gives a file other contents, inside only.
    pub fn replace_file(&self, path: &str, text: &str) {
        let copy = self.lab.path(format!("files-{}{path}", self.keeper.pid()));
        self.lab.sh.write_file(&copy, text).unwrap();
        self.lab.run(self.command("mount --bind").arg(copy).arg(path));
    }

    /// Makes [`USERS`], and gives them and root a home in the lab.
    pub fn add_users(&self) {
        let read = |file| self.lab.sh.read_file(self.root.join(file)).unwrap();
        let others = |text: String| -> String {
            text.split_inclusive('\n').filter(|line| !line.starts_with("root:")).collect()
        };
        let (mut passwd, mut group) = (others(read("etc/passwd")), others(read("etc/group")));
        for (name, id) in [("root", 0)].into_iter().chain(USERS) {
            let home = self.lab.create_folder(format!("home/{name}"));
            std::os::unix::fs::chown(&home, Some(id), Some(id)).unwrap();
            passwd += &format!("{name}:*:{id}:{id}::{}:/bin/sh\n", home.display());
            group += &format!("{name}:*:{id}:\n");
        }
        self.replace_file("/etc/passwd", &passwd);
        self.replace_file("/etc/group", &group);
    }

    /// A process in it, by the ID that we know it by.
    pub fn member(&self) -> u32 {
        self.outer_pid(&self.keeper)
    }

    /// The ID that we know a command by, which with own PIDs runs as a child of `nsenter`.
    pub fn outer_pid(&self, process: &Process) -> u32 {
        if self.own_pids { process.first_child() } else { process.pid() }
    }

    /// The ID that a command has inside.
    pub fn inner_pid(&self, process: &Process) -> u32 {
        let status = self.lab.sh.read_file(format!("/proc/{}/status", self.outer_pid(process)));
        let status = status.unwrap();
        let ids = status.lines().find(|line| line.starts_with("NSpid:")).unwrap();
        ids.split_whitespace().last().unwrap().parse().unwrap()
    }

    pub fn signal(&self, process: &Process, signal: Signal) {
        kill_process(Pid::from_raw(self.outer_pid(process) as i32).unwrap(), signal).unwrap();
    }

    /// Returns once it has stopped, which `nsenter` shows by stopping too.
    pub fn freeze(&self, process: &Process) {
        self.signal(process, Signal::STOP);
        wait_for("a stop", || {
            match self.lab.sh.read_file(format!("/proc/{}/status", process.pid())).unwrap() {
                status if status.contains("State:\tT") => Ok(()),
                status => Err(status),
            }
        });
    }

    /// `nsenter` passes the signal on.
    pub fn thaw(&self, process: &Process) {
        process.signal(Signal::CONT);
    }

    /// Runs `line`, split at spaces, inside.
    pub fn command(&self, line: &str) -> Cmd<'lab> {
        let root = (self.root != Path::new("/")).then_some("--root");
        self.host_command("").args(root).args(line.split_whitespace())
    }

    /// Runs the monitor inside, but with this machine's root.
    pub fn monitor(&self, arguments: &str) -> Cmd<'lab> {
        self.host_command("").arg(self.lab.monitor_path()).args(arguments.split_whitespace())
    }

    /// Runs one of this machine's programs inside.
    pub fn host_command(&self, line: &str) -> Cmd<'lab> {
        let keeper = self.member().to_string();
        cmd!(self.lab.sh, "nsenter --target={keeper} --net --mount --uts --wd")
            .args(self.own_pids.then_some("--pid"))
            .args(line.split_whitespace())
    }
}

/// What comes before a command, to run it as a user.
pub fn as_user(id: u32) -> String {
    format!("setpriv --reuid={id} --regid={id} --clear-groups")
}
