//! One lock: its holders' stacks, its waiters, who causes its waits, and how long they are.

use super::Page;
use crate::render::types::{LockRow, SiteRow, ThreadFacts};
use crate::render::words;
use crate::top::link::RankBy;
use crate::top::picture::{LockView, Picture, is_gone};
use crate::top::text::{Line, Tone};
use crate::top::views::locks::access;
use crate::top::views::{blame, place};
use itertools::Itertools;
use monitor_core::observation::lock::{Evidence, Place, Presence};
use std::cmp::Reverse;
use std::time::Duration;

const MAX_HOLDERS: usize = 4;
const MAX_GROUPS: usize = 8;
const MAX_SITES: usize = 3;
const BAR_WIDTH: f64 = 40.0;

impl Page {
    pub(super) fn lock(&mut self, picture: &Picture, lock: &LockView) {
        let label = &lock.label;
        let kind = match (label.place, label.address) {
            (Place::Global, Some(address)) => {
                format!("global {} at {address:#x}", label.kind.word())
            }
            (Place::Heap, _) => format!("heap {}", label.kind.word()),
            (Place::Shared, _) => format!("shared {}", label.kind.word()),
            _ => label.kind.word().into(),
        };
        let about = format!("  {kind}, in pid {}", lock.pid);
        self.line(Line::of(Tone::Name, &label.name).and(Tone::Plain, about));
        self.holders(picture, lock);
        self.waiters(picture, lock);
        self.causes(picture, lock);
        lock.figures.iter().for_each(|figures| self.figures(figures));
    }

    fn holders(&mut self, picture: &Picture, lock: &LockView) {
        let alike =
            lock.holders.iter().into_group_map_by(|it| (picture.is_culprit(it.id), &it.stack));
        let groups =
            alike.into_iter().sorted_by_key(|((is_culprit, _), it)| (!is_culprit, it[0].id));
        for (index, ((is_culprit, _), group)) in groups.enumerate() {
            if index == MAX_HOLDERS {
                self.section(Line::plain("The Threads view lists the other readers."));
                break;
            }
            self.holder(group[0], group.len() - 1, is_culprit);
        }
        if lock.unknown_holders > 0 || lock.holders.is_empty() && !lock.waiters.is_empty() {
            let heading = match lock.unknown_holders {
                0 | 1 => "The holder is unknown".into(),
                many => format!("{many} holders are unknown"),
            };
            let why = lock.why_unknown.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            self.section(Line::of(Tone::Strong, heading).and(Tone::Plain, why));
        }
        for (id, reason) in lock.candidates.iter().take(MAX_HOLDERS) {
            self.fact("maybe", Line::plain(format!("{} (inferred), since {reason}", id.tid)));
            self.stack("now in", picture.thread(*id).and_then(|it| it.facts.stack.as_deref()));
        }
    }

    fn holder(&mut self, holder: &ThreadFacts, more: usize, is_culprit: bool) {
        let hold = holder.holds.first();
        let mut about = match hold {
            Some(hold) if hold.seconds > 0.0 => {
                let at_least = if hold.taken_at.is_some() { "" } else { "at least " };
                format!("{} for {at_least}{}", access(hold.access), words::seconds(hold.seconds))
            }
            _ => String::new(),
        };
        for hold in &holder.holds {
            let remarks = [
                (hold.presence == Presence::Exited, "; it has exited"),
                (hold.presence == Presence::InForkParent, "; as of the fork"),
                (hold.presence == Presence::SomeThread, "; or another thread of its process"),
                (hold.known == Evidence::Inferred, "; inferred"),
                (hold.leaked, "; leaked"),
            ];
            about.extend(remarks.into_iter().filter(|it| it.0).map(|it| it.1));
        }
        about.extend((more > 0).then(|| format!("; {more} more alike")));
        let heading = format!("Held by {} {}", holder.id.tid, holder.name);
        let heading = Line::of(Tone::Strong, heading.trim_end()).and(Tone::Plain, about);
        self.section(heading.and(Tone::Bad, if is_culprit { "  CULPRIT" } else { "" }));
        self.activity(holder);
        let taken_at = hold.and_then(|hold| hold.taken_at.as_deref());
        if taken_at.is_some() {
            self.stack("taken in", taken_at);
        } else if !self.is_brief {
            let why = "unknown; deep tracing (d) sees the holds that begin after it";
            self.fact("taken in", Line::plain(why));
        }
        if !is_gone(holder) {
            self.stack("now in", holder.stack.as_deref());
        }
    }

    fn waiters(&mut self, picture: &Picture, lock: &LockView) {
        if lock.waiters.is_empty() {
            let remark = "Nobody waits for it now, so any holder is not looked up.";
            return self.section(Line::of(Tone::Faint, remark));
        }
        self.section(Line::of(Tone::Strong, words::count(lock.waiters.len(), "waiter")));
        let threads = lock.waiters.iter().filter_map(|id| picture.thread(*id));
        let groups = threads.into_group_map_by(|it| place(it.facts.stack.as_deref())).into_iter();
        let mut groups = groups.sorted_by_key(|(_, it)| (Reverse(it.len()), it[0].facts.id));
        for (place, group) in groups.by_ref().take(MAX_GROUPS) {
            let longest = group.iter().filter_map(|it| it.seconds).reduce(f64::max);
            let who = match group[..] {
                [only] => only.facts.id.tid.to_string(),
                _ => words::count(group.len(), "thread"),
            };
            let place = if place.is_empty() { "an unknown stack" } else { &place };
            let longest = longest.map(words::seconds).unwrap_or_default();
            self.fact(&longest, Line::plain(format!("{who} in {place}")));
        }
        let rest: usize = groups.map(|(_, group)| group.len()).sum();
        if rest > 0 {
            self.fact("", Line::plain(format!("{rest} more elsewhere")));
        }
    }

    fn causes(&mut self, picture: &Picture, lock: &LockView) {
        let is_ours = |row: &&SiteRow| {
            lock.label.is(&row.lock_id, &row.lock)
                && row.address.is_none_or(|it| Some(it) == lock.label.address)
        };
        for basis in [RankBy::Caused, RankBy::Held] {
            let sites = blame::sites(basis.rows(picture).iter().filter(is_ours));
            let total: f64 = sites.iter().map(|site| site.seconds).sum();
            if total > 0.0 {
                self.section(Line::of(Tone::Strong, basis.words()).and(Tone::Plain, " (sampled)"));
                let is_brief = std::mem::replace(&mut self.is_brief, true);
                for site in sites.iter().take(MAX_SITES) {
                    let share = format!("{:.0}%", site.seconds / total * 100.0);
                    self.stack(&share, Some(&site.rows[0].stack));
                }
                self.is_brief = is_brief;
            }
        }
    }

    fn figures(&mut self, row: &LockRow) {
        let holds =
            [row.hold_seconds, row.hold_p50_seconds, row.hold_p99_seconds, row.hold_max_seconds];
        let waits = [row.wait_seconds, row.p50_seconds, row.p99_seconds, row.max_seconds];
        for (count, noun, seconds) in [(row.holds, "hold", holds), (row.waits, "wait", waits)] {
            let [total, p50, p99, longest] = seconds.map(words::seconds);
            let spread = format!(", {total} in all; p50 {p50}, p99 {p99}, longest {longest}");
            if count > 0 {
                let heading = Line::of(Tone::Strong, words::count(count as usize, noun));
                let remark = if row.estimated && noun == "wait" { " (estimated)" } else { "" };
                self.section(heading.and(Tone::Plain, spread + remark));
            }
        }
        let most = row.wait_histogram.iter().map(|(_, count)| *count).max().unwrap_or(0);
        for &(micros, count) in &row.wait_histogram {
            let bar = "█".repeat((count as f64 / most as f64 * BAR_WIDTH).ceil() as usize);
            let from =
                format!("  from {:>7} {count:>8} ", words::duration(Duration::from_micros(micros)));
            self.line(Line::plain(from).and(Tone::Name, bar));
        }
    }
}
