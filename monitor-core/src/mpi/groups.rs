//! Ranks that are alike, and those that are not.

use super::standard::is_call;
use crate::form::Form;
use crate::observation::ranks::{Communicator, Transfer};
use crate::report::job::{Job, Rank, RankState, Step};
use itertools::Itertools;
use std::collections::BTreeSet;

/// Ranks with the same state and stacks, in order of their first rank.
pub fn alike<F: Form>(job: &Job<F>) -> Vec<Vec<&Rank<F>>> {
    let groups = job.ranks.iter().into_group_map_by(|rank| {
        // A rank that is on the move is at some other line by now.
        let by_line = !matches!(rank.state, RankState::Computing | RankState::Polling);
        let lines = rank.threads.iter().flat_map(|it| &it.path).filter(|_| by_line);
        let lines = lines.skip_while(|it| !is_call(&it.function)).map(|it| &it.source);
        let state = Some(rank.state).filter(|state| *state != RankState::Progressing);
        (state.unwrap_or(RankState::Waiting), functions(rank), lines.collect::<BTreeSet<_>>())
    });
    groups.into_values().sorted_by_key(|group| group[0].rank).collect()
}

/// Like `alike`, but ranks that wait for different things are apart too, if that makes at most
/// `most` groups. Otherwise only the `named` ranks are set apart.
pub fn by_peers<'a, F: Form>(job: &'a Job<F>, named: &[u32], most: usize) -> Vec<Vec<&'a Rank<F>>> {
    let coarse = alike(job);
    let split = |is_apart: &dyn Fn(&Rank<F>) -> bool| {
        let parts = coarse.iter().flat_map(|group| {
            let is_uniform = group.iter().map(|rank| awaited(rank)).all_equal();
            let key = |rank: &&'a Rank<F>| (!is_uniform && is_apart(rank)).then(|| awaited(rank));
            group.iter().copied().into_group_map_by(key).into_values()
        });
        parts.sorted_by_key(|group| group[0].rank).collect_vec()
    };
    let fine = split(&|_| true);
    if fine.len() <= most { fine } else { split(&|rank| named.contains(&rank.rank)) }
}

fn awaited<F: Form>(rank: &Rank<F>) -> Vec<(&[Transfer], &Option<Communicator>)> {
    rank.threads.iter().map(|thread| (&thread.transfers[..], &thread.communicator)).collect()
}

/// The ranks that hold up the rest from outside MPI, or else those that wait apart from the
/// largest group. Where no group is smaller than another, there is none.
pub fn outliers<F: Form>(job: &Job<F>) -> Vec<u32> {
    let stuck = job.ranks.iter().filter(|rank| rank.state.is_stuck()).map(|rank| rank.rank);
    let stuck = stuck.chain(gone(job)).sorted().collect_vec();
    if !stuck.is_empty() {
        return stuck;
    }
    let groups = job.ranks.iter().into_group_map_by(|rank| functions(rank));
    let largest = groups.values().map(Vec::len).max().unwrap_or(0);
    let smaller = groups.values().filter(|group| group.len() < largest);
    smaller.flatten().map(|rank| rank.rank).sorted().collect()
}

/// Which ranks have exited is known only once all the others have been seen.
pub fn gone<F: Form>(job: &Job<F>) -> Vec<u32> {
    const MAX_COUNT: usize = 1 << 16;
    let seen: BTreeSet<u32> = job.ranks.iter().map(|rank| rank.rank).collect();
    let all = 0..job.size.filter(|_| job.gone > 0 && !job.lacks_ranks()).unwrap_or(0);
    all.filter(|rank| !seen.contains(rank)).take(MAX_COUNT).collect()
}

/// "0-2,5", cut short after `most` ranges. The numbers must be in order.
pub fn ranges(numbers: impl IntoIterator<Item = u32>, most: usize) -> String {
    let runs = numbers.into_iter().map(|number| (number, number)).coalesce(|run, next| {
        if next.0.wrapping_sub(run.1) == 1 { Ok((run.0, next.1)) } else { Err((run, next)) }
    });
    let mut runs = runs.map(|(first, last)| match first == last {
        true => first.to_string(),
        false => format!("{first}-{last}"),
    });
    let shown = runs.by_ref().take(most).join(",");
    if runs.next().is_some() { shown + ",..." } else { shown }
}

/// What stays the same from one sample of a waiting rank to the next.
fn functions<F: Form>(rank: &Rank<F>) -> BTreeSet<Vec<&str>> {
    let is_steady = |step: &&Step| {
        !step.inlined && (rank.state != RankState::Polling || !step.function.starts_with("MPI_"))
    };
    let paths = rank.threads.iter().map(|thread| {
        // Code that a call runs is at another place in each sample.
        let call = thread.path.iter().position(|step| Some(&step.function) == thread.call.as_ref());
        let guest = thread.path[..call.unwrap_or(0)].iter().rfind(is_steady);
        let outer = thread.path[call.unwrap_or(0)..].iter().filter(is_steady);
        guest.into_iter().chain(outer).map(|step| step.function.as_str()).collect()
    });
    paths.collect()
}
