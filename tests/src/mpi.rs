//! MPI jobs under each library, on a private network.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, PidfdFlags, pidfd_open, pidfd_send_signal};
use xshell::Cmd;

use crate::{CAPTURE, Component, Hosts, Lab, Namespace, Process, Program, Report, Signal};

pub const STALL: &str = "--stall=1s";
const LAUNCHER_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mpi {
    Mpich4,
    OpenMpi4,
    Mpich5,
    OpenMpi5,
    Intel,
}

/// Ended with one SIGTERM, since SIGKILL would leave ranks and shared memory behind.
pub struct MpiJob<'lab> {
    pub launcher: Process,
    /// By rank.
    pub pids: Vec<u32>,
    lab: &'lab Lab,
    /// None on [`Hosts`], which end the job along with themselves.
    namespace: Option<Namespace<'lab>>,
}

impl Mpi {
    pub const ALL: [Self; 5] =
        [Self::Mpich4, Self::OpenMpi4, Self::Mpich5, Self::OpenMpi5, Self::Intel];

    /// The one that `MPI` names, or else the two that Debian packages.
    pub fn under_test() -> Vec<Self> {
        let Ok(name) = std::env::var("MPI") else { return vec![Self::Mpich4, Self::OpenMpi4] };
        let known = Self::ALL.into_iter().find(|mpi| format!("{mpi:?}") == name);
        vec![known.unwrap_or_else(|| panic!("MPI={name} is none of {:?}", Self::ALL))]
    }

    pub fn component(self) -> Option<Component> {
        match self {
            Self::Mpich4 | Self::OpenMpi4 => None,
            Self::Mpich5 => Some(Component::Mpich5),
            Self::OpenMpi5 => Some(Component::OpenMpi5),
            Self::Intel => Some(Component::IntelMpi),
        }
    }

    pub fn is_open_mpi(self) -> bool {
        matches!(self, Self::OpenMpi4 | Self::OpenMpi5)
    }

    pub fn build(self, lab: &Lab, file: &str, flags: &str) -> PathBuf {
        let suffix: String = flags.matches(char::is_alphanumeric).collect();
        let (source, binary) =
            (Program::source(file), lab.path(format!("{file}-{self:?}{suffix}")));
        if !binary.exists() {
            let compiler = self.compiler(lab, file.ends_with(".F90"));
            let compiler = compiler.args(["-O2", "-g", "-pthread"]).args(flags.split_whitespace());
            lab.run(compiler.arg(source).arg("-o").arg(&binary));
        }
        binary
    }

    fn compiler(self, lab: &Lab, fortran: bool) -> Cmd<'_> {
        let wrapper = if fortran { "mpif90" } else { "mpicc" };
        let Some(prefix) = self.component().map(Component::require) else {
            let library = if self.is_open_mpi() { "openmpi" } else { "mpich" };
            return lab.sh.cmd(format!("{wrapper}.{library}"));
        };
        let wrapper = lab.sh.cmd(prefix.join("bin").join(wrapper));
        let wrapper = wrapper.arg(format!("-Wl,-rpath={}/lib", prefix.display()));
        match self {
            Self::Mpich5 => wrapper
                .env("MPICH_CC", "gcc")
                .env("MPICH_FC", prefix.join("bin/x86_64-conda-linux-gnu-gfortran")),
            Self::OpenMpi5 => wrapper.env("OMPI_CC", "gcc").env("OMPI_FC", "gfortran"),
            _ => wrapper
                .arg(format!("-I{}/include/mpi/gfortran/12.4.0", prefix.display()))
                .arg("-DINTEL_MPI")
                .env("I_MPI_ROOT", prefix),
        }
    }

    /// The launcher, up to the number of ranks.
    fn launcher(self, two_nodes: bool) -> String {
        let prefix = self.component().map(Component::require).unwrap_or_default();
        let prefix = prefix.display();
        let open_mpi = "--allow-run-as-root --oversubscribe --mca btl self,vader,tcp --mca pml ob1";
        let launcher = match self {
            Self::Mpich4 => "env UCX_TLS=self,sm,tcp mpiexec.mpich".into(),
            Self::Mpich5 => format!("env UCX_TLS=self,sm,tcp {prefix}/bin/mpiexec"),
            Self::OpenMpi4 => {
                format!("mpirun.openmpi {open_mpi} --mca orte_allowed_exit_without_sync 1")
            }
            Self::OpenMpi5 => format!("{prefix}/bin/mpirun {open_mpi}"),
            Self::Intel => format!(
                "env I_MPI_ROOT={prefix} FI_PROVIDER_PATH={prefix}/lib FI_PROVIDER=tcp \
                 LD_LIBRARY_PATH={prefix}/lib I_MPI_PIN=off {prefix}/bin/mpiexec"
            ),
        };
        let hosts = match (two_nodes, self.is_open_mpi()) {
            (false, true) => "--mca oob_tcp_if_include lo",
            (false, false) => "",
            (true, true) => "--bind-to none --host n1:2,n2:1",
            (true, false) => "-launcher ssh -hosts n1,n2 -ppn 2",
        };
        format!("{launcher} {hosts}")
    }

    /// Runs `programs/mpi_job.c` with these arguments.
    pub fn start<'lab>(self, lab: &'lab Lab, ranks: usize, arguments: &str) -> MpiJob<'lab> {
        let binary = self.build(lab, "mpi_job.c", "");
        self.launch(lab, ranks, &format!("{} {arguments}", binary.display()))
    }

    /// Returns once every rank has said its pid.
    pub fn launch<'lab>(self, lab: &'lab Lab, ranks: usize, line: &str) -> MpiJob<'lab> {
        let namespace = Namespace::new(lab);
        let launcher = namespace.command(&format!("{} -n {ranks} {line}", self.launcher(false)));
        MpiJob::await_ranks(lab, lab.start(launcher), Some(namespace), ranks)
    }

    /// Runs ranks 0 and 1 on `n1` and rank 2 on `n2`. `wrapper` comes before the launcher.
    pub fn launch_on<'lab>(
        self,
        lab: &'lab Lab,
        hosts: &Hosts,
        wrapper: &str,
        line: &str,
    ) -> MpiJob<'lab> {
        let launcher =
            hosts.nodes[0].command(&format!("{wrapper} {} -n 3 {line}", self.launcher(true)));
        MpiJob::await_ranks(lab, lab.start(launcher), None, 3)
    }
}

impl<'lab> MpiJob<'lab> {
    fn await_ranks(
        lab: &'lab Lab,
        launcher: Process,
        namespace: Option<Namespace<'lab>>,
        ranks: usize,
    ) -> Self {
        let mut job = Self { launcher, pids: Vec::new(), lab, namespace };
        for rank in 0..ranks {
            let line = job.launcher.wait_for_line(&format!("rank {rank} pid "));
            job.pids.push(line.rsplit(' ').next().unwrap().parse().unwrap());
        }
        job
    }

    #[track_caller]
    pub fn inspect(&self) -> Report {
        let report = self.lab.inspect(self.launcher.pid(), &format!("--tree {STALL} {CAPTURE}"));
        self.lab.assert_replays(&report);
        assert!(self.launcher.is_running(), "the job died: {}", self.launcher);
        report
    }

    pub fn signal_ranks(&self, signal: Signal) {
        for pid in &self.pids {
            let pid = Pid::from_raw(*pid as i32).unwrap();
            rustix::process::kill_process(pid, signal).unwrap();
        }
    }
}

impl Drop for MpiJob<'_> {
    /// SIGTERM lets the launcher remove its files. Open MPI 4's sometimes hangs on it while ranks
    /// are in `MPI_Finalize`, so what is left after a few seconds is killed.
    fn drop(&mut self) {
        if self.namespace.is_none() || !self.launcher.is_running() {
            return;
        }
        let open = |pid: &u32| pidfd_open(Pid::from_raw(*pid as i32)?, PidfdFlags::empty()).ok();
        let ranks = Vec::from_iter(self.pids.iter().filter_map(open));
        self.launcher.signal(Signal::TERM);
        let deadline = Instant::now() + LAUNCHER_GRACE;
        while self.launcher.is_running() && Instant::now() < deadline {
            sleep(Duration::from_millis(10));
        }
        for rank in ranks {
            // It fails only for a rank that has already exited.
            let _ = pidfd_send_signal(rank, Signal::KILL);
        }
    }
}

impl Lab {
    /// A report in the words that `monitor show` has for it.
    pub fn text_of(&self, report: &Report) -> String {
        self.sh.write_file("shown.json", report.to_string()).unwrap();
        let text = self.finish(self.monitor("show shown.json")).stdout;
        println!("{text}");
        text
    }
}
