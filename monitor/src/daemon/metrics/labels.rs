//! Label values. Any local user can read them, so they hold no address, path or stack, and no
//! name from a program other than a scheduler daemon.

use crate::daemon::role::OVERFLOW;
use crate::render::escape::printable;
use crate::render::locks;
use monitor_core::observation::lock::Label;
use monitor_core::observation::lock_name::LockName;
use monitor_core::observation::thread::{Task, Work};
use monitor_core::report::finding::Finding;

pub const NONE: &str = "none";
const UNKNOWN: &str = "unknown";
const MAX_LENGTH: usize = 80;

pub fn lock(label: &Label, is_scheduler: bool) -> String {
    public_name(&label.name, is_scheduler).map_or(label.kind.word().into(), |name| tidy(&name))
}

fn public_name(name: &LockName, is_scheduler: bool) -> Option<String> {
    match name {
        LockName::Profile(name) => Some(name.trim_end_matches(" lock").into()),
        LockName::Foreign { lock, name } => {
            Some(format!("{} {}", locks::foreign_lock(*lock), public_name(name, is_scheduler)?))
        }
        _ if !is_scheduler => None,
        LockName::Symbol { offset: 0, .. } | LockName::Stream(_) => Some(locks::name(name)),
        LockName::Libc { lock, address: None } => {
            Some(format!("libc's {}", locks::libc_lock(*lock)))
        }
        _ => None,
    }
}

pub fn activity(work: &Work, is_scheduler: bool) -> String {
    match &work.activity {
        Some(Task::Named(name)) if is_scheduler => tidy(name),
        _ => OVERFLOW.into(),
    }
}

/// A job's ID comes from its owner's environment. Every scheduler's starts with a number, and any
/// other text is given as a digest.
pub fn job_id(id: Option<&str>) -> String {
    match id {
        Some(id) if id.starts_with(|it: char| it.is_ascii_digit()) => id.into(),
        Some(_) => digest(id),
        None => NONE.into(),
    }
}

pub fn digest(text: Option<&str>) -> String {
    format!("{:08x}", crc32fast::hash(text.unwrap_or_default().as_bytes()))
}

/// The innermost function of the program's own, with a name, that the culprit is in.
pub fn function(finding: &Finding, is_scheduler: bool) -> String {
    let section = finding.slow_section.as_ref().map(|section| &section.stack);
    let stack = section.or_else(|| finding.culprits.iter().find_map(|it| it.stack.as_ref()));
    let frames = stack.iter().flat_map(|stack| &stack.frames);
    let name =
        frames.filter(|it| !it.is_library_or_wrapper()).find_map(|it| it.function.as_deref());
    name.filter(|_| is_scheduler).map_or(UNKNOWN.into(), tidy)
}

fn tidy(name: &str) -> String {
    printable(name).chars().take(MAX_LENGTH).collect()
}
