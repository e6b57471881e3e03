//! The summary and the advice for each finding about locks.

use super::types::Finding;
use super::{locks, words};
use monitor_core::observation::ids::LockKind;
use monitor_core::observation::lock::{Place, Presence};
use monitor_core::outlook::Outlook;

pub const PYTHON_FORK_REMEDY: &str = "Start workers with the \"spawn\" or \"forkserver\" method, or make the lock anew with os.register_at_fork.";

/// Whether the lock at the root is one of Python's.
pub fn is_python(finding: &Finding) -> bool {
    finding.locks.first().is_some_and(|lock| lock.label.kind.is_python())
}

pub fn deadlock(finding: &Finding, roots: usize) -> (String, String) {
    let locks = root_names(finding, roots);
    let cycle = match finding.culprits.as_slice() {
        [only] => {
            let mut frames = only.stack.iter().flat_map(|stack| &stack.frames);
            let place = if frames.any(|it| it.signal) { " in a signal handler" } else { "" };
            format!("thread {} waits{place} for {locks}, which it holds itself", only.id.tid)
        }
        all if roots == 0 => format!("{} threads wait for each other to end", all.len()),
        all => format!("{} threads wait for each other over {locks}", all.len()),
    };
    let behind = behind(finding);
    let timed = finding.culprits.iter().any(|it| it.wants.as_ref().is_some_and(|want| want.timed));
    let mut advice = String::from(match timed {
        true => "nothing moves until a timed wait or a retry loop in the cycle gives up.",
        false => "this will not clear by itself; keep this report, then restart the process.",
    });
    let has = |kind| finding.locks.iter().take(roots).any(|lock| lock.label.kind == kind);
    advice += match () {
        () if has(LockKind::Gil) => " Release the GIL before waiting for a native lock.",
        () if has(LockKind::ImportLock) => {
            " Do not wait for a thread while a module is being imported."
        }
        () if has(LockKind::PythonLock) && finding.culprits.len() == 1 => {
            " A threading.Lock cannot be taken twice; an RLock can."
        }
        () => "",
    };
    let is_traceable =
        finding.locks.iter().any(|it| it.label.place != Place::File && !it.label.kind.is_python());
    if is_traceable
        && finding.culprits.iter().flat_map(|it| &it.holds).all(|hold| hold.taken_at.is_none())
    {
        advice += " To see where each lock is taken, watch it happen with `monitor record --deep`.";
    }
    (format!("{cycle}{behind}{}", words::lasting(finding.blocked_seconds)), advice)
}

pub fn abandoned_lock(finding: &Finding, roots: usize) -> (String, String) {
    let Some(owner) = finding.culprits.first() else { return Default::default() };
    let (pid, tid) = (owner.id.pid, owner.id.tid);
    let forked = owner.holds.iter().any(|hold| hold.presence == Presence::InForkParent);
    let traced = owner.holds.iter().any(|hold| hold.taken_at.is_some());
    // An ID of 0 is an owner whose thread descriptor has been cleared.
    let owner = if tid == 0 { "a thread".into() } else { format!("thread {tid}") };
    let (fate, remedy) = if forked {
        (
            format!("was copied by fork while {owner} of the parent ({pid}) held it"),
            match is_python(finding) {
                true => PYTHON_FORK_REMEDY,
                false => {
                    "After fork, a threaded program should only exec, or reset its locks with pthread_atfork."
                }
            },
        )
    } else if is_python(finding) {
        (
            format!("is held by {owner} that no longer exists"),
            "It ended without calling release(), or was left behind by a fork; take the lock in a `with` block.",
        )
    } else if traced {
        (format!("is held by {owner}, which has exited"), "Unlock on every way out of that code.")
    } else {
        (
            format!("is held by {owner}, which no longer exists"),
            "The owner exited, was cancelled or killed, or was left behind by a fork; \
             `monitor record --deep` shows where it took the lock.",
        )
    };
    (
        format!("{} {fate}; {}", root_names(finding, roots), waiting(finding)),
        format!("nobody will release it; restart the process. {remedy}"),
    )
}

pub fn long_hold(
    finding: &Finding,
    roots: usize,
    is_idle: bool,
    outlook: Outlook,
    awaits_own_process: bool,
) -> (String, String) {
    let Some(holder) = finding.culprits.first() else { return Default::default() };
    let whole_process = holder.holds.iter().any(|hold| hold.presence == Presence::SomeThread);
    let leaked = holder.holds.iter().any(|hold| hold.leaked);
    let traced = holder.holds.iter().any(|hold| hold.taken_at.is_some());
    let mut who = if whole_process {
        format!("some thread of {} ({})", holder.process, holder.id.pid)
    } else if holder.id.pid != finding.pid {
        format!("thread {} of {} ({})", holder.id.tid, holder.process, holder.id.pid)
    } else {
        format!("thread {}", holder.id.tid)
    };
    if finding.culprits.len() > 1 {
        who += &format!(", with {},", words::count(finding.culprits.len() - 1, "other"));
    }
    let doing = holder.doing.as_ref().filter(|_| !whole_process);
    let doing = doing.map(|doing| format!(" and is {doing}")).unwrap_or_default();
    let verb = if leaked { "has leaked" } else { "holds" };
    let advice = if outlook == Outlook::Stopped {
        "the holder is stopped, or waits for a process that is. Send that process SIGCONT, detach its debugger, or thaw its cgroup."
    } else if whole_process && outlook == Outlook::CanAct {
        "this clears when that process unlocks or closes the file."
    } else if finding.locks.first().is_some_and(|lock| lock.label.kind == LockKind::Gil) {
        "no other Python thread runs until this call returns. Have it release the GIL, or move it to another process."
    } else if is_idle && !traced && is_python(finding) {
        "an idle holder suggests an acquire() without its release(); take the lock in a `with` block."
    } else if leaked {
        "the function that took the lock returned with it held. Look there for a missing unlock."
    } else if is_idle && !traced {
        "an idle holder suggests a leaked lock; `monitor record --deep` shows where it is taken."
    } else if is_idle {
        "the holder waits for other work without letting go; check whether that work needs this lock."
    } else if awaits_own_process {
        "the holder waits for its own process. If the thread that must answer is one of those that wait for the lock, this is a deadlock."
    } else if outlook == Outlook::CanAct {
        "this clears when the holder finishes what it is doing; start there."
    } else {
        "whether the holder's own wait can end is unknown; start there."
    };
    let locks = root_names(finding, roots);
    (format!("{who} {verb} {locks}{doing}; {}", waiting(finding)), advice.into())
}

pub fn starvation(finding: &Finding, roots: usize, by_readers: bool) -> (String, String) {
    let winners = match finding.culprits.as_slice() {
        [] => "others keep".into(),
        [only] => format!("thread {} keeps", only.id.tid),
        all => format!("threads {} keep", words::list(all.iter().map(|it| it.id.tid), 3)),
    };
    let (how, advice) = if by_readers {
        (
            "reading under it in overlapping turns",
            "a default rwlock lets readers overtake writers. Reduce the readers, or prefer writers \
             with pthread_rwlockattr_setkind_np.",
        )
    } else {
        (
            "taking it first",
            "the lock is retaken before a woken waiter can run. Make the winning loop sleep or \
             wait on a condition without the lock.",
        )
    };
    let lock = root_names(finding, roots);
    (format!("{} for {lock}, while {winners} {how}", waiting(finding)), advice.into())
}

pub fn convoy(finding: &Finding, roots: usize) -> (String, String) {
    let (lock, section) = (root_names(finding, roots), section_clause(finding, "the holder is"));
    (
        format!("{} in a queue that takes {lock} one by one{section}", waiting(finding)),
        "the queue moves, but too slowly. Shorten the work done under the lock, or send less of it.".into(),
    )
}

pub fn stuck_wait(finding: &Finding) -> (String, String) {
    let Some(lock) = finding.locks.first() else { return Default::default() };
    let why = lock.why_unknown.as_deref().unwrap_or("nothing records it");
    let advice = match lock.label.kind {
        LockKind::Rwlock | LockKind::Spinlock | LockKind::Mutex => {
            "to learn the holder, watch from before the lock is taken with `monitor record --deep`."
        }
        LockKind::PythonLock => {
            "look for an acquire() of it. Where a `with` block takes it, the holder is named."
        }
        LockKind::Gil
        | LockKind::PythonRlock
        | LockKind::PythonFile
        | LockKind::ImportLock
        | LockKind::ProcessLock => {
            "look at every thread that could have it, with `monitor inspect --tree --threads`."
        }
        LockKind::Flock | LockKind::Fcntl => {
            "the holder may be on another machine or in a container; run `lslocks` there."
        }
        LockKind::Once | LockKind::Stdio | LockKind::Libc | LockKind::Foreign => {
            "look for a thread inside the same code (`monitor inspect --threads`). If there is \
             none, the process was probably forked while another thread held the lock."
        }
    };
    let name = &lock.label.name;
    (format!("{} for {name}, whose holder is unknown: {why}", waiting(finding)), advice.into())
}

pub fn lock_order(finding: &Finding, by_class: bool, may_be_reused: bool) -> (String, String) {
    let names = words::list(finding.orders.iter().map(|order| &order.first), 4);
    let threads = words::list(finding.orders.iter().map(|order| order.thread.tid), 4);
    let mut advice = String::from(
        "take these locks in one order everywhere, or hide a known case with --suppress.",
    );
    if by_class {
        advice += " Two of the locks are different objects that one call site initialised; it \
                   deadlocks if both threads ever work on the same one.";
    }
    if may_be_reused {
        advice +=
            " A lock's init was not seen, so its memory may have been reused between the orders.";
    }
    (format!("threads {threads} take {names} in opposite orders, which can deadlock"), advice)
}

/// "; the holder is mostly busy in run_hook"
pub fn section_clause(finding: &Finding, who_is: &str) -> String {
    let Some(section) = &finding.slow_section else { return String::new() };
    let named = section.stack.own_frames().iter().find_map(|frame| frame.function.as_ref());
    let place = named.map(|function| format!(" in {function}")).unwrap_or_default();
    format!("; {who_is} mostly {}{place}", section.doing.as_deref().unwrap_or("busy"))
}

pub fn behind(finding: &Finding) -> String {
    match finding.victims.len() {
        0 => String::new(),
        count => format!(", with {count} more blocked behind"),
    }
}

fn root_names(finding: &Finding, roots: usize) -> String {
    words::list(locks::names_in(finding).iter().take(roots), 3)
}

/// "3 threads have waited up to 12.0 s"
pub fn waiting(finding: &Finding) -> String {
    threads_waited(finding.victims.len(), finding.blocked_seconds)
}

pub fn threads_waited(threads: usize, seconds: f64) -> String {
    match (threads, words::seconds(seconds)) {
        (1, _) if seconds == 0.0 => "1 thread waits".into(),
        (many, _) if seconds == 0.0 => format!("{many} threads wait"),
        (1, age) => format!("1 thread has waited {age}"),
        (many, age) => format!("{many} threads have waited up to {age}"),
    }
}
