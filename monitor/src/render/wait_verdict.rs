//! The summary and the advice for each finding about waits that are no locks.

use super::types::{Finding, ThreadFacts};
use super::{lock_verdict, locks, resources, subjects, words};
use itertools::Itertools;
use monitor_core::observation::activity::{IdleWait, Mount, ProcessRef, PythonWait};
use monitor_core::observation::resource::{Direction, Object, Sent};
use monitor_core::report::finding::Kind;

pub fn cycle(finding: &Finding, roots: usize, objects: &[Object]) -> (String, String) {
    let over = names(finding, roots, objects);
    let processes = finding.culprits.iter().map(|it| it.id.pid).unique().count();
    let is_pool = objects.iter().any(|it| it.python_wait() == Some(PythonWait::Task));
    let cycle = match &finding.culprits[..] {
        [only] if is_pool => {
            format!("thread {} waits for a task that only it can run", only.id.tid)
        }
        all if is_pool && roots == 0 => {
            format!("{} threads wait for tasks that only they can run", all.len())
        }
        [only] => format!(
            "thread {} waits on {over}, and only its own process could end the wait",
            only.id.tid
        ),
        all if processes > 1 => format!(
            "{} threads of {processes} processes wait for each other over {over}",
            all.len()
        ),
        all => format!("{} threads wait for each other over {over}", all.len()),
    };
    let has = |test: fn(&Object) -> bool| objects.iter().any(test);
    let is_full = has(|it| matches!(it, Object::Pipe { direction: Direction::Write, .. }));
    let reads_pipe = has(|it| matches!(it, Object::Pipe { direction: Direction::Read, .. }));
    let remedy = match () {
        () if is_full && finding.culprits.iter().any(feeds_queue) => {
            "Take every item from the queue before joining the process that puts them."
        }
        () if is_pool && roots == 0 => {
            "A task must not wait for another task of its own pool; give those a second pool."
        }
        () if is_full && has(|it| *it == Object::Child) => {
            "Read the child's output before waiting for it."
        }
        () if is_full => "Keep reading each pipe while writing to another.",
        () if reads_pipe && roots == 0 => {
            "Close every write end of the pipe that is not needed, so that its reader gets the end of the file."
        }
        () if has(|it| matches!(it, Object::Socket(it) if it.sent == Sent::Unaccepted)) => {
            "A server cannot wait for a request to itself unless another thread accepts it."
        }
        () if objects.is_empty() && roots > 0 => "Take these locks in one order everywhere.",
        () if roots > 0 => "Release the lock before this wait.",
        () => "Make one of these threads do its part before it waits.",
    };
    let unless = if has(|it| matches!(it, Object::Socket(_))) {
        ", unless a socket has a timeout of its own"
    } else {
        ""
    };
    (
        format!(
            "{cycle}{}{}",
            lock_verdict::behind(finding),
            words::lasting(finding.blocked_seconds)
        ),
        format!(
            "this will not clear by itself{unless}; keep this report, then restart the process. {remedy}"
        ),
    )
}

pub fn no_waker(
    finding: &Finding,
    roots: usize,
    objects: &[Object],
    in_fork: bool,
) -> (String, String) {
    let waiting =
        format!("{} on {}", lock_verdict::waiting(finding), names(finding, roots, objects));
    let is_barrier = objects.iter().any(|it| matches!(it, Object::Futex(it) if it.size.is_some()));
    let is_condition =
        objects.iter().all(|it| matches!(it, Object::Futex(it) if it.kind == IdleWait::Condition));
    let awaits = |wait| objects.iter().any(|it| it.python_wait() == Some(wait));
    let (why, remedy) = match (finding.kind, is_barrier) {
        (Kind::AbandonedLock, true) if in_fork => (
            "which needs more threads than this forked process has",
            "fork copies only the thread that calls it, so a child cannot use its parent's OpenMP team or thread pool.",
        ),
        (Kind::AbandonedLock, true) => (
            "which needs more threads than are left",
            "Look for a thread that ended without reaching the barrier.",
        ),
        (Kind::AbandonedLock, false) => (
            "and no process is left that could post it",
            "A process that had taken it has probably exited or been killed.",
        ),
        _ if awaits(PythonWait::PoolResult) => (
            "and no worker is working on it",
            "A worker has probably been killed, as for lack of memory, and the pool does not run its task again.",
        ),
        _ if awaits(PythonWait::QueueDone) => (
            "and no thread is left that could call task_done",
            "Look for a consumer that ended, or skipped task_done, on an exception.",
        ),
        _ if awaits(PythonWait::QueueRoom) => (
            "which is full, and no thread is left that could take from it",
            "Look for a consumer that ended early.",
        ),
        _ if awaits(PythonWait::Barrier) => {
            ("and no thread is left that could reach it", "Look for a thread that ended early.")
        }
        _ if is_condition => (
            "and no thread is left that could signal",
            "Look for a signal sent before the wait began, or a thread that ended early.",
        ),
        _ => (
            "and no thread is left that could end the wait",
            "Look for two of these taken in opposite orders, or a thread that ended early.",
        ),
    };
    let unless =
        if is_condition && finding.inferred { ", unless a signal handler signals it" } else { "" };
    (
        format!("{waiting}, {why}"),
        format!(
            "this will not clear by itself{unless}; keep this report, then restart the process. {remedy}"
        ),
    )
}

/// The thread that `multiprocessing.Queue` starts to write to its pipe.
fn feeds_queue(thread: &ThreadFacts) -> bool {
    let mut frames = thread.stack.iter().flat_map(|stack| &stack.frames);
    frames.any(|it| it.python && it.module.as_deref() == Some("multiprocessing.queues"))
}

pub fn copied_by_fork(finding: &Finding) -> (String, String) {
    let (lock, waiting) = (names(finding, 1, &[]), lock_verdict::waiting(finding));
    let remedy = match lock_verdict::is_python(finding) {
        true => lock_verdict::PYTHON_FORK_REMEDY,
        false => "After fork, a threaded program should only exec.",
    };
    (
        format!("{lock} was copied by fork while a thread of the parent held it; {waiting}"),
        format!("nobody will release it; restart the process. {remedy}"),
    )
}

pub fn holder_process_gone(finding: &Finding) -> (String, String) {
    let (lock, waiting) = (names(finding, 1, &[]), lock_verdict::waiting(finding));
    let advice = "nobody will release it; restart the program. Find out what ended that process: \
                  the kernel's log shows a kill for lack of memory.";
    (format!("{lock} was taken by a process that no longer exists; {waiting}"), advice.into())
}

pub fn cannot_end(finding: &Finding) -> (String, String) {
    let Some(thread) = finding.culprits.first() else { return Default::default() };
    let (tid, age) = (thread.id.tid, words::seconds(finding.blocked_seconds));
    let doing = thread.doing.as_deref().unwrap_or("busy");
    let doubt = if finding.inferred { "it may only be slow. If it stays so, " } else { "" };
    match &finding.signal {
        Some(signal) => (
            format!("it has crashed with {} and cannot end: thread {tid} has been in the signal's handler for {age}, and is {doing}", signal.name),
            "keep this report, then end the process with SIGKILL. The frames after <signal> show the crash; the handler should only call _exit.".into(),
        ),
        None => (
            format!("it has called exit and has not ended: thread {tid} has been in an exit handler for {age}, and is {doing}"),
            format!("{doubt}find out why what the handler waits for does not come. SIGKILL ends the process without its remaining handlers."),
        ),
    }
}

pub fn pool_exhausted(finding: &Finding, requests: usize) -> (String, String) {
    let (workers, age) =
        (words::count(finding.culprits.len(), "worker"), words::seconds(finding.blocked_seconds));
    (
        format!("every worker waits on a client ({workers}), with {} unread, for {age}", words::count(requests, "request")),
        "no request is served until one of those clients moves. End them, and give the server's reads and writes a timeout.".into(),
    )
}

pub fn mount_stalled(
    finding: &Finding,
    mount: &Mount,
    server: Option<&ProcessRef>,
    is_stopped: bool,
) -> (String, String) {
    let state = if is_stopped { ", which is stopped" } else { "" };
    let served = server
        .map(|it| format!(", served by {}{state}", subjects::other_process(it)))
        .unwrap_or_default();
    let advice = match (is_stopped, server) {
        (true, _) => {
            "continue or thaw the server. If it cannot go on, end it, and the waiting calls fail."
        }
        (false, Some(_)) => "inspect the server, and whatever it depends on.",
        (false, None) => {
            "check the mount's server and the network. Any command that touches the mount may hang too."
        }
    };
    (
        format!("{} for {}{served}", lock_verdict::waiting(finding), resources::mount(mount)),
        advice.into(),
    )
}

pub fn peer_stopped(finding: &Finding, object: &Object) -> (String, String) {
    let Some(peer) = finding.culprits.first() else { return Default::default() };
    let (name, state) = (resources::name(object), peer.doing.as_deref().unwrap_or("stopped"));
    (
        format!(
            "{} on {name} for {} ({}), which is {state}",
            lock_verdict::waiting(finding),
            peer.process,
            peer.id.pid
        ),
        "this clears when that process goes on: send it SIGCONT, or thaw its cgroup.".into(),
    )
}

fn names(finding: &Finding, roots: usize, objects: &[Object]) -> String {
    let locks = locks::names_in(finding).into_iter().take(roots);
    words::list(locks.chain(objects.iter().map(resources::name)).unique(), 3)
}
