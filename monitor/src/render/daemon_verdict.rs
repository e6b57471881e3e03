//! The summary and the advice for a scheduler daemon that does not keep up, or has stalled.

use super::types::Finding;
use super::{activity, lock_verdict, subjects, words};
use monitor_core::observation::activity::ProcessRef;
use monitor_core::observation::resource::Backlog;
use monitor_core::report::finding::Kind;
use monitor_core::report::verdict::StallCause;

pub fn overload(finding: &Finding, backlog: Backlog, in_service: usize) -> (String, String) {
    let summary = format!(
        "{} unread for up to {}, behind {in_service} in service{}",
        words::count(backlog.requests, "request"),
        words::duration(backlog.oldest),
        lock_verdict::section_clause(finding, "those at work are"),
    );
    let advice = match finding.kind {
        Kind::Stalled => "no request is served until these end; fix what they wait for.",
        _ => "the queue moves, but too slowly. Shorten that work, or send less of it.",
    };
    (summary, advice.into())
}

pub fn stalled(
    finding: &Finding,
    cause: &StallCause,
    predecessor: Option<u32>,
) -> (String, String) {
    let (threads, age) = (finding.culprits.len(), words::seconds(finding.blocked_seconds));
    let (mut summary, advice) = match cause {
        StallCause::Suspended(doing) => (
            format!("it is {}, for {age}", activity::phrase(doing)),
            "let it go on: send SIGCONT, detach the debugger, or thaw its cgroup.",
        ),
        StallCause::StoppedService { service, through, stopped_for, has_blocked_thread } => {
            let relation = match through {
                Some(ProcessRef::Named { name, .. }) => {
                    format!("it waits, through its client {name}, for")
                }
                Some(ProcessRef::Withheld) => "it waits, through a client, for".into(),
                None if *has_blocked_thread => "it waits for".into(),
                None => "it cannot work without".into(),
            };
            let (service, age) = (subjects::other_process(service), words::duration(*stopped_for));
            (
                format!("{relation} {service}, which has been stopped for {age}"),
                "continue or restart that process.",
            )
        }
        StallCause::BlockedThread { work } => {
            let Some(first) = finding.culprits.first() else { return Default::default() };
            let who = match work {
                Some(work) => format!("its {work} (thread {})", first.id.tid),
                None => format!("thread {}", first.id.tid),
            };
            (
                format!("{who} is {}, for {age}", first.doing.as_deref().unwrap_or("blocked")),
                "check that file, mount or peer. A restart now may lose unsaved state.",
            )
        }
        StallCause::RequestsWaitForService(service) => {
            let service = subjects::other_process(service);
            (
                format!("all {threads} request threads wait for {service}, for {age}"),
                "inspect that process.",
            )
        }
        StallCause::RequestThreadsUsedUp(doing) => {
            let doing = activity::phrase(doing);
            (
                format!(
                    "all {threads} request threads are used up, most of them {doing}, for {age}"
                ),
                "no new request is served until they end; stop the clients, or fix what they wait for.",
            )
        }
    };
    if let Some(pid) = predecessor {
        summary += &format!("; it is to replace pid {pid}, which serves no request meanwhile");
    }
    (summary, advice.into())
}
