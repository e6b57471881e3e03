//! A real Slurm cluster on a private network.

use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use xshell::{Cmd, cmd};

use crate::{Component, Lab, Namespace, Process, Report, wait_for};

/// A held job costs the controller the same locks, and leaves no process behind.
const SUBMIT: &str = "sbatch --hold --output=/dev/null --wrap=true";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Release {
    #[default]
    V22_05,
    /// As systemd runs it: a reconfigure starts a new process.
    V24_11,
    /// With `-D`: a reconfigure executes the program again in the same process.
    V24_11InForeground,
}

#[derive(Default)]
pub struct Setup<'a> {
    pub release: Release,
    /// `n1` and `n2`, each with its own host name.
    pub two_nodes: bool,
    /// Each node also has its own files in the lab's folder `local`.
    pub local_folders: bool,
    /// More lines for `slurm.conf`.
    pub config: &'a str,
    /// A shell command that `job_submit.lua` runs for each job.
    pub submit_hook: Option<&'a str>,
}

pub struct Slurm<'lab> {
    /// Each node's `slurmd`.
    pub nodes: Vec<Process>,
    pub slurmctld: Process,
    pub munged: Process,
    pub namespace: Namespace<'lab>,
    controller: Arc<AtomicU32>,
    pub(crate) lab: &'lab Lab,
}

impl<'lab> Slurm<'lab> {
    pub fn start(lab: &'lab Lab) -> Self {
        Self::start_with(lab, Setup::default())
    }

    pub fn start_with(lab: &'lab Lab, setup: Setup) -> Self {
        let namespace = match setup.release {
            Release::V22_05 => Namespace::new(lab),
            _ => Namespace::in_root(lab, &Component::Debian13.require()),
        };
        Self::start_in(lab, namespace, setup)
    }

    pub fn start_in(lab: &'lab Lab, namespace: Namespace<'lab>, setup: Setup) -> Self {
        let names: &[&str] = if setup.two_nodes { &["n1", "n2"] } else { &["n1"] };
        lab.run(namespace.command("hostname head"));
        namespace.replace_file("/etc/hosts", "127.0.0.1 localhost head n1 n2\n");
        namespace.add_users();
        write_config(lab, &setup, names);

        let munged = start_munged(lab, &namespace);
        let mode = if setup.release == Release::V24_11 { "--systemd" } else { "-D" };
        let (socket, controller) = stand_in_for_systemd(lab, "slurmctld");
        let slurmctld = namespace.command(&format!("slurmctld {mode}"));
        let slurmctld = lab.start(slurmctld.env("NOTIFY_SOCKET", socket));
        let log = || lab.sh.read_file("slurmctld.log").unwrap_or_default();
        wait_for("the controller", || {
            let has_started = log().contains("Running as primary controller");
            has_started.then_some(()).ok_or_else(|| format!("{slurmctld}{}", log()))
        });
        controller.store(namespace.inner_pid(&slurmctld), Ordering::Relaxed);
        let start_node = |node: &&str| {
            lab.create_folder(format!("spool.{node}"));
            let line = format!("slurmd {mode} -N {node}");
            let slurmd = on_node(lab, &namespace, node, setup.local_folders, &line);
            lab.start(slurmd.env("NOTIFY_SOCKET", stand_in_for_systemd(lab, node).0))
        };
        let nodes: Vec<_> = names.iter().map(start_node).collect();
        wait_for("idle nodes", || {
            let state = lab.finish(namespace.command("sinfo --noheader --format=%T")).stdout;
            (state.trim() == "idle").then_some(()).ok_or_else(|| format!("{}{}", log(), nodes[0]))
        });
        Self { nodes, slurmctld, munged, namespace, controller, lab }
    }

    pub fn command(&self, line: &str) -> Cmd<'lab> {
        self.namespace.command(line)
    }

    /// Runs `line` with a node's host name and its `local` folder.
    pub fn on_node(&self, node: &str, line: &str) -> Cmd<'lab> {
        on_node(self.lab, &self.namespace, node, true, line)
    }

    /// The present controller's ID inside the namespace.
    pub fn controller_pid(&self) -> u32 {
        self.controller.load(Ordering::Relaxed)
    }

    #[track_caller]
    pub fn inspect(&self) -> Report {
        let arguments = format!("inspect --no-daemon --pid={}", self.controller_pid());
        self.lab.report(self.namespace.monitor(&arguments))
    }

    /// Looks until there is a finding, since the controller takes its time to run into trouble.
    #[track_caller]
    pub fn await_finding(&self) -> Report {
        wait_for("a finding", || {
            let report = self.inspect();
            if report.findings.is_empty() { Err(report.to_string()) } else { Ok(report) }
        })
    }

    /// Returns once a new process has taken over.
    pub fn reconfigure(&self) {
        let before = self.controller_pid();
        self.lab.run(self.command("scontrol reconfigure"));
        wait_for("a new controller", || {
            (self.controller_pid() != before).then_some(()).ok_or_else(|| before.to_string())
        });
    }

    pub fn submit_held_job(&self) {
        self.lab.run(self.command(SUBMIT));
    }

    /// Keeps all three daemons busy until the result is dropped.
    pub fn load(&self) -> Vec<Process> {
        let clients = [SUBMIT, SUBMIT, SUBMIT, "squeue", "squeue", "scontrol show slurmd"];
        let loops = clients.map(|client| self.repeat(client));
        for client in &loops {
            client.wait_for_line("served");
        }
        loops.into()
    }

    /// Submits, lists, runs and cancels jobs, so that their number stays level however long it lasts.
    pub fn steady_load(&self) -> Vec<Process> {
        let cancel = "sleep 1 && scancel --partition=main --state=pending --name=wrap";
        [SUBMIT, SUBMIT, "squeue", "sinfo", "srun true", cancel].map(|it| self.repeat(it)).into()
    }

    /// Starts this many clients that each submit one job after another.
    pub fn submitters(&self, count: usize) -> Vec<Process> {
        (0..count).map(|_| self.repeat(SUBMIT)).collect()
    }

    pub fn repeat(&self, client: &str) -> Process {
        let script = format!("while :; do {client} >/dev/null && echo served; done");
        self.lab.start(self.command("sh -c").arg(script))
    }

    /// Starts a reconfigure that blocks in `open`, as on a dead file server. Returns the file, and
    /// the client that hangs.
    pub fn block_reconfigure(&self) -> (PathBuf, Process) {
        let log = self.lab.path("jobcomp.log");
        self.lab.sh.remove_path(&log).unwrap();
        self.lab.run(cmd!(self.lab.sh, "mkfifo {log}"));
        (log, self.lab.start(self.command("scontrol reconfigure")))
    }

    /// In 22.05 that happens under the write locks, so other requests queue behind it.
    pub fn stall(&self) -> (PathBuf, Vec<Process>) {
        let (log, client) = self.block_reconfigure();
        self.wait_for_threads("wait_for_partner|fifo_open", 1);
        let asleep = self.threads_in("futex");
        let mut clients = vec![client];
        clients.extend((0..5).map(|_| self.lab.start(self.command("squeue"))));
        self.wait_for_threads("futex", asleep + 3);
        (log, clients)
    }

    /// Makes the next save of the jobs block in `open`, and returns the file.
    pub fn block_state_save(&self) -> PathBuf {
        let [saved, file] = ["state/job_state", "state/job_state.new"].map(|it| self.lab.path(it));
        self.submit_held_job();
        wait_for("a first save", || {
            (saved.exists() && !file.exists()).then_some(()).ok_or(String::new())
        });
        self.lab.run(cmd!(self.lab.sh, "mkfifo {file}"));
        self.submit_held_job();
        file
    }

    fn wait_for_threads(&self, channel: &str, at_least: usize) {
        wait_for(&format!("threads in {channel}"), || {
            (self.threads_in(channel) >= at_least)
                .then_some(())
                .ok_or_else(|| self.slurmctld.to_string())
        });
    }

    /// How many of the controller's threads sleep in a kernel function named like `a|b`.
    fn threads_in(&self, channel: &str) -> usize {
        let sh = &self.lab.sh;
        let tasks = sh
            .read_dir(format!("/proc/{}/task", self.namespace.outer_pid(&self.slurmctld)))
            .unwrap();
        let channels = tasks.iter().filter_map(|task| sh.read_file(task.join("wchan")).ok());
        channels.filter(|name| channel.split('|').any(|part| name.contains(part))).count()
    }
}

fn on_node<'lab>(
    lab: &Lab,
    namespace: &Namespace<'lab>,
    node: &str,
    has_local_folder: bool,
    line: &str,
) -> Cmd<'lab> {
    let (mut unshare, mut script) =
        (namespace.command("unshare --uts"), format!("hostname {node}"));
    if has_local_folder {
        lab.create_folder("local");
        lab.create_folder(format!("local.{node}"));
        unshare = unshare.args(["--mount", "--propagation=unchanged"]);
        script += &format!(" && mount --bind local.{node} local");
    }
    unshare.args(["sh", "-c", &format!("{script} && exec {line}")])
}

fn write_config(lab: &Lab, setup: &Setup, nodes: &[&str]) {
    let folder = lab.sh.current_dir();
    let mut config = include_str!("slurm.conf").replace("@LAB@", folder.to_str().unwrap());
    for (node, port) in nodes.iter().zip(6818..) {
        config += &format!("NodeName={node} NodeAddr=127.0.0.1 Port={port} CPUs=2\n");
    }
    config += "PartitionName=main Nodes=ALL Default=YES State=UP\n";
    if setup.two_nodes {
        config += "SchedulerParameters=batch_sched_delay=0,sched_interval=1\nKillWait=1\n";
    }
    if let Some(command) = setup.submit_hook {
        let script = format!(
            "function slurm_job_submit() os.execute('{command}') return slurm.SUCCESS end\n\
             function slurm_job_modify() return slurm.SUCCESS end\n"
        );
        lab.sh.write_file("job_submit.lua", script).unwrap();
        config += "JobSubmitPlugins=lua\n";
    }
    if setup.release != Release::V22_05 {
        lab.sh.write_file("cgroup.conf", "CgroupPlugin=disabled\n").unwrap();
    }
    lab.sh.write_file("slurm.conf", config + setup.config).unwrap();
    lab.sh.set_var("SLURM_CONF", lab.path("slurm.conf"));
    lab.create_folder("state");
}

/// Returns the socket that a daemon notifies, and the latest `MAINPID` that it has sent.
fn stand_in_for_systemd(lab: &Lab, daemon: &str) -> (PathBuf, Arc<AtomicU32>) {
    let (path, main_pid) = (lab.path(format!("{daemon}.notify")), Arc::new(AtomicU32::new(0)));
    let (socket, latest) = (UnixDatagram::bind(&path).unwrap(), main_pid.clone());
    std::thread::spawn(move || {
        let mut message = [0; 256];
        while let Ok(length) = socket.recv(&mut message) {
            let text = String::from_utf8_lossy(&message[..length]);
            if let Some(pid) = text.lines().find_map(|line| line.strip_prefix("MAINPID=")) {
                latest.store(pid.parse().unwrap(), Ordering::Relaxed);
            }
        }
    });
    (path, main_pid)
}

fn start_munged(lab: &Lab, namespace: &Namespace) -> Process {
    let [key, socket, pid, seed] =
        ["key", "socket", "pid", "seed"].map(|file| lab.path(format!("munge.{file}")));
    lab.run(cmd!(lab.sh, "mungekey --create --keyfile={key}"));
    let files =
        [("--key-file", &key), ("--socket", &socket), ("--pid-file", &pid), ("--seed-file", &seed)];
    let options = files.map(|(option, file)| format!("{option}={}", file.display()));
    let munged = lab.start(namespace.command("munged --foreground --force").args(options));
    wait_for("munged", || pid.exists().then_some(()).ok_or_else(|| munged.to_string()));
    munged
}
