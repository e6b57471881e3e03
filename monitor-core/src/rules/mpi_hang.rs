//! No rank of an MPI run gets anywhere.

use crate::form::Form;
use crate::mpi::{causes, groups, standard};
use crate::observation::job::JobKey;
use crate::observation::process::Process;
use crate::report::batch_facts::BatchFacts;
use crate::report::finding::{Finding, Kind};
use crate::report::job::Job;
use crate::report::verdict::{RankDifference, Verdict};
use itertools::Itertools;

/// The same in every build, so that nodes agree on it.
fn id(JobKey { id, run, uid }: &JobKey) -> String {
    let digest = |text: &Option<String>| crc32fast::hash(text.as_deref().unwrap_or("").as_bytes());
    format!("mpi-{uid:x}-{:08x}{:08x}", digest(id), digest(run))
}

/// Needs evidence from every rank. The verdict is returned apart, since a job that was merged
/// from saved reports is in the `Text` form.
pub fn evaluate<F: Form>(job: &Job<F>) -> Option<(Finding<F>, Verdict)> {
    let first = job.ranks.iter().find(|rank| rank.state.waits_in_mpi())?;
    if job.lacks_ranks() || !job.have_all_stalled() {
        return None;
    }
    let outliers = groups::outliers(job);
    let is_explained = job.gone > 0 || job.ranks.iter().any(|rank| rank.state.is_stuck());
    let difference = (!is_explained).then(|| difference(job, &outliers));
    let process = Process { pid: first.pid, name: first.process.clone(), ..Process::default() };
    let finding = Finding {
        id: id(&job.key),
        inferred: job.ranks.iter().any(|rank| rank.inferred),
        blocked_seconds: job.ranks.iter().map(|rank| rank.quiet_seconds).reduce(f64::min)?,
        batch: BatchFacts {
            outliers: Some(outliers),
            mpi: Some(Job { causes: causes::find(job), ..job.clone() }),
            ..BatchFacts::default()
        },
        ..Finding::new(Kind::MpiHang, &process)
    };
    Some((finding, Verdict::MpiHang { difference, preloaded: preloaded(job) }))
}

/// The preloaded libraries that do more in a stack than wrap an MPI call.
fn preloaded<F: Form>(job: &Job<F>) -> Vec<String> {
    let steps = job.ranks.iter().flat_map(|rank| &rank.threads).flat_map(|thread| &thread.path);
    let own = steps.filter(|step| !step.function.starts_with("MPI_"));
    own.filter_map(|step| step.preloaded.clone()).unique().collect()
}

fn difference<F: Form>(job: &Job<F>, outliers: &[u32]) -> RankDifference {
    let calls_of = |is_outlier: bool| {
        let ranks =
            job.ranks.iter().filter(|it| outliers.binary_search(&it.rank).is_ok() == is_outlier);
        let threads = ranks.flat_map(|rank| &rank.threads);
        threads.filter_map(|thread| thread.call.clone()).unique().collect_vec()
    };
    let (odd, calls) = (calls_of(true), calls_of(false));
    if outliers.is_empty() && groups::alike(job).len() == 1 {
        RankDifference::AllAlike { calls }
    } else if outliers.is_empty() {
        RankDifference::NoOutlier { calls }
    } else if odd.iter().all(|call| standard::is_collective(call) && !calls.contains(call)) {
        RankDifference::LoneCollective
    } else if odd == calls {
        RankDifference::OtherCaller { calls }
    } else {
        RankDifference::OtherCalls { outliers: odd, rest: calls }
    }
}

#[test]
fn an_id_is_fixed_by_the_job_alone() {
    // The check value of CRC-32.
    let key = JobKey { id: Some("123456789".into()), run: None, uid: 1000 };
    assert_eq!(id(&key), "mpi-3e8-cbf4392600000000");
}
