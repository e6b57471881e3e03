//! The pages of a call site, a group of ranks, a finding, an entry of the list, and the notes.

use super::Page;
use crate::render::types::Finding;
use crate::render::{finding_text, subjects, words};
use crate::top::link::RankBy;
use crate::top::picture::{Halt, Picture};
use crate::top::subject::Subject;
use crate::top::text::{Line, Tone};
use crate::top::views::{blame, ranks};
use itertools::Itertools;
use monitor_core::mpi::groups;
use monitor_core::observation::job::JobKey;

const MAX_VARIANTS: usize = 5;

impl Page {
    pub(super) fn site(&mut self, picture: &Picture, basis: RankBy, key: &str) -> Option<()> {
        let candidates = basis.rows(picture).iter().filter(|row| key.starts_with(&row.lock));
        let site = blame::sites(candidates).into_iter().find(|site| site.key == key)?;
        let about = format!("  {}: {}", basis.words(), words::seconds(site.seconds));
        self.line(Line::of(Tone::Name, &site.rows[0].lock).and(Tone::Plain, about));
        for row in site.rows.iter().take(MAX_VARIANTS) {
            let samples = words::count(row.samples as usize, "sample");
            let about = format!(", from {samples}{}", finding_text::work(&row.work));
            self.section(
                Line::of(Tone::Strong, words::seconds(row.seconds)).and(Tone::Plain, about),
            );
            self.stack("in", Some(&row.stack));
        }
        Some(())
    }

    pub(super) fn rank(&mut self, picture: &Picture, key: &JobKey, number: u32) -> Option<()> {
        let (job, _) = ranks::jobs(picture).into_iter().find(|(job, _)| job.key == *key)?;
        let group =
            groups::alike(job).into_iter().find(|it| it.iter().any(|it| it.rank == number))?;
        let (first, numbers) = (group[0], group.iter().map(|rank| rank.rank).collect_vec());
        let nodes = words::list(group.iter().map(|rank| &rank.node).unique(), 3);
        let inferred = if first.inferred { " (inferred)" } else { "" };
        let about =
            format!(" of {} on {nodes}, {}{inferred}", first.process, ranks::state(first.state));
        self.line(Line::of(Tone::Strong, subjects::ranks(&numbers)).and(Tone::Plain, about));
        first.cause.iter().for_each(|cause| self.fact("is", Line::plain(cause)));
        first.library_lock.iter().for_each(|lock| self.fact("lock", Line::plain(lock)));
        for thread in &first.threads {
            let caller = thread.path.iter().position(|step| !step.function.starts_with("MPI_"));
            let width = thread.path.iter().map(|step| step.function.len().min(36)).max();
            for (index, step) in thread.path.iter().enumerate() {
                let tone = if Some(index) == caller { Tone::Code } else { Tone::Plain };
                let source = step.source.iter().chain(&step.preloaded).join(", preloaded ");
                let text = format!("{:1$}  {source}", step.function, width.unwrap_or(0));
                self.fact(if index == 0 { "in" } else { "" }, Line::of(tone, text));
            }
        }
        self.fact("pids", Line::plain(words::list(group.iter().map(|rank| rank.pid), 32)));
        let hangs = picture.report.findings.iter();
        for hang in hangs.filter(|it| it.batch.mpi.as_ref().is_some_and(|it| it.key == *key)) {
            self.section(Line::plain(hang.verdict.explanation.join(" ")));
            self.line(Line::plain(format!("Next: {}", hang.verdict.advice)));
        }
        if job.partial {
            let advice = "Some ranks are not in sight; `monitor job ID` asks every node.";
            self.section(Line::plain(advice));
        }
        Some(())
    }

    pub(super) fn finding(&mut self, picture: &Picture, id: &str) -> Option<()> {
        let open = picture.report.findings.iter().find(|finding| finding.id == id);
        let cleared = || picture.tables.cleared.iter().find(|finding| finding.id == id);
        let finding = open.or_else(cleared)?;
        if open.is_none() {
            self.line(Line::of(Tone::Good, "This has cleared."));
        }
        self.explain(finding);
        Some(())
    }

    pub(super) fn entry(&mut self, picture: &Picture, subject: &Subject) -> Option<()> {
        let entry = picture.entries.iter().find(|entry| entry.subject == *subject)?;
        let about = format!("  pid {}", words::list(&entry.pids, 8));
        self.line(Line::of(Tone::Name, &entry.name).and(Tone::Plain, about));
        entry.findings.iter().for_each(|finding| self.explain(finding));
        if entry.findings.is_empty() {
            self.line(Line::plain("Enter shows its locks and threads, and times its waits."));
        }
        Some(())
    }

    pub(super) fn notes(&mut self, picture: &Picture) {
        self.line(Line::of(Tone::Strong, "What could not be seen, or was lost"));
        if let Some(Halt::Trouble(trouble)) = &picture.halt {
            self.section(Line::of(Tone::Bad, trouble));
        } else if picture.report.notes.is_empty() {
            self.section(Line::plain("There is no note."));
        }
        picture.report.notes.iter().for_each(|note| self.section(Line::plain(note)));
    }

    fn explain(&mut self, finding: &Finding) {
        // In brief, the banner or the row has the headline.
        let lines = finding_text::lines_with_indents(finding).into_iter().enumerate();
        for (index, (line, indent)) in lines.skip(self.is_brief.into()) {
            match index {
                0 => self.line(Line::of(Tone::Bad, line)),
                _ if self.is_brief && line.is_empty() => {}
                _ => match indent {
                    Some(indent) => self.lines.push((Line::plain(line), indent)),
                    None => self.line(Line::plain(line)),
                },
            }
        }
    }
}
