//! No hold is long, but the queue is.

use super::evidence;
use super::finding::{Finding, Kind, SlowSection};
use super::jams::Jam;
use crate::model::history::Section;
use crate::model::snapshot::Snapshot;

pub fn explain(snapshot: &Snapshot, jam: &Jam) -> Finding {
    let mut finding = evidence::gather(snapshot, jam, Kind::Convoy);
    let sections = jam.roots.first().map_or(&[][..], |lock| &snapshot.histories[lock].sections);
    finding.slow_section = slow_section(sections);
    let (lock, waiting) = (evidence::root_names(&finding, jam), evidence::waiting(&finding));
    finding.summary = format!("{waiting} in a queue that takes {lock} one by one");
    finding.summary += &section_clause(&finding);
    finding.advice =
        "the queue moves, but too slowly. Shorten the work done under the lock, or send less of it."
            .into();
    finding
}

pub fn slow_section(sections: &[Section]) -> Option<SlowSection> {
    sections.first().map(|section| SlowSection {
        stack: section.stack.clone(),
        doing: section.doing.as_ref().map(|doing| doing.words.clone()),
        work: section.work.clone(),
        seen: section.looks,
        looks: sections.iter().map(|section| section.looks).sum(),
    })
}

/// A convoy is best described by its longest queue, not by its last stragglers, and its slow
/// section by the most looks.
pub fn continuation(before: Finding, now: Finding) -> Finding {
    if now.victims.len() >= before.victims.len() {
        return Finding { id: before.id, ..now };
    }
    let mut longest = before;
    longest.blocked_seconds = longest.blocked_seconds.max(now.blocked_seconds);
    let looks = |finding: &Finding| finding.slow_section.as_ref().map(|section| section.looks);
    if looks(&now) > looks(&longest) {
        let queue = longest.summary.trim_end_matches(&section_clause(&longest));
        longest.summary = format!("{queue}{}", section_clause(&now));
        longest.slow_section = now.slow_section;
    }
    longest
}

pub fn section_clause(finding: &Finding) -> String {
    let Some(section) = &finding.slow_section else { return String::new() };
    let named = section.stack.own_frames().iter().find_map(|frame| frame.function.as_ref());
    let place = named.map(|function| format!(" in {function}")).unwrap_or_default();
    let who = if finding.locks.is_empty() { "those at work are" } else { "the holder is" };
    format!("; {who} mostly {}{place}", section.doing.as_deref().unwrap_or("busy"))
}
