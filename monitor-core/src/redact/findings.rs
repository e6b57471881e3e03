//! A finding, as far as it is about the reader's own processes.

use super::{Reader, facts, public};
use crate::observation::ids::{LockId, ThreadId};
use crate::observation::lock::{Presence, WhyUnknown};
use crate::observation::process::Process;
use crate::observation::resource::Object;
use crate::report::batch_facts::BatchFacts;
use crate::report::finding::{
    Candidate, Finding, HoldFacts, LockFacts, Needs, OrderFacts, SlowSection, ThreadFacts,
    WantFacts,
};
use crate::report::scope;
use crate::report::verdict::{StallCause, StarvedHolder, Verdict};
use itertools::Itertools;
use std::collections::HashSet;

impl Reader<'_> {
    /// A finding that reaches into another user's process keeps its kind and the reader's own
    /// threads, since leaving it out would say that all is well.
    pub(super) fn finding(&self, finding: &Finding) -> Option<Finding> {
        let threads = |all: &[ThreadFacts]| {
            all.iter().filter(|it| self.sees(it.id.pid)).map(|it| self.thread(it)).collect_vec()
        };
        let (mut culprits, victims) = (threads(&finding.culprits), threads(&finding.victims));
        let mpi = finding.batch.mpi.as_ref().and_then(|job| self.job(job));
        let ranks = mpi.iter().flat_map(|job| &job.ranks).map(|rank| (rank.pid, &rank.process));
        let own = culprits.iter().chain(&victims).map(|it| (it.id.pid, &it.process)).chain(ranks);
        let (pid, name) = [(finding.pid, &finding.process)]
            .into_iter()
            .chain(own)
            .find(|(pid, _)| self.sees(*pid))?;
        let process = Process { pid, name: name.clone(), ..Process::default() };

        // Of an owner that is gone, the reader gets only what the lock's own memory records.
        let is_gone = |it: &&ThreadFacts| {
            let is_gone = |hold: &HoldFacts| {
                matches!(hold.presence, Presence::Exited | Presence::InForkParent)
            };
            !self.sees(it.id.pid) && it.holds.iter().any(is_gone)
        };
        let gone = finding.culprits.iter().filter(is_gone).map(|it| it.id).collect_vec();
        let is_shown = |id: &ThreadId| self.sees(id.pid) || gone.contains(id);
        let is_whole = scope::pids(finding)
            .into_iter()
            .all(|pid| self.sees(pid) || gone.iter().any(|it| it.pid == pid));

        let all = || culprits.iter().chain(&victims);
        let holds = all().flat_map(|it| &it.holds).map(|hold| hold.lock.id);
        let used: HashSet<LockId> =
            holds.chain(all().filter_map(|it| Some(it.wants.as_ref()?.lock.id))).collect();
        let is_own = |id: LockId| {
            used.contains(&id) || matches!(id, LockId::Private { pid, .. } if self.sees(pid))
        };
        let locks = finding.locks.iter().filter(|lock| is_own(lock.label.id)).map(|lock| {
            let holders = lock.holders.iter().copied().filter(is_shown).collect_vec();
            let hidden = (lock.holders.len() - holders.len()) as u32;
            public!(LockFacts from lock: waiters;
                label: self.label(&lock.label),
                holders: holders,
                unknown_holders: lock.unknown_holders.saturating_add(hidden),
                why_unknown: if hidden > 0 { Some(WhyUnknown::Withheld) } else { lock.why_unknown.clone() },
            )
        });
        let locks = locks.collect_vec();
        for owner in finding.culprits.iter().filter(is_gone) {
            let holds = owner.holds.iter().filter(|hold| is_own(hold.lock.id));
            let holds = holds.map(|hold| HoldFacts { taken_at: None, ..self.hold(hold) });
            culprits.push(public!(ThreadFacts from owner: id; holds: holds.collect()));
        }

        let partial = Finding {
            // The real ID may hold the start time of another user's process, and an address in it.
            id: match locks.first() {
                Some(lock) => format!("{pid}-{}", lock.label.id.key()),
                None => format!("{pid}-{}", finding.kind.word()),
            },
            inferred: finding.inferred,
            blocked_seconds: finding.blocked_seconds,
            culprits,
            victims,
            batch: BatchFacts { mpi, ..BatchFacts::default() },
            ..Finding::new(finding.kind, &process)
        };
        match is_whole && locks.len() == finding.locks.len() {
            true => Some(self.whole(finding, Finding { locks, ..partial })),
            false => Some(Finding { locks, ..partial }),
        }
    }

    /// Adds the rest of a finding that involves only the reader's processes.
    fn whole(&self, finding: &Finding, partial: Finding) -> Finding {
        let candidates = finding.candidates.iter().filter(|it| self.sees(it.thread.id.pid));
        let orders = finding.orders.iter().filter(|it| self.sees(it.thread.pid));
        let others = finding.other_threads.iter().filter(|it| self.sees(it.id.pid));
        let batch = &finding.batch;
        // Every holder of a shared lock is sampled for the slow section, whoever owns it.
        let is_private = finding.lock_ids.iter().all(|id| matches!(id, LockId::Private { .. }));
        Finding {
            id: finding.id.clone(),
            verdict: self.verdict(&finding.verdict),
            signal: finding.signal.clone(),
            other_threads: others.map(|it| self.thread(it)).collect(),
            candidates: candidates
                .map(
                    |it| public!(Candidate from it: known, reason; thread: self.thread(&it.thread)),
                )
                .collect(),
            slow_section: finding.slow_section.as_ref().filter(|_| is_private).map(|it| {
                public!(SlowSection from it: stack, seen, looks;
                    doing: it.doing.as_ref().map(|doing| self.activity(doing)),
                    work: facts::work(&it.work),
                )
            }),
            orders: orders
                .map(|it| {
                    public!(OrderFacts from it: thread, first_taken_at, second_taken_at;
                        first: self.lock_name(&it.first),
                        second: self.lock_name(&it.second),
                    )
                })
                .collect(),
            batch: public!(BatchFacts from batch: job, node, outliers, confinement; mpi: partial.batch.mpi),
            ..partial
        }
    }

    fn thread(&self, thread: &ThreadFacts) -> ThreadFacts {
        let want = |it: &WantFacts| public!(WantFacts from it: access, seconds, timed, polled; lock: self.lock_ref(&it.lock));
        let awaits = self.resources(&thread.awaits);
        public!(ThreadFacts from thread: id, name, process, stack;
            doing: thread.doing.as_ref().map(|doing| self.activity(doing)),
            needs: Needs::of(&awaits), awaits: awaits, work: facts::work(&thread.work),
            holds: thread.holds.iter().map(|hold| self.hold(hold)).collect(),
            wants: thread.wants.as_ref().map(want),
        )
    }

    fn verdict(&self, verdict: &Verdict) -> Verdict {
        use Verdict::*;
        let objects = |all: &[Object]| all.iter().map(|it| self.object(it)).collect();
        match verdict {
            Crash { .. }
            | Deadlock { .. }
            | AbandonedLock { .. }
            | LongHold { .. }
            | Starvation { .. }
            | Convoy { .. }
            | StuckWait
            | CopiedByFork
            | HolderProcessGone
            | CannotEnd
            | PoolExhausted { .. }
            | Overload { .. }
            | LockOrder { .. }
            | MpiHang { .. } => verdict.clone(),
            WaitCycle { roots, objects: all } => WaitCycle { roots: *roots, objects: objects(all) },
            NoWaker { roots, objects: all, in_fork } => {
                NoWaker { roots: *roots, objects: objects(all), in_fork: *in_fork }
            }
            PeerStopped { object } => PeerStopped { object: self.object(object) },
            MountStalled { mount, server, is_stopped } => MountStalled {
                mount: mount.clone(),
                server: server.as_ref().map(|it| self.other_process(it)),
                is_stopped: *is_stopped,
            },
            Stalled { cause, predecessor } => Stalled {
                cause: self.stall_cause(cause),
                predecessor: predecessor.filter(|pid| self.sees(*pid)),
            },
            CpuConfinement { ranks, holders } => {
                let holder = |it: &StarvedHolder| {
                    public!(StarvedHolder from it: tid, waiters, waited_seconds;
                        locks: it.locks.iter().map(|lock| self.lock_name(lock)).collect(),
                    )
                };
                CpuConfinement {
                    ranks: ranks.clone(),
                    holders: holders.iter().map(holder).collect(),
                }
            }
            _ => Withheld,
        }
    }

    fn stall_cause(&self, cause: &StallCause) -> StallCause {
        use StallCause::*;
        match cause {
            Suspended(doing) => Suspended(self.activity(doing)),
            StoppedService { service, through, stopped_for, has_blocked_thread } => {
                StoppedService {
                    service: self.other_process(service),
                    through: through.as_ref().map(|client| self.other_process(client)),
                    stopped_for: *stopped_for,
                    has_blocked_thread: *has_blocked_thread,
                }
            }
            BlockedThread { work } => BlockedThread { work: work.clone() },
            RequestsWaitForService(service) => RequestsWaitForService(self.other_process(service)),
            RequestThreadsUsedUp(doing) => RequestThreadsUsedUp(self.activity(doing)),
        }
    }
}
