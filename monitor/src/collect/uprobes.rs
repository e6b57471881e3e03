//! Decides where each process is probed, and keeps that up with its code.

use super::program::Program;
use super::target::Target;
use super::tools::Tools;
use crate::probes::tracer::{Plan, Point, Status, Tracer};
use crate::probes::{Kernel, Level};
use crate::process::table;
use crate::symbols::{FunctionSites, Site};
use crate::workloads::{Levels, RequestLayout, Requests};
use anyhow::Result;
use itertools::Itertools;
use monitor_core::observation::libc::Libc;
use monitor_core::observation::note::Note;
use monitor_ebpf::holds::action::*;
use monitor_ebpf::holds::mode::{MUTEX, READ, SPIN, WRITE};
use monitor_ebpf::holds::{Cookie, LockSet};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Processes that have uprobes at once.
const MAX_TRACED: usize = 64;
const ATTACH_DEADLINE: Duration = Duration::from_secs(10);
/// How soon a library that has been loaded, or a new program, is noticed.
const CODE_TTL: Duration = Duration::from_millis(500);

/// A function, with what it does and to which kind of lock or which lock set.
type Hook<'a> = (&'a str, u8, u8);

/// The most often called come last.
const PTHREAD: [Hook; 25] = [
    ("pthread_spin_init", INIT, SPIN),
    ("pthread_spin_trylock", TRY, SPIN),
    ("pthread_rwlock_init", INIT, WRITE),
    ("pthread_rwlock_destroy", DESTROY, WRITE),
    ("pthread_rwlock_timedrdlock", TRY, READ),
    ("pthread_rwlock_clockrdlock", TRY, READ),
    ("pthread_rwlock_tryrdlock", TRY, READ),
    ("pthread_rwlock_timedwrlock", TRY, WRITE),
    ("pthread_rwlock_clockwrlock", TRY, WRITE),
    ("pthread_rwlock_trywrlock", TRY, WRITE),
    ("pthread_mutex_timedlock", TRY, MUTEX),
    ("pthread_mutex_clocklock", TRY, MUTEX),
    ("pthread_cond_clockwait", CONDITION_WAIT, MUTEX),
    ("pthread_cond_timedwait", CONDITION_WAIT, MUTEX),
    ("pthread_cond_wait", CONDITION_WAIT, MUTEX),
    ("pthread_mutex_init", INIT, MUTEX),
    ("pthread_mutex_destroy", DESTROY, MUTEX),
    ("pthread_mutex_trylock", TRY, MUTEX),
    ("pthread_spin_lock", LOCK, SPIN),
    ("pthread_spin_unlock", UNLOCK, SPIN),
    ("pthread_rwlock_rdlock", LOCK, READ),
    ("pthread_rwlock_wrlock", LOCK, WRITE),
    ("pthread_rwlock_unlock", UNLOCK, WRITE),
    ("pthread_mutex_lock", LOCK, MUTEX),
    ("pthread_mutex_unlock", UNLOCK, MUTEX),
];

pub fn maintain(tools: &mut Tools, targets: &mut BTreeMap<u32, Target>) -> Result<()> {
    let Some(level) =
        tools.kernel.as_ref().map(|it| it.options.level).filter(|it| *it >= Level::Locks)
    else {
        return Ok(());
    };
    let mut traced = targets.values().filter(|target| target.probing.is_on()).count();
    for (pid, target) in targets.iter_mut().filter(|(_, target)| !target.process.followed) {
        let failure = target.probing.status().failure;
        if (target.gone.is_some() || failure.is_some())
            && let Some(tracer) = target.probing.tracer.take()
        {
            target.probing.ended = Status { failure: None, ..tracer.status() };
            if let Some(failure) = failure.filter(|_| table::is_alive(target.memory().tid)) {
                tools.note(Note::CannotProbe { pid: *pid, cause: failure });
            }
        }
        target.refresh_after(CODE_TTL, tools);
        let anchor = target.memory().tid;
        let is_planned = |(program, through): &(Arc<Program>, u32)| {
            Arc::ptr_eq(program, &target.program) && *through == anchor
        };
        if target.gone.is_some() || target.probing.planned.as_ref().is_some_and(is_planned) {
            continue;
        }
        target.probing.planned = Some((target.program.clone(), anchor));
        let plan = plan(tools, target, level);
        match (&target.probing.tracer, &mut tools.kernel) {
            (Some(tracer), _) => tracer.replan(plan),
            _ if plan.points.is_empty() && level == Level::Deep => {
                tools.note(Note::NoPthreadFunctions { pid: *pid })
            }
            _ if plan.points.is_empty() => {}
            (None, Some(kernel)) if traced < MAX_TRACED => {
                match Tracer::start(kernel, *pid, plan) {
                    Ok(tracer) => (target.probing.tracer, traced) = (Some(tracer), traced + 1),
                    Err(error) => {
                        tools.note(Note::CannotUseUprobes { cause: format!("{error:#}") })
                    }
                }
            }
            _ => tools.note(Note::TooManyProbed { limit: MAX_TRACED }),
        }
    }
    let is_traced = targets.values().any(|target| target.probing.is_on());
    tools.kernel.as_mut().filter(|_| !is_traced).map_or(Ok(()), Kernel::sample_waits)
}

pub fn await_attached(targets: &BTreeMap<u32, Target>) {
    let deadline = Instant::now() + ATTACH_DEADLINE;
    let is_starting = |target: &Target| target.probing.is_on() && !target.probing.status().started;
    while targets.values().any(is_starting) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn plan(tools: &mut Tools, target: &Target, level: Level) -> Plan {
    let program = &target.program;
    let mut plan = Plan { anchor: target.memory().tid, ..Plan::default() };
    let mut hooks: Vec<Hook> = Vec::new();
    if let Some(profile) = &program.profile {
        if let Some(requests) = &profile.requests
            && let Some(layout) = request_layout(tools, target, requests)
        {
            hooks.push((&requests.function, BEGIN_REQUEST, 0));
            plan.request_offsets = (layout.type_offset, layout.user_offset);
        }
        // The pthread probes see these same locks.
        for (index, array) in program.lock_arrays.iter().enumerate().filter(|_| level < Level::Deep)
        {
            let set = &profile.lock_sets[array.set];
            hooks.extend([
                (set.lock.as_str(), LOCK_SET, index as u8),
                (&set.unlock, UNLOCK_SET, index as u8),
            ]);
            let by_pointer = (set.levels == Levels::ByPointer).into();
            plan.sets.push(LockSet {
                address: array.address,
                count: array.names.len() as u32,
                by_pointer,
            });
        }
    }
    if level == Level::Deep && program.libc != Libc::Other {
        hooks.extend(PTHREAD);
    }
    if hooks.is_empty() {
        return plan;
    }
    // x86_64's spin lock has one function for init and unlock, which must count as the unlock.
    let names = hooks.iter().rev().map(|(name, _, _)| *name).collect_vec();
    let modules = tools.symbols.probe_sites(&target.space, &names);
    let has = |name: &str| modules.iter().flat_map(|it| &it.functions).any(|it| it.name == name);
    for (index, &(name, action, detail)) in hooks.iter().enumerate() {
        // Locks that are seen taken and never released would become false holders.
        if action == LOCK_SET && !has(hooks[index + 1].0) {
            continue;
        }
        for module in &modules {
            let Some(function) = module.functions.iter().find(|function| function.name == name)
            else {
                continue;
            };
            plan.points.extend(sites(function, action, detail).map(|(site, action)| Point {
                file: module.file.clone(),
                place: (module.key.0, module.key.1, site.file_offset),
                emulated: site.emulated,
                cookie: Cookie { action, detail, stack_bytes: site.stack_bytes as u16, cost: 0 },
            }));
        }
    }
    plan
}

/// The layout for the running version, if the function that serves requests reads those fields.
/// A vendor's patch can move them without changing the version.
fn request_layout(
    tools: &mut Tools,
    target: &Target,
    requests: &Requests,
) -> Option<RequestLayout> {
    // Not every program of a profile has the function, and none has a version before its plugins load.
    tools.symbols.lookup(&target.space, &requests.function)?;
    let version = target.program.version?;
    let reads = tools.symbols.argument_reads(&target.space, &requests.function);
    let fits = |it: &RequestLayout| {
        reads.contains(&(it.type_offset.into(), 2)) && reads.contains(&(it.user_offset.into(), 4))
    };
    let layout = requests.layout(version);
    let fitting = layout.filter(fits);
    if fitting.is_none() {
        let process = target.process.name.clone();
        tools.note(Note::NoRequestLayout { process, version, mismatch: layout.is_some() });
    }
    fitting
}

/// A read or spin lock's memory does not say who has it, so its try forms are probed on return too.
fn sites(function: &FunctionSites, action: u8, mode: u8) -> impl Iterator<Item = (Site, u8)> {
    let needs_result = action == TRY && (mode == READ || mode == SPIN);
    let exits = function.exits.iter().filter(move |_| needs_result);
    exits.map(|exit| (*exit, RESULT)).chain([(function.entry, action)])
}
