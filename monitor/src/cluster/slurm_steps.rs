//! Which Slurm step a process is in, by what no user can forge.

use crate::process::{environment, read_text, table};
use anyhow::{Context, Result};

/// Steps that `srun --no-allocate` starts get made-up job IDs from here on.
const FIRST_UNALLOCATED_JOB: u32 = 0xffff_0000;
/// The steps that have a name, with the numbers that `SLURM_STEP_ID` gives for them.
const NAMED_STEPS: [(&str, u32); 3] =
    [(BATCH, 0xffff_fffb), ("extern", 0xffff_fffc), ("interactive", 0xffff_fffa)];
const BATCH: &str = "batch";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub job: u32,
    /// A number, or one of `NAMED_STEPS`.
    pub name: String,
}

impl Step {
    /// `step` is a name, or a number as Slurm puts it in the environment.
    pub fn new(job: u32, step: &str) -> Result<Self> {
        let number = step.parse::<u32>().ok();
        let named = NAMED_STEPS.iter().find(|(name, id)| *name == step || Some(*id) == number);
        let name = named.map(|(name, _)| name.to_string()).or(number.map(|it| it.to_string()));
        let name = name.with_context(|| {
            format!("`{step}` is not a step; give a number, batch, extern or interactive")
        })?;
        Ok(Self { job, name })
    }

    /// From the title of the `slurmstepd` above it.
    pub fn of(pid: u32) -> Option<Self> {
        let title = table::command(environment::ancestors(pid).find(|it| is_step_daemon(*it))?);
        Self::from_title(&title)
    }

    pub fn is_batch(&self) -> bool {
        self.name == BATCH
    }

    /// Its processes on this node, apart from Slurm's own and ours. It reads none of their memory,
    /// which a dying process may have given up.
    pub fn processes(&self) -> Vec<u32> {
        let own = std::process::id();
        let ours = Vec::from_iter(environment::ancestors(own).chain([own]));
        // A process whose parent has died is known only by its cgroup.
        let is_ours = |pid: u32| {
            Self::of(pid).as_ref() == Some(self)
                || read_text(format!("/proc/{pid}/cgroup")).is_ok_and(|it| self.has_cgroup(&it))
        };
        let pids = table::pids().into_iter().filter(|pid| !ours.contains(pid));
        pids.filter(|pid| is_ours(*pid) && !is_step_daemon(*pid)).collect()
    }

    /// "slurmstepd: [4711.0]", where `+1` or ` stepmgr` may follow the step.
    fn from_title(title: &str) -> Option<Self> {
        let (job, rest) = title.split_once('[')?.1.split_once('.')?;
        let job = job.parse().ok().filter(|job| *job < FIRST_UNALLOCATED_JOB)?;
        Self::new(job, rest.split([']', '+', ' ']).next()?).ok()
    }

    /// Users can name cgroups too, but not in the places that Slurm uses.
    fn has_cgroup(&self, cgroups: &str) -> bool {
        let part = format!("/job_{}/step_{}/", self.job, self.name);
        let mut paths = cgroups.lines().filter_map(|line| line.splitn(3, ':').nth(2));
        paths.any(|path| {
            let is_slurms = path.starts_with("/slurm")
                || path.strip_prefix("/system.slice/").is_some_and(|rest| {
                    rest.split('/').next().is_some_and(|unit| unit.ends_with("slurmstepd.scope"))
                });
            is_slurms && format!("{path}/").contains(&part)
        })
    }
}

fn is_step_daemon(pid: u32) -> bool {
    table::user(pid) == Some(0)
        && table::program(pid).is_some_and(|it| it.trim_end_matches("-wlm") == "slurmstepd")
}

#[test]
fn a_step_is_read_from_a_title_a_variable_or_slurms_cgroups() {
    let step = |name| Step::new(7, name).ok();
    assert_eq!(Step::from_title("slurmstepd: [7.batch stepmgr]"), step("4294967291"));
    assert_eq!(Step::from_title("slurmstepd: [7.2+1]"), step("2"));
    assert_eq!(Step::from_title("slurmstepd: [4294901761.2]"), None);
    assert_eq!(step("../0"), None);
    let has = |cgroup| step("0").unwrap().has_cgroup(cgroup);
    assert!(has("0::/system.slice/slurmstepd.scope/job_7/step_0/user/task_1"));
    assert!(has("4:cpu:/\n3:freezer:/slurm/uid_1000/job_7/step_0"));
    assert!(!has("0::/system.slice/slurmstepd.scope/job_7/step_01/user"));
    assert!(!has("0::/user.slice/user-1000.slice/slurmstepd.scope/job_7/step_0/user"));
}
