//! One thread: what it does, where, and what it holds.

use super::Page;
use crate::render::types::ThreadFacts;
use crate::render::{finding_text, words};
use crate::top::picture::{Picture, is_gone};
use crate::top::text::{Line, Tone};
use crate::top::views::locks::access;
use monitor_core::observation::ids::ThreadId;

impl Page {
    pub(super) fn thread(&mut self, picture: &Picture, id: ThreadId) -> Option<()> {
        let thread = picture.thread(id);
        let mut holders = picture.tables.locks.iter().flat_map(|lock| &lock.holders);
        let facts = thread.map(|it| &it.facts).or_else(|| holders.find(|it| it.id == id))?;
        let state = match thread.map(|it| (it.state.as_str(), it.seconds)) {
            None if is_gone(facts) => ", gone".into(),
            None | Some(("", _)) => String::new(),
            Some((state, None)) => format!(", {state}"),
            Some((state, Some(seconds))) => format!(", {state} for {}", words::seconds(seconds)),
        };
        let heading =
            Line::of(Tone::Strong, format!("Thread {} {}", id.tid, facts.name).trim_end())
                .and(Tone::Plain, format!(", in pid {}{state}", id.pid))
                .and(Tone::Bad, if picture.is_culprit(id) { "  CULPRIT" } else { "" });
        self.line(heading);
        self.activity(facts);
        if !is_gone(facts) {
            self.stack("now in", facts.stack.as_deref());
        }
        for hold in &facts.holds {
            let at_least = if hold.taken_at.is_some() { "" } else { "at least " };
            let age =
                format!("{} for {at_least}{}", access(hold.access), words::seconds(hold.seconds));
            self.fact("holds", Line::of(Tone::Name, &hold.lock.name).and(Tone::Plain, age));
            if hold.taken_at.is_some() {
                self.stack("taken in", hold.taken_at.as_deref());
            }
        }
        Some(())
    }

    pub(super) fn activity(&mut self, thread: &ThreadFacts) {
        let work = Line::plain(finding_text::work(&thread.work));
        match (&thread.wants, &thread.doing) {
            (Some(want), _) => {
                let lock =
                    Line::of(Tone::Name, &want.lock.name).and(Tone::Plain, access(want.access));
                self.fact("wants", lock.then(work));
            }
            (None, Some(doing)) => self.fact("is", Line::plain(doing).then(work)),
            (None, None) => {}
        }
        thread.awaits.iter().for_each(|it| self.fact("needs", Line::plain(it)));
    }
}
