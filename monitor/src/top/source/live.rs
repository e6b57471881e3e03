//! Pictures from our own probes.

use super::process_scan::ProcessScan;
use super::trend::Trends;
use super::{Source, tables};
use crate::collect::detail::Detail;
use crate::probes::Level;
use crate::process::clock;
use crate::render::convert::ToText;
use crate::session::Session;
use crate::top::picture::{Cost, Halt, Origin, Picture};
use crate::top::subject::Subject;
use anyhow::Result;
use monitor_core::Time;
use std::collections::BTreeSet;
use std::mem::take;
use std::time::Duration;

/// How soon a job's new step is noticed. Forks are followed at once.
const SCAN_PERIOD: Duration = Duration::from_secs(3);
const MAX_CLEARED: usize = 50;

pub struct Live {
    pub level: Level,
    session: Session,
    subject: Subject,
    process_scan: ProcessScan,
    notes: Vec<String>,
    trends: Trends,

    last_scan: Time,
    /// At the last picture: the time, and the CPU time of the uprobes and of the monitor.
    spent: [Duration; 3],
    last: Option<Picture>,
}

impl Live {
    pub fn new(
        session: Session,
        level: Level,
        subject: Subject,
        process_scan: ProcessScan,
        notes: Vec<String>,
    ) -> Self {
        let now = clock::now();
        Self {
            level,
            session,
            subject,
            process_scan,
            notes,
            trends: Trends::default(),

            last_scan: now,
            spent: [now, Duration::ZERO, clock::process_time()],
            last: None,
        }
    }

    pub fn add(&mut self, pids: Vec<u32>) {
        let watched = self.watched();
        let new = pids.into_iter().filter(|pid| !watched.contains(pid));
        new.for_each(|pid| self.session.host.add(pid));
    }

    pub fn has_processes(&self) -> bool {
        !self.session.is_over()
    }

    /// Takes over the processes, figures and findings of a watch at another level.
    pub fn take_over(&mut self, old: &mut Live) {
        self.add(old.watched().into_iter().collect());
        self.session.engine.take_over(&mut old.session.engine);
        self.trends = take(&mut old.trends);
        self.last = old.last.take();
    }

    pub fn zero(&mut self) {
        self.session.engine.reset_totals();
        self.trends = Trends::default();
    }

    fn watched(&self) -> BTreeSet<u32> {
        self.session.host.watched().map(|process| process.pid).collect()
    }

    fn cost(&mut self) -> Cost {
        let (engine, probes) = (&self.session.engine, self.session.engine.snapshot().seen.probes);
        let coverage = probes.uprobes;
        let now = [clock::now(), coverage.cost, clock::process_time()];
        let before = std::mem::replace(&mut self.spent, now);
        let [span, uprobes, own] = [0, 1, 2].map(|it| now[it].saturating_sub(before[it]));
        let lost = [probes.lost_events, probes.lost_waits, probes.lost_holds];
        Cost {
            level: self.level,
            uprobe_share: uprobes.div_duration_f64(span),
            own_share: own.div_duration_f64(span),
            lost: lost.iter().sum::<u64>() + engine.contention().dropped,
            gaps: coverage.gaps,
        }
    }

    /// The last picture stays, and gains what the end revealed, such as a crash.
    fn final_picture(&mut self) -> Result<Picture> {
        self.session.step(Detail::Locks)?;
        let untitled = || Picture { title: self.subject.words(), ..Picture::default() };
        let mut picture = self.last.take().unwrap_or_else(untitled);
        let findings = &mut picture.report.findings;
        for finding in self.session.engine.ledger().open().to_text() {
            if findings.iter().all(|known| known.id != finding.id) {
                findings.push(finding);
            }
        }
        findings.sort_by_key(|finding| finding.rank());
        Ok(Picture { halt: Some(Halt::Exited), undecided: false, ..picture })
    }
}

impl Source for Live {
    fn poll(&mut self) -> Result<bool> {
        let is_due = clock::now() - self.last_scan > SCAN_PERIOD || self.session.is_over();
        if matches!(self.subject, Subject::Job(_)) && is_due {
            let members = self.process_scan.members(&self.subject);
            self.add(members);
            self.last_scan = clock::now();
        }
        Ok(!self.session.step(Detail::Locks)?.is_empty() || self.session.is_over())
    }

    fn picture(&mut self) -> Result<Picture> {
        // Unwinding every thread for the first time should not hold up the first frame.
        if self.last.is_some() {
            self.session.step(Detail::AllThreads)?;
        }
        if self.session.is_over() {
            return self.final_picture();
        }
        let cost = self.cost();
        let engine = &self.session.engine;
        let undecided = engine.pending(|_| true).is_some();
        let mut report = engine.report(engine.ledger().open());
        report.contention = (self.level > Level::Look).then(|| engine.ranking());
        let mut report = report.to_text();
        report.notes.extend(self.notes.iter().cloned());
        self.trends.advance(engine.snapshot(), engine.contention());
        let mut tables = tables::of(engine.snapshot(), engine.contention(), &self.trends);
        let all = engine.ledger().all().into_iter();
        let cleared = all.filter(|it| report.findings.iter().all(|open| open.id != it.id));
        tables.cleared = cleared.take(MAX_CLEARED).map(|finding| finding.to_text()).collect();
        let (title, origin) = (tables::title(&self.subject, &report), Origin::Probes(cost));
        let picture = Picture { title, origin, undecided, report, tables, ..Picture::default() };
        Ok(self.last.insert(picture).clone())
    }

    fn live(&mut self) -> Option<&mut Live> {
        Some(self)
    }
}
