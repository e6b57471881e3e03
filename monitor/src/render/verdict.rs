//! A finding's summary and advice.

use super::types::Finding;
use super::{daemon_verdict, job_verdict, lock_verdict, subjects, wait_verdict, words};
use monitor_core::form::Wording;
use monitor_core::report::verdict::Verdict;

/// `finding` has everything but its wording.
pub fn wording(verdict: &Verdict, finding: &Finding) -> Wording {
    let (summary, advice) = match verdict {
        Verdict::Crash { holds_traced } => crash(finding, *holds_traced),
        Verdict::Deadlock { roots } => lock_verdict::deadlock(finding, *roots),
        Verdict::AbandonedLock { roots } => lock_verdict::abandoned_lock(finding, *roots),
        Verdict::LongHold { roots, holder_is_idle, outlook, awaits_own_process } => {
            lock_verdict::long_hold(finding, *roots, *holder_is_idle, *outlook, *awaits_own_process)
        }
        Verdict::Starvation { roots, by_readers } => {
            lock_verdict::starvation(finding, *roots, *by_readers)
        }
        Verdict::Convoy { roots } => lock_verdict::convoy(finding, *roots),
        Verdict::StuckWait => lock_verdict::stuck_wait(finding),
        Verdict::LockOrder { by_class, may_be_reused } => {
            lock_verdict::lock_order(finding, *by_class, *may_be_reused)
        }
        Verdict::Overload { backlog, in_service } => {
            daemon_verdict::overload(finding, *backlog, *in_service)
        }
        Verdict::Stalled { cause, predecessor } => {
            daemon_verdict::stalled(finding, cause, *predecessor)
        }
        Verdict::CpuConfinement { ranks, holders } => {
            return job_verdict::cpu_confinement(finding, ranks, holders);
        }
        Verdict::MpiHang { difference, preloaded } => {
            return job_verdict::mpi_hang(finding, difference.as_ref(), preloaded);
        }
        Verdict::WaitCycle { roots, objects } => wait_verdict::cycle(finding, *roots, objects),
        Verdict::NoWaker { roots, objects, in_fork } => {
            wait_verdict::no_waker(finding, *roots, objects, *in_fork)
        }
        Verdict::CopiedByFork => wait_verdict::copied_by_fork(finding),
        Verdict::HolderProcessGone => wait_verdict::holder_process_gone(finding),
        Verdict::CannotEnd => wait_verdict::cannot_end(finding),
        Verdict::PoolExhausted { requests } => wait_verdict::pool_exhausted(finding, *requests),
        Verdict::MountStalled { mount, server, is_stopped } => {
            wait_verdict::mount_stalled(finding, mount, server.as_ref(), *is_stopped)
        }
        Verdict::PeerStopped { object } => wait_verdict::peer_stopped(finding, object),
        Verdict::Withheld => withheld(finding),
    };
    let signal = finding
        .signal
        .as_ref()
        .filter(|_| !matches!(verdict, Verdict::Crash { .. } | Verdict::CannotEnd));
    let crashed = signal.map(|it| {
        format!("The process has crashed: one of these threads is in the handler of {}.", it.name)
    });
    Wording { summary, advice, explanation: crashed.into_iter().collect() }
}

fn crash(finding: &Finding, holds_traced: bool) -> (String, String) {
    let (Some(signal), Some(thread)) = (&finding.signal, finding.culprits.first()) else {
        return withheld(finding);
    };
    let frames = thread.stack.as_ref().map_or(&[][..], |it| &it.frames);
    let throw = frames
        .iter()
        .position(|it| matches!(it.function.as_deref(), Some("__cxa_throw" | "__cxa_rethrow")));
    let thrower = throw
        .filter(|_| signal.name == "SIGABRT")
        .and_then(|at| frames[at + 1..].iter().find(|it| !it.is_library_or_wrapper()));
    let place = match (thrower, thread.stack.as_ref().and_then(|stack| stack.site())) {
        (Some(site), _) => format!(" on an uncaught exception, thrown in {}", site.name()),
        (None, Some(site)) => format!(" in {}", site.name()),
        (None, None) => String::new(),
    };
    let mut summary = match (signal.sender, signal.address) {
        (Some(pid), _) => format!("killed by {} from pid {pid}", signal.name),
        (_, Some(address)) => format!("died of {} at address {address:#x}{place}", signal.name),
        _ => format!("died of {}{place}", signal.name),
    };
    if !thread.holds.is_empty() {
        let locks = words::list(thread.holds.iter().map(|hold| &hold.lock.name), 3);
        summary += &format!(", while thread {} held {locks}", thread.id.tid);
    }
    let mut advice = String::from(match signal.sender {
        Some(_) => "the signal came from outside, so the thread that took it may not be at fault.",
        None => "keep this report for whoever maintains the program.",
    });
    if !holds_traced {
        advice += " Which locks were held is unknown; --probes locks or --deep records that.";
    }
    (summary, advice)
}

fn withheld(finding: &Finding) -> (String, String) {
    let own = words::count(finding.culprits.len() + finding.victims.len(), "thread");
    let age = words::seconds(finding.blocked_seconds);
    (
        format!("it involves {own} of yours and {}, for {age}", subjects::ANOTHER_USERS),
        "only root may see the other side; ask an administrator to inspect this process.".into(),
    )
}
