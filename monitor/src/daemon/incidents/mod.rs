//! The evidence of each finding, kept on disk.

mod recorder;
pub mod shared_folder;
pub mod store;
pub mod text;

use super::role::{Audience, JOB};
use crate::daemon::notice::Notice;
use crate::process::read_text;
use crate::render::job_record;
use crate::render::types::{Finding, Moment, Report};
use anyhow::Result;
use monitor_core::job_record::JobRecord;
pub use recorder::Recorder;
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::SystemTime;

/// The format version of an incident's extra fields. Raised only when an older reader would misread
/// them.
pub const VERSION: u32 = 1;
pub const DEFAULT_FOLDER: &str = "/var/lib/lockmon";

/// Stored as a report with two more fields, so that whatever reads reports reads it too.
#[derive(Clone, Serialize, Deserialize)]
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
    /// Only if it is about a whole job. Its report then holds only what the job's owner may see.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<JobRecord>,
}

/// An incident about a whole job.
#[derive(Clone, Serialize, Deserialize)]
pub struct SavedVerdict {
    pub head: Head,
    pub report: Report,
}

pub(super) struct Opening<'a> {
    pub notice: &'a Notice,
    pub finding: &'a Finding,
    pub predates_watch: bool,
}

impl Incident {
    pub(super) fn new(opening: &Opening, report: Report, history: Vec<Moment>) -> Self {
        let Opening { notice, finding, predates_watch } = *opening;
        let process = report.processes.iter().find(|process| process.pid == finding.pid);
        let start = process.map_or(0, |process| process.start_ticks);
        let locks = finding.locks.iter().map(|lock| &lock.label.name);
        let root = locks.min().filter(|_| finding.orders.is_empty()).unwrap_or(&finding.id);
        let head = Head {
            kind: finding.kind.word().into(),
            summary: finding.verdict.summary.clone(),
            target: notice.role.target.clone(),
            audience: notice.role.audience,
            predates_watch,
            ..Head::new(&finding.id, notice.role.uid, &format!("{} {start} {root}", finding.pid))
        };
        Self { head, report, history }
    }
}

impl SavedVerdict {
    pub(super) fn new(record: JobRecord, uid: Option<u32>, report: Report) -> Self {
        let (name, kind) = (format!("job{}", record.id), job_record::kind(&record, &report));
        let mut head = Head::new(&name, uid, &name);
        // A job may have several in one second, and a shared folder has those of all its nodes.
        static SERIAL: AtomicU32 = AtomicU32::new(1);
        head.id += &format!("-{}-{}", plain(&head.node), SERIAL.fetch_add(1, Ordering::Relaxed));
        (head.kind, head.summary) = (kind.into(), job_record::summary(&record, &report));
        Self { head: Head { job: Some(record), ..head }, report }
    }

    pub fn load(path: &Path) -> Result<Self> {
        let Incident { head, report, .. } = store::load(path)?;
        Ok(Self { head, report })
    }

    /// The form in which it is stored and printed.
    pub fn to_incident(&self) -> Incident {
        Incident { head: self.head.clone(), report: self.report.clone(), history: Vec::new() }
    }
}

impl Head {
    fn new(finding: &str, uid: Option<u32>, subject: &str) -> Self {
        let boot = read_text("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let opened = now();
        Self {
            version: VERSION,
            id: format!("{}-{}", plain(&opened), plain(finding)),
            finding: finding.into(),
            kind: String::new(),
            summary: String::new(),
            target: JOB.into(),
            audience: Audience::User,
            uid,
            node: crate::process::environment::node_name(),
            kernel: rustix::system::uname().release().to_string_lossy().into(),
            monitor: env!("CARGO_PKG_VERSION").into(),
            opened,
            cleared: None,
            subject: format!("{} {subject}", boot.trim()),
            predates_watch: false,
            job: None,
        }
    }

    pub fn is_about_job(&self, id: u32) -> bool {
        self.job.as_ref().is_some_and(|job| job.id == id)
    }

    /// Whether `new` is this incident still going on: in a new kind, or under a new monitor.
    fn goes_on_as(&self, new: &Head, is_from_this_run: bool) -> bool {
        let same_boot = self.subject.split(' ').next() == new.subject.split(' ').next();
        let same_finding = same_boot && self.finding == new.finding;
        self.cleared.is_none()
            && (is_from_this_run && same_finding
                || new.predates_watch && (same_finding || self.subject == new.subject))
    }
}

fn plain(text: &str) -> String {
    text.replace(|it: char| !it.is_ascii_alphanumeric(), "")
}

pub(super) fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}
