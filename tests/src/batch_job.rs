//! A user's job in a Slurm cluster.

use crate::{Slurm, as_user, wait_for};

/// Cancelled on drop.
pub struct BatchJob<'a> {
    pub id: String,
    output: String,
    slurm: &'a Slurm<'a>,
}

impl Slurm<'_> {
    /// Runs `line` as three MPI ranks of a user's, and returns once the last has started.
    pub fn submit(&self, user: (&str, u32), line: &str) -> BatchJob<'_> {
        let job = self.sbatch(user, "-N2 -n3", &format!("srun --mpi=pmi2 {line}"));
        job.wait_for_output(" pid ", 3);
        job
    }

    pub fn sbatch(&self, (name, uid): (&str, u32), options: &str, script: &str) -> BatchJob<'_> {
        let output = format!("home/{name}/job-");
        let sbatch = format!("{} sbatch --parsable {options} --output={output}%j", as_user(uid));
        let id = self.lab.run(self.command(&sbatch).arg(format!("--wrap={script}")));
        BatchJob { id: id.trim().into(), output: output + id.trim(), slurm: self }
    }
}

impl BatchJob<'_> {
    /// Its stdout and stderr so far.
    pub fn output(&self) -> String {
        self.slurm.lab.sh.read_file(&self.output).unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for_output(&self, text: &str, times: usize) -> String {
        wait_for(text, || match self.output() {
            said if said.matches(text).count() >= times => Ok(said),
            said => Err(said),
        })
    }
}

impl Drop for BatchJob<'_> {
    fn drop(&mut self) {
        let run = |line: &str| self.slurm.lab.finish(self.slurm.command(line)).stdout;
        run(&format!("scancel {}", self.id));
        wait_for("the job's end", || match run(&format!("squeue --noheader --jobs={}", self.id)) {
            queue if queue.is_empty() => Ok(()),
            queue => Err(queue),
        });
    }
}
