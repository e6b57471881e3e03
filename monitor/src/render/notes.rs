//! Sentences on what could not be seen, or was lost.

use super::words;
use monitor_core::observation::note::{
    Dropped, FileTrouble, KernelFeature, Note, UnreadablePython,
};

const WITHOUT_ITERATOR: &str = "frame pointers are worked out rather than read, and a thread that \
    waits for a CPU has no stack";

pub fn sentence(note: &Note) -> String {
    match note {
        Note::NoBpf { cause } => format!("Looked without BPF ({cause}), so {WITHOUT_ITERATOR}."),
        Note::Fallback { missing, cause } => {
            let (what, loss) = match missing {
                KernelFeature::FutexTracepoints => {
                    ("the futex tracepoints", "waits were timed at the scheduler's tracepoints")
                }
                KernelFeature::TaskIterator => ("the task iterator", WITHOUT_ITERATOR),
                KernelFeature::Uprobes => {
                    ("uprobes", "readers, hold times and lock orders are unknown")
                }
            };
            format!("Cannot use {what} ({cause}), so {loss}.")
        }
        Note::CannotWatch { cause } | Note::Symbols { cause } => cause.clone(),
        Note::Unreadable { pid } => format!(
            "Reading the memory of pid {pid} blocks in the kernel, or too many reads of other \
             processes do, so its locks and stacks are unknown."
        ),
        Note::CannotSample { cause } => format!(
            "Cannot sample running threads ({cause}), so a thread that is on a CPU has no stack."
        ),
        Note::CannotUseUprobes { cause } => format!("Cannot use uprobes: {cause}."),
        Note::CannotProbe { pid, cause } => {
            format!("Cannot probe pid {pid}, so its readers and hold times are unknown: {cause}.")
        }
        Note::CannotProbeRank { cause } => {
            format!("Cannot tell whether MPI calls complete: {cause}.")
        }
        Note::CannotSeeLockRetries { cause } => format!(
            "Cannot see tries for file locks that fail ({cause}), so a cycle of such retries is not found."
        ),
        Note::NoPthreadFunctions { pid } => format!(
            "Pid {pid} has no glibc pthread functions by name, so --deep adds nothing for it."
        ),
        Note::UnreadablePython { pid, why } => {
            let what = match why {
                UnreadablePython::Release => "a release of Python other than 3.9 to 3.14",
                UnreadablePython::FreeThreaded => "a free-threaded build of Python",
                UnreadablePython::Layout => "a Python whose list of threads could not be read",
            };
            format!(
                "Pid {pid} runs {what}, so its stacks have only native frames and its Python locks are not seen."
            )
        }
        Note::NoRequestLayout { process, version, mismatch } => {
            let [_, major, minor, micro] = version.to_be_bytes();
            let cause = match mismatch {
                true => "its code does not fit the layout known for",
                false => "no layout is known for",
            };
            format!(
                "The requests of {process} are shown without type and user: {cause} version \
                 {major}.{minor:02}.{micro}. A profile can supply one."
            )
        }
        Note::CoreCutShort { bytes } => format!(
            "The core is cut short by {} KB, so stacks and locks in that part are unknown. Check `ulimit -c` and the free space.",
            bytes.div_ceil(1000)
        ),
        Note::CoreFiles { trouble, paths } => {
            const REMEDY: &str =
                "Stacks and locks in that code are unknown; give --exe, --sysroot or --debuginfod.";
            let paths = words::list(paths, 4);
            match trouble {
                FileTrouble::Missing => format!("Cannot find {paths}. {REMEDY}"),
                FileTrouble::OtherBuild => {
                    format!("The core is from another build of {paths}. {REMEDY}")
                }
                FileTrouble::Unchecked => format!(
                    "The core has no build ID for {paths}. If that has changed since, its frames are wrong."
                ),
            }
        }
        Note::CoreOnRequest { signal, sender } => {
            let from = sender.map(|pid| format!(" from pid {pid}")).unwrap_or_default();
            format!("The core was written on {signal}{from}, which is no fault of the process.")
        }
        Note::CoreLockSearch { limit } => {
            let part = limit
                .map(|it| format!(", of which only {} MiB were searched", it >> 20))
                .unwrap_or_default();
            format!(
                "Holds were read from the core's memory{part}. That shows mutexes and writers, but no readers."
            )
        }
        Note::TooManyProcesses { limit } => {
            format!("{limit} processes are watched, which is the limit; further children are not.")
        }
        Note::TooManyProbed { limit } => {
            format!("Only {limit} processes have uprobes; the rest have wait probes alone.")
        }
        Note::HolderChainTooLong { limit } => format!(
            "A chain of holders leads through more than {limit} processes, so its end may not \
             have been reached; name them all with --pid."
        ),
        Note::TooManyCrashThreads { pid, limit } => {
            format!("The crash of pid {pid} shows only {limit} of its threads.")
        }
        Note::TooManyNotes { limit } => format!("Only the latest {limit} notes are kept."),
        Note::BudgetGaps { gaps, detached } => format!(
            "The uprobes were off for {} in {}, to stay within --budget or while the monitor was \
             held up. Holds, readers and lock orders from then are unknown, and missing from the figures.",
            words::duration(*detached),
            words::count(*gaps as usize, "gap"),
        ),
        Note::TimedWaitUnproven => "Waits are sampled, to stay within --wait-budget. A long hold can then be missed if its holder keeps running and all its waiters keep timing out; `monitor record` sees every release.".into(),
        Note::UndatedSleeps => "Cannot tell since when some threads have slept: the monitor could not run on their CPU, or the kernel does not say. `monitor record` times them from its start.".into(),
        Note::Dropped { what, count } => {
            let what = match what {
                Dropped::Events => "sampled stacks and other events: the ring buffer was full",
                Dropped::Waits => "waits: too many locks or waiters at once",
                Dropped::Holds => "holds: too many locks, or too many in one thread",
                Dropped::RankingRows => "minor locks and call sites: too many to rank",
                Dropped::LockOrders => "lock orders: too many to compare",
                Dropped::ClearedFindings => "findings that cleared: too many to keep",
            };
            format!("Left out {count} {what}.")
        }
        Note::Withheld => "There is a note that only root may see.".into(),
    }
}
