//! No hold is long, but the queue is.

use super::common;
use crate::graph::blocked_groups::BlockedGroup;
use crate::history::lock::Section;
use crate::history::snapshot::Snapshot;
use crate::report::finding::{Finding, Kind, SlowSection};
use crate::report::verdict::Verdict;

pub fn explain(snapshot: &Snapshot, group: &BlockedGroup) -> Finding {
    let sections = group.roots.first().map_or(&[][..], |lock| &snapshot.histories[lock].sections);
    let verdict = Verdict::Convoy { roots: group.roots.len() };
    Finding {
        slow_section: slow_section(sections),
        ..common::gather(snapshot, group, Kind::Convoy, verdict)
    }
}

pub fn slow_section(sections: &[Section]) -> Option<SlowSection> {
    sections.first().map(|section| SlowSection {
        stack: section.stack.clone(),
        doing: section.doing.clone(),
        work: section.work.clone(),
        seen: section.looks,
        looks: sections.iter().map(|section| section.looks).sum(),
    })
}
