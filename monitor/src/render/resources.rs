//! What a thread waits for, other than a lock, and who could end the wait.

use super::{activity, locks, subjects, words};
use monitor_core::observation::activity::{IdleWait, Mount, PythonWait};
use monitor_core::observation::ids::LockId;
use monitor_core::observation::lock_name::LockName;
use monitor_core::observation::resource::{Direction, Futex, Object, Resource, Sent, Wakers};

/// "room in pipe 88213 (fd 1), which is full; only run_prolog (4117) can read it"
pub fn phrase(resource: &Resource) -> String {
    let (what, verb) = match &resource.object {
        Object::Pipe { direction: Direction::Read, fd, .. } => {
            (format!("data from {} (fd {fd})", name(&resource.object)), "write to it")
        }
        Object::Pipe { fd, .. } => {
            (format!("room in {} (fd {fd}), which is full", name(&resource.object)), "read it")
        }
        Object::Socket(socket) => {
            let name = format!("{} (fd {})", name(&resource.object), socket.fd);
            match (socket.direction, socket.sent) {
                (_, Sent::Unaccepted) => {
                    (format!("{name}, whose connection has not been accepted"), "accept it")
                }
                (Direction::Write, _) => (format!("room in {name}, which is full"), "read it"),
                (_, Sent::Unread) => {
                    (format!("a reply on {name}, whose request has not been read"), "read it")
                }
                (_, Sent::Read) => (format!("data from {name}"), "write to it"),
            }
        }
        Object::EventFd { fd, .. } => (format!("an eventfd (fd {fd})"), "signal it"),
        Object::UserFault => ("the handler of a userfaultfd".into(), "read its event"),
        Object::Child => ("a child to exit".into(), "end the wait"),
        Object::Futex(Futex { size: Some(size), .. }) => {
            (format!("{}, for {size} threads", name(&resource.object)), "reach it")
        }
        Object::Futex(_) if let Some(wait) = resource.object.python_wait() => {
            let name = name(&resource.object);
            match wait {
                PythonWait::QueueItem => (format!("an item from {name}"), "put one"),
                PythonWait::QueueRoom => (format!("room in {name}"), "take an item"),
                PythonWait::QueueDone => {
                    (format!("every item of {name} to be done"), "call task_done")
                }
                PythonWait::Event => (name, "set it"),
                PythonWait::Barrier => (name, "reach it"),
                PythonWait::Condition => (name, "notify it"),
                PythonWait::Future | PythonWait::Task | PythonWait::PoolResult => {
                    (name, "complete it")
                }
                PythonWait::OtherThreads => (name, "end the wait"),
                PythonWait::Semaphore | PythonWait::Permit | PythonWait::Signal => {
                    (name, "release it")
                }
            }
        }
        Object::Futex(_) => (name(&resource.object), "signal it"),
        Object::Mount { .. } => (format!("an answer from {}", name(&resource.object)), "answer"),
        Object::Other => (name(&resource.object), "end the wait"),
    };
    match &resource.wakers {
        Wakers::Outside => what,
        Wakers::Threads { threads, .. } => match &threads[..] {
            [only] => format!("{what}; only worker thread {} can {verb}", only.tid),
            all => format!(
                "{what}; only worker threads {} can {verb}",
                words::list(all.iter().map(|it| it.tid), 3)
            ),
        },
        Wakers::Unknown if matches!(&resource.object, Object::Mount { mount, .. } if !mount.is_fuse()) => {
            what
        }
        Wakers::Unknown => format!("{what}; who can {verb} is unknown"),
        Wakers::Processes { parties, is_complete } => {
            let who = words::list(parties.iter().map(|it| subjects::other_process(&it.process)), 3);
            let acting = parties.iter().find_map(|it| {
                let subject =
                    it.acting_thread.map_or("it".into(), |tid| format!("its thread {tid}"));
                Some(format!("{subject} is {}", activity::phrase(it.acting.as_ref()?)))
            });
            match (&resource.object, acting) {
                (Object::Child, Some(acting)) => format!("{who} to exit; {acting}"),
                (Object::Child, None) if parties.len() == 1 => format!("{who} to exit"),
                (Object::Child, None) => format!("one of {who} to exit"),
                (_, Some(acting)) => format!("{what}; {who} can {verb}, and {acting}"),
                (Object::Futex(Futex { id: LockId::Private { .. }, .. }), None) => {
                    format!("{what}; only another thread of its process can {verb}")
                }
                (_, None) if *is_complete => format!("{what}; only {who} can {verb}"),
                (_, None) => {
                    format!("{what}; of the processes that can be seen, only {who} can {verb}")
                }
            }
        }
    }
}

/// "pipe 88213"
pub fn name(object: &Object) -> String {
    match object {
        Object::Pipe { path: Some(path), .. } => format!("the named pipe {path}"),
        Object::Pipe { inode, .. } => format!("pipe {inode}"),
        Object::Socket(socket) => {
            socket.address.as_ref().map_or("a socket".into(), |it| format!("a socket to {it}"))
        }
        Object::EventFd { .. } => "an eventfd".into(),
        Object::UserFault => "a userfaultfd".into(),
        Object::Child => "a child's exit".into(),
        Object::Futex(Futex { kind: IdleWait::Python(wait), name, .. }) => {
            python_object(*wait, name)
        }
        Object::Futex(futex) => {
            let noun = match futex.kind {
                IdleWait::Condition => "condition",
                IdleWait::Semaphore => "semaphore",
                IdleWait::Barrier | IdleWait::OpenMpPool => "barrier",
                IdleWait::Future => "future",
                IdleWait::Join | IdleWait::Futex | IdleWait::Python(_) => "futex",
            };
            locks::name_as(&futex.name, Some(noun))
        }
        Object::Mount { mount, .. } => self::mount(mount),
        Object::Other => "something that cannot be shown".into(),
    }
}

/// "queue Pipeline.jobs", or "a queue" if the program has no name for it.
fn python_object(wait: PythonWait, name: &LockName) -> String {
    let (article, noun) = match wait {
        PythonWait::Event => ("an", "event"),
        PythonWait::Condition => ("a", "condition"),
        PythonWait::Semaphore | PythonWait::Permit => ("a", "semaphore"),
        PythonWait::Barrier => ("a", "barrier"),
        PythonWait::QueueItem | PythonWait::QueueRoom | PythonWait::QueueDone => ("a", "queue"),
        PythonWait::Future => ("a", "future"),
        PythonWait::Signal => ("a", "lock"),
        PythonWait::Task => return "a thread pool's task".into(),
        PythonWait::PoolResult => return "a task of a multiprocessing pool".into(),
        PythonWait::OtherThreads => return "the end of the other threads".into(),
    };
    match name {
        LockName::Python { name: Some(name), .. } => format!("{noun} {name}"),
        _ => format!("{article} {noun}"),
    }
}

/// "the nfs4 mount /home from filer:/export"
pub fn mount(mount: &Mount) -> String {
    let from = mount.server.as_ref().map(|server| format!(" from {server}")).unwrap_or_default();
    format!("the {} mount {}{from}", mount.filesystem, mount.path)
}
