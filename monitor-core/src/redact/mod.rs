//! Takes out of the daemon's answer whatever comes from a process that the reader may not see.
//!
//! Every value is rebuilt from a list of its public fields, and every enum from a list of its public
//! variants. Whatever is not listed gets its default, so a new field or variant stays hidden until it
//! is added here.

#![expect(clippy::needless_update, reason = "a field that is added later must get its default")]

mod facts;
mod findings;
mod jobs;
mod resources;

use crate::observation::ids::LockId;
use crate::observation::process::Process;
use crate::report::Report;
use crate::report::answer::Answer;
use crate::report::contention::{LockRow, Ranking, SiteRow};
use crate::report::recent::Queue;
use crate::report::threads::Group;

/// A reader who is not root.
pub struct Reader<'a> {
    /// Whether a process is wholly the reader's own.
    pub may_see: &'a dyn Fn(u32) -> bool,
}

/// Copies the listed fields of `$from`, takes the ones that are given, and defaults the rest.
macro_rules! public {
    ($type:ident from $from:ident: $($field:ident),*; $($given:ident: $value:expr),* $(,)?) => {
        $type { $($given: $value,)* $($field: Clone::clone(&$from.$field),)* ..Default::default() }
    };
}
use public;

impl Reader<'_> {
    pub fn answer(&self, answer: &Answer) -> Answer {
        let queues = answer.queues.iter().filter(|queue| self.sees(queue.pid));
        public!(Answer from answer: undecided;
            report: self.report(&answer.report),
            queues: queues.map(|queue| self.queue(queue)).collect(),
        )
    }

    fn sees(&self, pid: u32) -> bool {
        (self.may_see)(pid)
    }

    /// Notes are left out, since they are about every process that the daemon watches.
    fn report(&self, report: &Report) -> Report {
        let processes = report.processes.iter().filter(|process| self.sees(process.pid));
        let groups = report.threads.iter().filter(|group| self.sees(group.pid));
        public!(Report from report: version, long_hold_seconds, node;
            findings: report.findings.iter().filter_map(|it| self.finding(it)).collect(),
            processes: processes.map(process).collect(),
            threads: groups.map(|group| self.group(group)).collect(),
            contention: report.contention.as_ref().map(|it| self.ranking(it)),
            jobs: report.jobs.iter().filter_map(|job| self.job(job)).collect(),
        )
    }

    fn group(&self, group: &Group) -> Group {
        public!(Group from group: pid, tids, names, idle, stopped, wait, seconds, stack; doing: self.activity(&group.doing),
        awaits: self.resources(&group.awaits),
        outlook: group.outlook.filter(|_| self.sees_all_wakers(&group.awaits)),
                    lock: group.lock.as_ref().map(|(label, access)| (self.label(label), *access)),
                )
    }

    fn queue(&self, queue: &Queue) -> Queue {
        let holds = queue.holds.iter().filter(|(holder, _)| self.sees(holder.pid));
        public!(Queue from queue: pid, waiters, oldest_wait, oldest_hold;
            lock: self.label(&queue.lock),
            holders: queue.holders.iter().copied().filter(|it| self.sees(it.pid)).collect(),
            holds: holds.map(|(holder, hold)| (*holder, self.hold(hold))).collect(),
        )
    }

    fn ranking(&self, ranking: &Ranking) -> Ranking {
        let lock = |row: &LockRow| {
            public!(LockRow from row:
                pid, waits, wait_seconds, housekeeping_share, p50_seconds, p99_seconds, max_seconds,
                max_queue, holds, hold_seconds, hold_p50_seconds, hold_p99_seconds,
                hold_max_seconds, wait_histogram;
                label: self.label(&row.label),
            )
        };
        let site = |row: &SiteRow| {
            public!(SiteRow from row: lock_id, address, seconds, share, events, samples, stack;
                lock: self.lock_name(&row.lock),
                work: facts::work(&row.work),
            )
        };
        // A sample of a shared lock does not say which process its stack is from.
        let is_own =
            |row: &&SiteRow| matches!(row.lock_id, LockId::Private { pid, .. } if self.sees(pid));
        let sites = |rows: &[SiteRow]| rows.iter().filter(is_own).map(site).collect();
        public!(Ranking from ranking: recorded_seconds;
            locks: ranking.locks.iter().filter(|row| self.sees(row.pid)).map(lock).collect(),
            blame: sites(&ranking.blame),
            waiters: sites(&ranking.waiters),
            holds: sites(&ranking.holds),
        )
    }
}

fn process(process: &Process) -> Process {
    public!(Process from process: pid, name, start_ticks, profile, followed, daemon, unreadable, job;)
}
