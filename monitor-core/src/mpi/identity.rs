//! A process's job, rank and CPU grant, from what schedulers and launchers leave in it.

use crate::observation::job::{Grant, Granted, Membership};
use std::collections::HashMap;

/// Each launcher's variables: the rank, the size of the run, and the ranks on this node.
/// A launcher inside another inherits the outer one's, so the innermost kinds come first.
const LAUNCHERS: [(&str, &str, &str); 6] = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE"),
    // PALS may set PMI_RANK too, but has its own count of local ranks.
    ("PALS_RANKID", "PMI_SIZE", "PALS_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
    ("PMI_ID", "PMI_SIZE", "MPI_LOCALNRANKS"),
    ("PMIX_RANK", "PMIX_SIZE", "PMIX_LOCAL_SIZE"),
];
/// Other programs use such names too, so they count only beside `TORCH_RUN`.
const TORCHRUN: (&str, &str, &str) = ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE");
const TORCH_RUN: &str = "TORCHELASTIC_RUN_ID";
const RUN_VARIABLES: [&str; 5] =
    ["PALS_APID", "PMIX_NAMESPACE", "I_MPI_HYDRA_UUID", "MPIRUN_ID", "PMI_KVSNAME"];
/// Programs that carry a rank's variables without being one. A suffix after a dot is ignored.
const NOT_RANKS: &str = "mpirun mpiexec mpirun_rsh mpispawn orterun orted prte prted prterun \
    hydra_pmi_proxy pmi_proxy hydra_bstrap_proxy palsd aprun srun slurmstepd pbs_mom pbsdsh \
    sh bash dash zsh ksh csh tcsh time timeout";
pub const MAX_NAME_LENGTH: usize = 64;

pub type Environment = HashMap<String, String>;

#[derive(Default)]
pub struct Clues {
    pub environment: Environment,
    /// The executable's file name.
    pub program: String,
    pub uid: u32,
    pub has_mpi: bool,
    /// The text of `/proc/PID/cgroup`.
    pub cgroups: String,
    /// "JOB.STEP", from the title of a `slurmstepd` above it.
    pub step_daemon: Option<String>,
    /// What its launcher's proxies have in common, or else what identifies its launcher.
    pub launcher: Option<String>,
}

/// None for a process that shows no sign of a job.
pub fn identify(clues: &Clues) -> Option<Membership> {
    let environment = &clues.environment;
    let text = |name: &str| environment.get(name).filter(|it| !it.is_empty()).map(|it| tidy(it));
    let number = |name: &str| environment.get(name).and_then(|it| it.parse::<u32>().ok());
    let stepd_job = clues.step_daemon.as_deref().and_then(|it| it.split('.').next()).map(tidy);
    let slurm = text("SLURM_JOB_ID").or_else(|| text("SLURM_JOBID")).or(stepd_job);
    let (scheduler, id) = (slurm.map(|id| ("slurm", id)))
        .or_else(|| Some(("pbs", text("PBS_JOBID")?)))
        .or_else(|| job_in_cgroups(&clues.cgroups))
        .unzip();

    let is_launcher = is_launcher(&clues.program);
    let torchrun = is_under_torchrun(environment).then_some(&TORCHRUN);
    let launched = torchrun.into_iter().chain(&LAUNCHERS).find(|(rank, ..)| number(rank).is_some());
    let in_step = number("SLURM_STEP_ID").is_some();
    let rank = match launched {
        Some((rank, ..)) => number(rank),
        // A batch script and all its children have a SLURM_PROCID of 0.
        None => number("SLURM_PROCID").filter(|_| in_step || clues.has_mpi),
    }
    .filter(|_| !is_launcher);
    // Under mpirun, Slurm's counts are of the proxies.
    let by_srun = rank.is_some()
        && rank == number("SLURM_PROCID")
        && launched.is_none_or(|(.., local)| number(local).is_none());
    let tasks = number("SLURM_STEP_NUM_TASKS").or(number("SLURM_NTASKS")).filter(|_| by_srun);
    let local_tasks = environment.get("SLURM_GTIDS").filter(|_| by_srun);
    let step = text("SLURM_STEP_ID").filter(|_| by_srun).map(|step| format!("step {step}"));
    // The ID is "none" unless the user gives one.
    let torch_run =
        text(TORCH_RUN).zip(text("MASTER_PORT")).map(|(id, port)| format!("{port}-{id}"));
    let run = torch_run.or(step).or_else(|| RUN_VARIABLES.into_iter().find_map(text));

    let member = Membership {
        scheduler: scheduler.map(String::from),
        id,
        run: run.or_else(|| clues.launcher.as_deref().map(tidy)).filter(|_| rank.is_some()),
        uid: clues.uid,
        rank,
        size: launched.and_then(|(_, size, _)| number(size)).or(tasks).filter(|_| rank.is_some()),
        local_size: (launched.and_then(|(.., local)| number(local)))
            .or(local_tasks.map(|list| list.split(',').count() as u32))
            .filter(|_| rank.is_some()),
        mpi: clues.has_mpi && rank.is_some(),
        grant: grant(environment),
    };
    (member.id.is_some() || rank.is_some() || member.grant != Grant::default()).then_some(member)
}

/// Whether it is worth looking for an MPI library and a launcher.
pub fn claims_a_rank(environment: &Environment) -> bool {
    let names = LAUNCHERS.iter().map(|(rank, ..)| *rank).chain(["SLURM_PROCID"]);
    names.chain([TORCH_RUN]).any(|name| environment.contains_key(name))
}

pub fn is_under_torchrun(environment: &Environment) -> bool {
    environment.contains_key(TORCH_RUN)
}

/// What a rank shares with its wrappers and its children, and not with its launcher.
pub fn rank_variables(environment: &Environment) -> Vec<Option<&String>> {
    let names = LAUNCHERS.iter().flat_map(|(rank, _, local)| [*rank, *local]);
    names
        .chain(["SLURM_PROCID", "SLURM_STEP_ID", TORCH_RUN])
        .map(|name| environment.get(name))
        .collect()
}

fn is_launcher(program: &str) -> bool {
    let stem = program.split('.').next().unwrap_or_default();
    NOT_RANKS.split_whitespace().any(|name| name == stem)
}

fn grant(environment: &Environment) -> Grant {
    let granted = |variable: &str| {
        let cpus = environment.get(variable)?.parse().ok().filter(|cpus| *cpus > 0)?;
        Some(Granted { cpus, variable: variable.into() })
    };
    let on_one_node = |count: &str| environment.get(count).is_none_or(|nodes| nodes == "1");
    // OpenPBS gives the threads of one rank, and no figure for the node.
    let per_task = granted("SLURM_CPUS_PER_TASK").or_else(|| granted("NCPUS"));
    // Torque's two counts describe the first part of `-l nodes`, and are 1 without one, as with
    // `-l procs=32`. They are the whole request only if they multiply to its total.
    let torque = || {
        let (per_node, nodes) = (granted("PBS_NUM_PPN")?, granted("PBS_NUM_NODES")?);
        (per_node.cpus.checked_mul(nodes.cpus)? == granted("PBS_NP")?.cpus).then_some(per_node)
    };
    let all_tasks = || {
        let tasks = granted("SLURM_NTASKS").filter(|_| on_one_node("SLURM_JOB_NUM_NODES"))?;
        let cpus = tasks.cpus.checked_mul(per_task.as_ref().map_or(1, |it| it.cpus))?;
        Some(Granted { cpus, ..tasks })
    };
    let on_node = ["SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE"]
        .into_iter()
        .find_map(granted)
        .or_else(torque)
        .or_else(all_tasks);
    Grant { per_task, on_node }
}

fn job_in_cgroups(cgroups: &str) -> Option<(&'static str, String)> {
    cgroups.lines().find_map(|line| {
        let after = |marker| {
            line.split_once(marker)?.1.split('/').next().filter(|id| !id.is_empty()).map(tidy)
        };
        let slurm = after("/job_").filter(|_| line.contains("slurm")).map(|id| ("slurm", id));
        slurm.or_else(|| Some(("pbs", after("/torque/").or_else(|| after("/jobid/"))?)))
    })
}

/// These names end up in labels and logs. Brackets mark an element of a PBS array.
fn tidy(name: &str) -> String {
    let safe =
        |it: char| if it.is_ascii_alphanumeric() || "._-:@[]".contains(it) { it } else { '_' };
    name.chars().take(MAX_NAME_LENGTH).map(safe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clues(program: &str, variables: &str) -> Clues {
        let pairs = variables.split_whitespace().filter_map(|pair| pair.split_once('='));
        let environment = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        Clues { environment, program: program.into(), has_mpi: true, ..Clues::default() }
    }

    fn words(program: &str, variables: &str) -> String {
        let member = identify(&clues(program, variables)).unwrap_or_default();
        let rank = member.rank.map(|rank| format!(", rank {rank}"));
        member.id.map(|id| format!("job {id}")).into_iter().chain(rank).collect()
    }

    #[test]
    fn every_launcher_gives_a_rank() {
        for (variable, ..) in LAUNCHERS {
            let variables = format!("PBS_JOBID=7.head {variable}=3 SLURM_PROCID=1");
            assert_eq!(words("solver", &variables), "job 7.head, rank 3");
        }
        assert_eq!(words("solver", "SLURM_JOB_ID=9 SLURM_PROCID=2"), "job 9, rank 2");
        assert_eq!(words("solver", "HOME=/"), "");
    }

    #[test]
    fn launchers_and_proxies_are_not_ranks() {
        for program in ["hydra_pmi_proxy", "mpiexec.hydra", "orted", "bash"] {
            assert_eq!(words(program, "SLURM_JOB_ID=9 PMI_RANK=1 SLURM_PROCID=1"), "job 9");
        }
    }

    #[test]
    fn slurms_counts_apply_only_under_srun() {
        let slurm = "SLURM_PROCID=0 SLURM_STEP_ID=2 SLURM_NTASKS=2 SLURM_GTIDS=0";
        let counts = |more: &str| {
            let member = identify(&clues("solver", &format!("{slurm} {more}"))).unwrap();
            (member.size, member.local_size, member.run)
        };
        assert_eq!(counts("PMIX_RANK=0"), (Some(2), Some(1), Some("step 2".into())));
        assert_eq!(counts("PMI_RANK=0 PMI_SIZE=8 MPI_LOCALNRANKS=4"), (Some(8), Some(4), None));
    }

    #[test]
    fn pbs_grants_are_read_as_each_dialect_means_them() {
        let cpus = |variables: &str| {
            let Grant { per_task, on_node } = grant(&clues("solver", variables).environment);
            [per_task, on_node].map(|granted| granted.map(|it| it.cpus))
        };
        assert_eq!(cpus("NCPUS=4"), [Some(4), None]);
        assert_eq!(cpus("PBS_NUM_NODES=2 PBS_NUM_PPN=8 PBS_NP=16"), [None, Some(8)]);
        for spread_unevenly in ["PBS_NUM_NODES=1 PBS_NUM_PPN=1", "PBS_NUM_NODES=2 PBS_NUM_PPN=4"] {
            assert_eq!(cpus(&format!("{spread_unevenly} PBS_NP=32")), [None, None]);
        }
    }

    #[test]
    fn an_array_element_keeps_its_brackets() {
        assert_eq!(words("solver", "PBS_JOBID=12[3].head"), "job 12[3].head");
        let cgroup = "3:cpuset:/pbs_jobs.service/jobid/12[3].head";
        assert_eq!(job_in_cgroups(cgroup), Some(("pbs", "12[3].head".into())));
    }

    #[test]
    fn pals_gives_the_run_and_the_local_size() {
        let variables = "PALS_RANKID=5 PMI_RANK=5 PALS_LOCAL_SIZE=4 PALS_APID=a-1";
        let member = identify(&clues("solver", variables)).unwrap();
        assert_eq!((member.size, member.local_size), (None, Some(4)));
        assert_eq!(member.run.unwrap(), "a-1");
    }

    #[test]
    fn an_empty_environment_does_not_hide_the_job() {
        for cgroups in [
            "3:cpuset:/slurm/uid_5/job_12/step_0",
            "0::/system.slice/slurmstepd.scope/job_12/step_0/user/task_0",
            "3:cpuset:/torque/12",
            "3:cpuset:/pbs_jobs.service/jobid/12",
        ] {
            let clues = Clues { cgroups: cgroups.into(), ..Clues::default() };
            assert_eq!(identify(&clues).unwrap().id.unwrap(), "12");
        }
    }

    #[test]
    fn a_cgroup_with_no_job_id_is_no_job() {
        assert_eq!(job_in_cgroups("0::/system.slice/slurmstepd.scope/job_"), None);
    }

    #[test]
    fn a_job_name_stays_text() {
        assert_eq!(words("solver", "PBS_JOBID=\x1b[2J$(id)\""), "job _[2J__id__");
    }
}
