//! What happens when a finding opens and clears: a log line, a count and an incident.

use super::members::Members;
use crate::daemon::incidents::{Incident, Opening};
use crate::daemon::metrics::labels;
use crate::daemon::notice::Notice;
use crate::daemon::{Shared, lock};
use crate::process::clock;
use crate::render::convert::ToText;
use crate::render::escape::printable;
use monitor_core::engine::Engine;
use monitor_core::ledger::Change;
use monitor_core::report::finding::{Finding, Kind};
use monitor_core::report::recent::Recent;
use monitor_core::report::scope;
use std::time::Duration;
use tracing::{info, warn};

/// A finding that began this soon after the first look may be older than that.
const SETTLING: f64 = 3.0;

/// The notice of each open finding that is not muted.
#[derive(Default)]
pub struct Notices(Vec<Notice>);

/// What a notice and an incident are made from.
pub struct Context<'a> {
    pub engine: &'a Engine,
    pub members: &'a Members,
    pub recent: &'a Recent,
    pub shared: &'a Shared,
    pub mute: &'a [Kind],
}

impl Notices {
    pub fn apply(&mut self, change: &Change, context: &Context) {
        let shared = context.shared;
        match change {
            Change::Opened(finding) if !context.mute.contains(&finding.kind) => {
                let notice = notice(finding, context.members);
                log_opened(&notice, finding);
                lock(&shared.metrics).count_opened(&notice);
                shared.incidents.open(|| incident(&notice, finding, context));
                self.0.retain(|it| it.id != notice.id);
                self.0.push(notice);
            }
            // It may have been open under a kind that is not muted.
            Change::Opened(finding) => self.clear(&finding.id, shared),
            Change::Cleared(id) => self.clear(id, shared),
        }
    }

    /// The oldest first.
    pub fn all(&self) -> &[Notice] {
        &self.0
    }

    fn clear(&mut self, id: &str, shared: &Shared) {
        for gone in self.0.extract_if(.., |notice| notice.id == id) {
            let (kind, target) = (gone.kind.word(), &gone.role.target);
            info!(event = "cleared", id, kind, target, pid = gone.pid, "cleared");
            shared.incidents.clear(id);
        }
    }
}

fn notice(finding: &Finding, members: &Members) -> Notice {
    let is_scheduler = |pid: u32| members.role(pid).is_scheduler;
    let pid = members.concerned(finding);
    // A name could otherwise come from a user's process that shares a lock with a daemon.
    let is_public = scope::pids(finding).into_iter().all(is_scheduler);
    let root = finding.locks.first();
    Notice {
        id: finding.id.clone(),
        kind: finding.kind,
        role: members.role(pid),
        pid,
        lock: root.map_or(labels::NONE.into(), |root| labels::lock(&root.label, is_public)),
        function: labels::function(finding, is_public),
    }
}

fn log_opened(notice: &Notice, finding: &Finding) {
    warn!(
        event = "opened",
        id = notice.id,
        kind = notice.kind.word(),
        target = notice.role.target,
        audience = notice.role.audience.word(),
        uid = notice.role.uid,
        pid = notice.pid,
        lock = notice.lock,
        function = notice.function,
        summary = printable(&finding.to_text().verdict.summary),
        "opened"
    );
}

fn incident(notice: &Notice, finding: &Finding, context: &Context) -> Incident {
    let Context { engine, members, recent, .. } = context;
    let mut pids = scope::pids(finding);
    pids.insert(notice.pid);
    let mut report = scope::restrict(engine.report(vec![finding.clone()]), &pids);
    let includes = |pid: u32, _| pids.contains(&pid);
    report.contention = recent.ranking(includes);
    let watched = members.get(notice.pid).map_or(Duration::ZERO, |it| clock::now() - it.since);
    let opening = Opening {
        notice,
        finding: &finding.to_text(),
        predates_watch: finding.kind == Kind::LockOrder
            || finding.blocked_seconds + SETTLING >= watched.as_secs_f64(),
    };
    Incident::new(&opening, report.to_text(), recent.moments(includes).to_text())
}
