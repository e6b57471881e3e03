//! An MPI run, as far as its ranks are the reader's own.

use super::{Reader, public};
use crate::observation::lock_name::LockName;
use crate::observation::ranks::LibraryLock;
use crate::report::job::{Job, Rank, RankCause, RankThread};

impl Reader<'_> {
    pub(super) fn job(&self, job: &Job) -> Option<Job> {
        let ranks = job.ranks.iter().filter(|rank| self.sees(rank.pid));
        let ranks = Vec::from_iter(ranks.map(|rank| self.rank(rank)));
        // A cause tells what other ranks do.
        let causes = if ranks.len() == job.ranks.len() { job.causes.clone() } else { Vec::new() };
        let job = public!(Job from job: key, size, local_size, gone, stall_seconds;
            ranks: ranks,
            causes: causes,
        );
        (!job.ranks.is_empty()).then(|| Job { partial: job.lacks_ranks(), ..job })
    }

    fn rank(&self, rank: &Rank) -> Rank {
        let thread = |it: &RankThread| {
            public!(RankThread from it: tid, call, path, peer, tag, communicator, transfers;
                doing: it.doing.as_ref().map(|doing| self.activity(doing)),
            )
        };
        let lock = |it: &LibraryLock| public!(LibraryLock from it: tid, call; lock: self.lock_name(&it.lock));
        public!(Rank from rank: rank, node, pid, process, state, quiet_seconds, inferred;
            cause: rank.cause.as_ref().map(|cause| self.rank_cause(cause)),
            threads: rank.threads.iter().map(thread).collect(),
            library_lock: rank.library_lock.as_ref().map(lock),
        )
    }

    fn rank_cause(&self, cause: &RankCause) -> RankCause {
        let names = |locks: &[LockName]| locks.iter().map(|lock| self.lock_name(lock)).collect();
        match cause {
            RankCause::Activity(doing) => RankCause::Activity(self.activity(doing)),
            RankCause::Deadlock(locks) => RankCause::Deadlock(names(locks)),
            RankCause::AbandonedLock(locks) => RankCause::AbandonedLock(names(locks)),
            _ => RankCause::Withheld,
        }
    }
}
