//! The evidence of each finding, kept on disk.

mod recorder;
pub mod store;
pub mod text;

use super::role::Audience;
use crate::daemon::notice::Notice;
use crate::process::read_text;
use crate::render::types::{Finding, Moment, Report};
pub use recorder::Recorder;
use serde::{Deserialize, Serialize};
use std::time::SystemTime;

/// The format version of an incident's extra fields. Raised only when an older reader would misread
/// them.
pub const VERSION: u32 = 1;
pub const DEFAULT_FOLDER: &str = "/var/lib/lockmon";

/// Stored as a report with two more fields, so that whatever reads reports reads it too.
#[derive(Serialize)]
pub struct Incident {
    #[serde(rename = "incident")]
    pub head: Head,
    #[serde(flatten)]
    pub report: Report,
    /// The minute before the finding opened.
    pub history: Vec<Moment>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Head {
    pub version: u32,
    /// The time and the finding's ID; also the name of the file.
    pub id: String,
    /// The finding's ID under the monitor that saw it last.
    pub finding: String,
    /// As text, so that a release that lacks this kind can still list it.
    pub kind: String,
    pub summary: String,
    pub target: String,
    pub audience: Audience,
    pub uid: Option<u32>,
    pub node: String,
    pub kernel: String,
    pub monitor: String,
    /// RFC 3339, in UTC.
    pub opened: String,
    /// None if the monitor did not see it clear.
    pub cleared: Option<String>,
    /// The boot, the process and the lock, by which a restarted monitor knows it again.
    pub subject: String,
    /// It may have begun before this monitor first looked at the process.
    pub predates_watch: bool,
}

pub(super) struct Opening<'a> {
    pub notice: &'a Notice,
    pub finding: &'a Finding,
    pub predates_watch: bool,
}

impl Incident {
    pub(super) fn new(opening: &Opening, report: Report, history: Vec<Moment>) -> Self {
        let Opening { notice, finding, predates_watch } = *opening;
        let (system, opened) = (rustix::system::uname(), now());
        let boot = read_text("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let process = report.processes.iter().find(|process| process.pid == finding.pid);
        let start = process.map_or(0, |process| process.start_ticks);
        let locks = finding.locks.iter().map(|lock| &lock.label.name);
        let root = locks.min().filter(|_| finding.orders.is_empty()).unwrap_or(&finding.id);
        let plain = |text: &str| text.replace(|it: char| !it.is_ascii_alphanumeric(), "");
        let head = Head {
            version: VERSION,
            id: format!("{}-{}", plain(&opened), plain(&finding.id)),
            finding: finding.id.clone(),
            kind: finding.kind.word().into(),
            summary: finding.verdict.summary.clone(),
            target: notice.role.target.clone(),
            audience: notice.role.audience,
            uid: notice.role.uid,
            node: crate::process::environment::node_name(),
            kernel: system.release().to_string_lossy().into(),
            monitor: env!("CARGO_PKG_VERSION").into(),
            opened,
            cleared: None,
            subject: format!("{} {} {start} {root}", boot.trim(), finding.pid),
            predates_watch,
        };
        Self { head, report, history }
    }
}

impl Head {
    /// Whether `new` is this incident still going on: in a new kind, or under a new monitor.
    fn goes_on_as(&self, new: &Head, is_from_this_run: bool) -> bool {
        let same_boot = self.subject.split(' ').next() == new.subject.split(' ').next();
        let same_finding = same_boot && self.finding == new.finding;
        self.cleared.is_none()
            && (is_from_this_run && same_finding
                || new.predates_watch && (same_finding || self.subject == new.subject))
    }
}

fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}
