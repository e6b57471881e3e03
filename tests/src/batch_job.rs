//! An MPI job on both nodes of a Slurm cluster.

use crate::{Slurm, as_user, wait_for};

/// Cancelled on drop.
pub struct BatchJob<'a> {
    pub id: String,
    slurm: &'a Slurm<'a>,
}

impl Slurm<'_> {
    /// Runs `line` as three MPI ranks of a user's, and returns once the last has started.
    pub fn submit(&self, (name, uid): (&str, u32), line: &str) -> BatchJob<'_> {
        let output = format!("home/{name}/job-");
        let sbatch = format!("{} sbatch --parsable -N2 -n3 --output={output}%j", as_user(uid));
        let script = format!("--wrap=srun --mpi=pmi2 {line}");
        let id = self.lab.run(self.command(&sbatch).arg(script));
        let job = BatchJob { id: id.trim().into(), slurm: self };
        wait_for("the ranks", || {
            let said = self.lab.sh.read_file(format!("{output}{}", job.id)).unwrap_or_default();
            (said.matches(" pid ").count() == 3).then_some(()).ok_or(said)
        });
        job
    }
}

impl Drop for BatchJob<'_> {
    fn drop(&mut self) {
        let run = |line: &str| self.slurm.lab.finish(self.slurm.command(line)).stdout;
        run(&format!("scancel {}", self.id));
        wait_for("the job's end", || match run("squeue --noheader") {
            queue if queue.is_empty() => Ok(()),
            queue => Err(queue),
        });
    }
}
