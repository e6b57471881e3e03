//! What a process was started with, by whom, and under what.

use super::guarded::guarded;
use super::{field, read_text, table};
use monitor_core::mpi::identity;
use monitor_core::mpi::identity::{Clues, Environment};
use monitor_core::observation::ids::ThreadId;
use std::io::Read;

const MAX_BYTES: u64 = 1 << 20;
const MAX_ANCESTORS: usize = 32;
const MAX_DESCENDANTS: usize = 4096;

/// What says which job a process is in, and the pid of its launcher. `tid` is any live thread.
/// Whether it has an MPI library is left to the caller.
pub fn job_clues(pid: u32, tid: u32) -> Option<(Clues, Option<u32>)> {
    let (uid, program, environment) = (table::user(pid)?, table::program(tid)?, variables(tid));
    let launcher =
        identity::claims_a_rank(&environment).then(|| launcher(pid, &environment)).flatten();
    let clues = Clues {
        environment,
        program,
        uid,
        has_mpi: false,
        cgroups: read_text(format!("/proc/{pid}/cgroup")).unwrap_or_default(),
        step_daemon: slurm_step(pid),
        launcher: launcher.map(name_of_launch),
    };
    Some((clues, launcher))
}

/// Empty if it cannot be read. `tid` is any live thread.
pub fn variables(tid: u32) -> Environment {
    let pairs = strings(tid, "environ").into_iter().filter_map(|entry| {
        entry.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()))
    });
    pairs.collect()
}

/// The file names in `LD_PRELOAD`.
pub fn preloaded(environment: &Environment) -> Vec<String> {
    let paths = environment.get("LD_PRELOAD").into_iter().flat_map(|it| it.split([':', ' ']));
    let names = paths.filter_map(|path| path.rsplit('/').next()).filter(|name| !name.is_empty());
    names.map(String::from).collect()
}

/// "JOB.STEP", if the process runs under one of root's `slurmstepd`s.
fn slurm_step(pid: u32) -> Option<String> {
    let stepd = ancestors(pid)
        .find(|pid| table::name(*pid) == "slurmstepd" && table::user(*pid) == Some(0))?;
    Some(table::command(stepd).split_once('[')?.1.split_once(']')?.0.into())
}

/// The nearest ancestor that is not a wrapper of the same rank.
fn launcher(pid: u32, environment: &Environment) -> Option<u32> {
    let own = identity::rank_variables(environment);
    ancestors(pid).find(|ancestor| identity::rank_variables(&variables(*ancestor)) != own)
}

/// Hydra sets no variable for the run, but gives all its proxies one address to report to.
fn name_of_launch(launcher: u32) -> String {
    let arguments = strings(launcher, "cmdline");
    let address = arguments.into_iter().skip_while(|it| it != "--control-port").nth(1);
    address.unwrap_or_else(|| format!("launcher-{launcher}"))
}

/// The living children, if the kernel lists them.
pub fn children(pid: u32) -> Option<Vec<u32>> {
    let list = |tid| read_text(format!("/proc/{pid}/task/{tid}/children")).ok();
    let lists: Vec<String> = table::tids(pid).into_iter().map(list).collect::<Option<_>>()?;
    let pids = lists.iter().flat_map(|it| it.split_whitespace()).filter_map(|it| it.parse().ok());
    let is_alive = |pid: &u32| table::tids(*pid).into_iter().any(table::is_alive);
    (!lists.is_empty()).then(|| pids.filter(is_alive).collect())
}

/// Clock ticks of CPU that a process's descendants have used.
pub fn descendants_work(pid: u32) -> u64 {
    let (mut pending, mut ticks) = (vec![pid], 0);
    for _ in 0..MAX_DESCENDANTS {
        let Some(next) = pending.pop() else { break };
        let stat = procfs::process::Process::new(next as i32).and_then(|it| it.stat());
        ticks += stat.map_or(0, |stat| {
            let own = if next == pid { 0 } else { stat.utime + stat.stime };
            own + (stat.cutime + stat.cstime) as u64
        });
        pending.extend(children(next).unwrap_or_default());
    }
    ticks
}

/// Bytes that it has read and written. The storage counts also move during one long call.
pub fn io_bytes(pid: u32) -> u64 {
    sum_io(pid, format!("/proc/{pid}/io"))
}

pub fn thread_io_bytes(id: ThreadId) -> u64 {
    sum_io(id.pid, format!("/proc/{}/task/{}/io", id.pid, id.tid))
}

fn sum_io(pid: u32, path: String) -> u64 {
    let text = guarded(pid, move || read_text(path).unwrap_or_default());
    let text = text.unwrap_or_default();
    let counts = ["rchar", "wchar", "read_bytes", "write_bytes"].into_iter();
    counts.filter_map(|name| field(&text, name)?.parse::<u64>().ok()).sum()
}

/// As the kernel has it, with no look-up.
pub fn node_name() -> String {
    let name = read_text("/proc/sys/kernel/hostname").unwrap_or_default();
    name.trim().split('.').next().unwrap_or_default().into()
}

pub fn ancestors(pid: u32) -> impl Iterator<Item = u32> {
    let parent = |pid: &u32| table::stat(*pid).map(|stat| stat.ppid as u32).filter(|it| *it > 0);
    std::iter::successors(parent(&pid), parent).take(MAX_ANCESTORS)
}

fn strings(id: u32, file: &'static str) -> Vec<String> {
    let read = move || {
        let mut bytes = Vec::new();
        let file = std::fs::File::open(format!("/proc/{id}/{file}")).ok()?;
        file.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).split('\0').map(String::from).collect())
    };
    guarded(id, read).ok().flatten().unwrap_or_default()
}
