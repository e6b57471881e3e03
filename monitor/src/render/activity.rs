//! What a thread or a rank is doing, in words that can follow "is".

use super::{locks, subjects, words};
use itertools::Itertools;
use monitor_core::observation::activity::{
    Activity, Descriptor, DescriptorOperation, DescriptorUser, FilePath, IdleWait, Mount,
    PathOperation, ProcessRef, PythonWait,
};
use monitor_core::observation::lock_name::LockName;
use monitor_core::observation::thread::Task;
use monitor_core::report::job::RankCause;

/// "idle, waiting for a connection"
pub fn phrase_with_idle(activity: &Activity) -> String {
    // A join names a thread, which may be anything but idle.
    let says_idle = activity.is_idle() && !matches!(activity, Activity::Joining { .. });
    format!("{}{}", if says_idle { "idle, " } else { "" }, phrase(activity))
}

pub fn phrase(activity: &Activity) -> String {
    match activity {
        Activity::Running => "running".into(),
        Activity::WaitingForCpu { percent_on_cpu } => {
            format!("runnable but not getting a CPU ({percent_on_cpu}% of the time on one)")
        }
        Activity::Frozen => "frozen with its cgroup".into(),
        Activity::Stopped => "stopped by a signal".into(),
        Activity::Debugged { debugger } => {
            format!("stopped by a debugger, {}", subjects::other_process(debugger))
        }
        Activity::WaitingForLock(lock) => format!("waiting for {}", locks::name(lock)),
        Activity::Spinning(lock) => format!("spinning on {}", locks::name(lock)),
        Activity::WaitingForUnknownLock => "waiting for another lock".into(),
        Activity::Joining { tid } => format!("joining thread {tid}"),
        Activity::OnFutex(IdleWait::Condition) => "waiting on a condition variable".into(),
        Activity::OnFutex(IdleWait::Semaphore) => "waiting on a semaphore".into(),
        Activity::OnFutex(IdleWait::Barrier) => "waiting at a barrier".into(),
        Activity::OnFutex(IdleWait::OpenMpPool) => "waiting for the rest of its OpenMP team".into(),
        Activity::OnFutex(IdleWait::Future) => "waiting on a future".into(),
        Activity::OnFutex(IdleWait::Join) => "joining a thread".into(),
        Activity::OnFutex(IdleWait::Futex) => "waiting on a futex".into(),
        Activity::OnFutex(IdleWait::Python(wait)) => match wait {
            PythonWait::Event => "waiting for an event",
            PythonWait::Condition => "waiting on a condition",
            PythonWait::Semaphore | PythonWait::Permit => "waiting on a semaphore",
            PythonWait::Barrier => "waiting at a barrier",
            PythonWait::QueueItem => "waiting for an item from a queue",
            PythonWait::QueueRoom => "waiting for room in a queue",
            PythonWait::QueueDone => "waiting for a queue's items to be done",
            PythonWait::Future | PythonWait::Task => "waiting for a future",
            PythonWait::PoolResult => "waiting for a pool's result",
            PythonWait::OtherThreads => "waiting for the other threads to end",
            PythonWait::Signal => "waiting for another thread to release a lock",
        }
        .into(),
        Activity::WaitingForChild { first, others } => child(first.as_ref(), *others),
        Activity::AtPath { operation, file } => {
            let verb = match operation {
                PathOperation::Open => "opening",
                PathOperation::LookUp => "looking up",
                PathOperation::Change => "changing",
            };
            format!("{verb} {}", path(file))
        }
        Activity::OnDescriptor { operation, descriptor: object } => {
            let verb = match operation {
                DescriptorOperation::Read => "reading",
                DescriptorOperation::Write => "writing to",
                DescriptorOperation::Sync => "syncing",
                DescriptorOperation::Close => "closing",
                DescriptorOperation::Lock => "locking",
                DescriptorOperation::Connect => "connecting",
                DescriptorOperation::Other => "working on",
            };
            format!("{verb} {}", descriptor(object))
        }
        Activity::Polling(all) => format!("polling {}", all.iter().map(descriptor).join(" and ")),
        Activity::WaitingForConnection => "waiting for a connection".into(),
        Activity::WaitingForEvents => "waiting for events".into(),
        Activity::WaitingForSignal => "waiting for a signal".into(),
        Activity::Sleeping => "sleeping".into(),
        Activity::PageFault => "waiting for a page of memory".into(),
        Activity::InSystemCall { function: Some(function), .. } => format!("blocked in {function}"),
        Activity::InSystemCall { number, .. } => format!("blocked in system call {number}"),
        Activity::Asleep => "asleep".into(),
        Activity::Uninterruptible { channel, call } => {
            let channel = channel.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
            format!("in uninterruptible sleep{channel}, {}", phrase(call))
        }
        Activity::Unknown => "not seen at rest".into(),
        Activity::Withheld => "doing something that only root may see".into(),
    }
}

pub fn task(task: &Task) -> String {
    match task {
        Task::Named(name) => name.clone(),
        Task::UnknownRequest(number) => format!("request {number}"),
        Task::Withheld => "work that only root may see".into(),
    }
}

pub fn rank_cause(cause: &RankCause) -> String {
    let list = |names: &[LockName]| words::list(names.iter().map(locks::name), 3);
    match cause {
        RankCause::Activity(activity) => phrase(activity),
        RankCause::Deadlock(names) if names.is_empty() => "in a deadlock".into(),
        RankCause::Deadlock(names) => format!("in a deadlock over {}", list(names)),
        RankCause::AbandonedLock(names) => format!("behind an abandoned lock, {}", list(names)),
        RankCause::Withheld => "blocked outside MPI".into(),
    }
}

fn child(first: Option<&ProcessRef>, others: usize) -> String {
    let which = match (first, others) {
        (None, _) => String::new(),
        (Some(ProcessRef::Named { pid, name }), 0) => format!(" `{name}` ({pid})"),
        (Some(ProcessRef::Named { name, .. }), _) => format!(" `{name}` or {others} more"),
        (Some(ProcessRef::Withheld), 0) => format!(", {}", subjects::ANOTHER_USERS),
        (Some(ProcessRef::Withheld), _) => format!(", one of {}", others.saturating_add(1)),
    };
    format!("waiting for its child{which}")
}

fn descriptor(descriptor: &Descriptor) -> String {
    match descriptor {
        Descriptor::File(file) => path(file),
        Descriptor::Pipe { users: all } => format!("a pipe{}", users("shared with", all)),
        Descriptor::Socket { address, peers } => {
            let address = address.as_ref().map(|it| format!(" to {it}")).unwrap_or_default();
            format!("a socket{address}{}", users("whose peer is", peers))
        }
        Descriptor::Number(fd) => format!("descriptor {fd}"),
    }
}

fn users(relation: &str, users: &[DescriptorUser]) -> String {
    let named = users.iter().map(|user| match &user.process {
        ProcessRef::Named { pid, name } if user.stopped => format!("{name} ({pid}, stopped)"),
        process => subjects::other_process(process),
    });
    if users.is_empty() { String::new() } else { format!(" {relation} {}", words::list(named, 2)) }
}

fn path(file: &FilePath) -> String {
    let Some(Mount { path, filesystem, server, .. }) = &file.mount else {
        return file.path.clone();
    };
    let from = server.as_ref().map(|server| format!(" from {server}")).unwrap_or_default();
    format!("{} (mount {path}, {filesystem}{from})", file.path)
}
