//! A job's identity, from a process's environment.

use monitor_core::mpi::identity::{Clues, MAX_NAME_LENGTH, identify};

#[test]
fn fuzz_job_identity() {
    let seeds = [
        "SLURM_JOB_ID=9 SLURM_PROCID=0 SLURM_STEP_ID=2 SLURM_NTASKS=2 SLURM_GTIDS=0,1 SLURM_CPUS_PER_TASK=4",
        "PBS_JOBID=7.head PBS_NP=8 OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 PMIX_NAMESPACE=n@1",
        "0::/system.slice/slurmstepd.scope/job_12/step_0\n3:cpuset:/torque/12",
    ];
    super::text(2000, &seeds, |text| {
        let pairs = text.split_whitespace().filter_map(|pair| pair.split_once('='));
        let environment = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        let clues = Clues {
            cgroups: text.into(),
            launcher: Some(text.into()),
            environment,
            has_mpi: true,
            ..Clues::default()
        };
        let Some(member) = identify(&clues) else { return false };
        for name in [&member.id, &member.run].into_iter().flatten() {
            let is_plain = |it: char| it.is_ascii_alphanumeric() || " ._-:@[]".contains(it);
            assert!(
                !name.is_empty() && name.len() < 2 * MAX_NAME_LENGTH && name.chars().all(is_plain)
            );
        }
        true
    });
}
