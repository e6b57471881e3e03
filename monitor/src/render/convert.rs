//! From the `Typed` form of a report to its `Text` form.

use super::{activity, locks, notes, resources, subjects, verdict};
use monitor_core::form::{Text, Wording};
use monitor_core::observation::activity::Activity;
use monitor_core::observation::ids::{LockId, ThreadId};
use monitor_core::observation::lock::{Clue, Label, WhyUnknown};
use monitor_core::observation::lock_name::LockName;
use monitor_core::observation::note::Note;
use monitor_core::observation::ranks::LibraryLock;
use monitor_core::observation::resource::Resource;
use monitor_core::observation::thread::{Task, Work};
use monitor_core::report::Report;
use monitor_core::report::answer::Answer;
use monitor_core::report::batch_facts::BatchFacts;
use monitor_core::report::contention::{LockRow, Ranking, SiteRow};
use monitor_core::report::core_file::{CoreFacts, Held};
use monitor_core::report::finding::{
    Candidate, Finding, HoldFacts, LockFacts, LockRef, OrderFacts, SlowSection, ThreadFacts,
    WantFacts,
};
use monitor_core::report::job::{Job, Rank, RankCause, RankThread};
use monitor_core::report::recent::{Moment, Queue};
use monitor_core::report::threads::Group;

pub trait ToText {
    type Text;

    fn to_text(&self) -> Self::Text;
}

/// For each type: the fields that are copied, those that are converted, and any that are given.
macro_rules! structs {
    ($($type:ident { $($copied:ident),*; $($converted:ident),* $(; |$it:ident| $($given:ident: $value:expr),*)? })*) => {$(
        impl ToText for $type {
            type Text = $type<Text>;

            fn to_text(&self) -> Self::Text {
                $(let $it = self;)?
                $type {
                    $($copied: Clone::clone(&self.$copied),)*
                    $($converted: self.$converted.to_text(),)*
                    $($($given: $value,)*)?
                }
            }
        }
    )*};
}

macro_rules! phrases {
    ($($type:ident by $words:path;)*) => {$(
        impl ToText for $type {
            type Text = String;

            fn to_text(&self) -> String {
                $words(self)
            }
        }
    )*};
}

structs! {
    Answer { undecided; report, queues }
    Report {
        version, processes, long_hold_seconds, node, silent_nodes;
        findings, threads, contention, core, jobs, notes
    }
    CoreFacts { ranks; held }
    Held { ; holders, waiters, candidates, locks }
    ThreadFacts {
        id, name, process, stack, needs; awaits, work, holds, wants;
        // A thread whose wait is part of a finding is not idle.
        |it| doing: match it.awaits.iter().any(|wait| it.holds.is_empty() || !wait.wakers.can_act()) {
            true => it.doing.as_ref().map(activity::phrase),
            false => it.doing.to_text(),
        }
    }
    Work { user, housekeeping; activity }
    Label { kind, place, address, well_known; id, name }
    LockRef { ; id, name }
    HoldFacts { access, seconds, known, presence, taken_at, leaked; lock }
    WantFacts { access, seconds, timed, polled; lock }
    Candidate { known; thread, reason }
    LockFacts { holders, unknown_holders, waiters; label, why_unknown }
    SlowSection { stack, seen, looks; doing, work }
    OrderFacts { thread, first_taken_at, second_taken_at; first, second }
    BatchFacts { job, node, outliers, confinement; mpi }
    Job { key, size, local_size, gone, stall_seconds, partial, causes; ranks }
    Rank { rank, node, pid, process, state, quiet_seconds, inferred; cause, threads, library_lock }
    RankThread {
        tid, path, peer, tag, communicator, transfers; ;
        |it| call: it.call.as_deref().map(|call| subjects::mpi_call(call).into()),
        doing: it.doing.as_ref().map(activity::phrase)
    }
    Group {
        pid, tids, names, outlook, idle, stopped, wait, seconds, stack; awaits;
        |it| doing: if it.idle { it.doing.to_text() } else { activity::phrase(&it.doing) },
        lock: it.lock.as_ref().map(|(label, access)| (label.to_text(), *access))
    }
    Ranking { recorded_seconds, uprobe_seconds, timeline_step_seconds; locks, blame, waiters, holds }
    LockRow {
        pid, waits, wait_seconds, estimated, housekeeping_share, p50_seconds, p99_seconds, max_seconds,
        max_queue, last_owner, holds, hold_seconds, hold_p50_seconds, hold_p99_seconds,
        hold_max_seconds, wait_histogram, wait_timeline;
        label
    }
    SiteRow { address, seconds, share, events, samples, stack; lock, lock_id, work }
    Queue { pid, holders, waiters, oldest_wait, oldest_hold; lock, holds }
    Moment {
        seconds_before, pid, waits, wait_seconds, holds, hold_seconds, waiters, oldest_wait_seconds;
        lock, lock_id
    }
}

phrases! {
    Activity by activity::phrase_with_idle;
    Task by activity::task;
    Resource by resources::phrase;
    RankCause by activity::rank_cause;
    LockName by locks::name;
    WhyUnknown by locks::why_unknown;
    Clue by locks::clue;
    LibraryLock by locks::library_lock;
    Note by notes::sentence;
}

impl ToText for Finding {
    type Text = Finding<Text>;

    fn to_text(&self) -> Self::Text {
        let finding = Finding {
            id: self.id.clone(),
            kind: self.kind,
            verdict: Wording::default(),
            inferred: self.inferred,
            pid: self.pid,
            process: self.process.clone(),
            blocked_seconds: self.blocked_seconds,
            culprits: self.culprits.to_text(),
            victims: self.victims.to_text(),
            candidates: self.candidates.to_text(),
            locks: self.locks.to_text(),
            slow_section: self.slow_section.to_text(),
            orders: self.orders.to_text(),
            signal: self.signal.clone(),
            other_threads: self.other_threads.to_text(),
            batch: self.batch.to_text(),
            lock_ids: self.lock_ids.clone(),
        };
        Finding { verdict: verdict::wording(&self.verdict, &finding), ..finding }
    }
}

impl ToText for LockId {
    type Text = Option<String>;

    fn to_text(&self) -> Self::Text {
        Some(self.key())
    }
}

impl<T: ToText> ToText for Option<T> {
    type Text = Option<T::Text>;

    fn to_text(&self) -> Self::Text {
        self.as_ref().map(T::to_text)
    }
}

impl<T: ToText> ToText for [T] {
    type Text = Vec<T::Text>;

    fn to_text(&self) -> Self::Text {
        self.iter().map(T::to_text).collect()
    }
}

impl<T: ToText> ToText for (ThreadId, T) {
    type Text = (ThreadId, T::Text);

    fn to_text(&self) -> Self::Text {
        (self.0, self.1.to_text())
    }
}
