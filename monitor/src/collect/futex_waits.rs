//! Waits on conditions, semaphores, barriers and futures, which have no owner.

use super::look::Look;
use super::{parties, python, waits};
use monitor_core::Time;
use monitor_core::observation::activity::{IdleWait, PythonWait};
use monitor_core::observation::ids::{LockId, LockKind, ThreadId};
use monitor_core::observation::lock_name::LockName;
use monitor_core::observation::resource::{Futex, Object, Resource, Wakers};
use monitor_core::primitives::runtimes;
use monitor_ebpf::futex;

/// A thread sleeps on a word somewhere within one of these. Which word differs between releases.
const MAX_OBJECT_BYTES: u64 = 48;

/// None if the wait is not understood. Empty for an idle thread of a process that can act.
pub fn resolve(
    look: &mut Look,
    id: ThreadId,
    kind: IdleWait,
    since: Time,
) -> Option<Vec<Resource>> {
    if matches!(kind, IdleWait::Futex | IdleWait::Join) {
        return None;
    }
    let (call, sample) = (look.reading(id)?.syscall?.futex_wait()?, look.sample(id)?);
    let target = look.targets.get_mut(&id.pid)?;
    let lock = target.lock_id(look.tools, call.address);
    let path = target.space.mapping(call.address).map(|it| it.path.clone()).unwrap_or_default();
    let (is_anonymous, is_shared) = (path.starts_with("/dev/zero"), call.op & futex::PRIVATE == 0);
    let runners = (kind == IdleWait::Python(PythonWait::Future))
        .then(|| python::tasks::wakers(look, id))
        .flatten();
    let kind = if runners.is_some() { IdleWait::Python(PythonWait::Task) } else { kind };
    let wakers = match lock {
        _ if let Some(runners) = runners => runners,
        _ if kind == IdleWait::Python(PythonWait::Signal) => Wakers::Unknown,
        _ if look.targets.get(&id.pid)?.is_core() => match is_shared {
            true => Wakers::Unknown,
            false => parties::in_core(look.seen.processes.get(&id.pid)?),
        },
        LockId::Shared { device, inode, .. } if is_shared => {
            parties::sharers(look, id.pid, (device, inode), is_anonymous, since)
        }
        _ => parties::wakers(look, [id.pid], true),
    };
    // Only a holder, or a thread that one joins, has been described by now.
    let is_awaited = look.seen.threads.get(&id)?.doing.is_some();
    let is_shown = matches!(kind, IdleWait::Barrier | IdleWait::Python(PythonWait::Task));
    if wakers.can_act() && !is_shown && !is_awaited {
        return Some(Vec::new());
    }
    let target = look.targets.get_mut(&id.pid)?;
    let size = match kind {
        IdleWait::Barrier | IdleWait::OpenMpPool => {
            let memory = waits::futex_memories(target.memory(), &[call.address]).pop()??;
            Some(runtimes::barrier_size(&memory, &sample.stack, target.program.libc)?)
        }
        _ => None,
    };
    let awaited = target.threads.get(&id.tid).and_then(|state| state.awaited.clone());
    let name = match target.label(look.tools, call.address, LockKind::Foreign).name {
        _ if let Some(it) = &awaited => LockName::Python {
            kind: LockKind::Foreign,
            name: it.name.clone(),
            address: it.object,
            seen_by: id.pid,
        },
        LockName::Symbol { symbol, offset: ..MAX_OBJECT_BYTES } => {
            LockName::Symbol { symbol, offset: 0 }
        }
        name => name,
    };
    // In Python each waiter sleeps on a semaphore of its own.
    let lock = match (lock, awaited) {
        (LockId::Private { pid, .. }, Some(it)) => LockId::Private { pid, address: it.object },
        _ => lock,
    };

    let is_named = is_shared
        && matches!(lock, LockId::Shared { .. })
        && !is_anonymous
        && target.is_linked(call.address);
    Some(vec![Resource {
        object: Object::Futex(Futex { kind, id: lock, name, size, is_named }),
        wakers,
    }])
}
