//! Reports as one page that works offline, and without scripts.
//!
//! The templates escape all text, and the page's policy forbids loading anything.

mod flame;
mod graph;
mod ranks;
mod threads;
mod timeline;
mod wait_graph;

use self::threads::Budget;
use super::escape::printable;
use super::types::{Finding, Moment, Report};
use super::{core_text, finding_text, job_text, text, words};
use itertools::Itertools;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use monitor_core::report::finding::Kind;

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; base-uri 'none'; form-action 'none'";
const MAX_FINDINGS: usize = 50;
const MAX_JOBS: usize = 8;
const MAX_NOTES: usize = 100;

/// One report, with what an incident adds to it.
pub struct Part<'a> {
    pub report: &'a Report,
    pub heading: Vec<String>,
    pub history: &'a [Moment],
}

/// One conclusion, as it stands at the top of the page.
struct Verdict {
    /// As the text report starts: "DEADLOCK  solver (4117)  2 threads ...".
    headline: String,
    explanation: Vec<String>,
    next: Option<String>,
    is_finding: bool,
    /// The ID of the section with its evidence.
    section: Option<String>,
}

impl<'a> From<&'a Report> for Part<'a> {
    fn from(report: &'a Report) -> Self {
        Self { report, heading: Vec::new(), history: &[] }
    }
}

pub fn page(parts: &[Part]) -> String {
    let verdicts = parts.iter().enumerate().flat_map(|(index, it)| verdicts(index, it.report));
    let (verdicts, budget) = (verdicts.collect_vec(), &mut Budget::default());
    let title =
        verdicts.first().map_or("lockmon".into(), |it| it.headline.split("  ").take(2).join(": "));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                main {
                    @for (index, verdict) in verdicts.iter().enumerate() {
                        (verdict_block(verdict, index == 0))
                    }
                    @for line in parts.iter().flat_map(|it| &it.heading) { p.quiet { (line) } }
                    (toolbar())
                    @for (index, part) in parts.iter().enumerate() { (evidence(index, part, budget)) }
                }
                footer.quiet {
                    "Made by lockmon " (env!("CARGO_PKG_VERSION")) ". Stacks read from the innermost call outwards."
                }
                script { (PreEscaped(include_str!("page.js"))) }
            }
        }
    };
    // Characters that reorder text would mislead in a page as in a terminal.
    page.into_string().lines().map(|line| printable(line) + "\n").collect()
}

fn verdicts(part: usize, report: &Report) -> Vec<Verdict> {
    let plain = |headline, explanation, section| Verdict {
        headline,
        explanation,
        next: None,
        is_finding: false,
        section,
    };
    let findings =
        report.findings.iter().take(MAX_FINDINGS).enumerate().map(|(index, it)| Verdict {
            headline: finding_text::headline(it),
            explanation: it
                .verdict
                .explanation
                .iter()
                .cloned()
                .chain(finding_text::message(it))
                .collect(),
            next: Some(it.verdict.advice.clone()),
            is_finding: true,
            section: Some(format!("f{part}-{index}")),
        });
    let jobs = job_text::not_hung(report).take(MAX_JOBS).enumerate().map(|(index, job)| {
        let (headline, reason) = job_text::status(job);
        plain(headline, vec![reason], Some(format!("j{part}-{index}")))
    });
    let mut all = findings.chain(jobs).collect_vec();
    if all.is_empty() {
        let next = report.core.as_ref().and_then(core_text::advice).map(String::from);
        all.push(Verdict { next, ..plain(text::all_clear(report), Vec::new(), None) });
    }
    let hidden = report.findings.len().saturating_sub(MAX_FINDINGS);
    all.extend((hidden > 0).then(|| {
        plain(
            format!("MORE  {}; --json has them all", words::count(hidden, "further finding")),
            Vec::new(),
            None,
        )
    }));
    all.extend(job_text::silent_nodes(report).map(|line| plain(line, Vec::new(), None)));
    all
}

fn verdict_block(verdict: &Verdict, is_first: bool) -> Markup {
    let (kind, rest) = verdict.headline.split_once("  ").unwrap_or(("", &verdict.headline));
    let (subject, summary) = rest.split_once("  ").unwrap_or(("", rest));
    html! {
        section.verdict.finding[verdict.is_finding] {
            p.subject { strong.kind { (kind) } " " (subject) }
            @if is_first { h1 { (summary) } } @else { h2 { (summary) } }
            @for sentence in &verdict.explanation { p { (sentence) } }
            @if let Some(next) = &verdict.next { p.next { strong { "Next: " } (with_code(next)) } }
            @if kind.contains("inferred") {
                p.quiet { "Inferred: one step of this diagnosis is reasoned rather than read." }
            }
            @if let Some(section) = verdict.section.as_ref().filter(|_| !is_first) {
                a href={ "#" (section) } { "Evidence" }
            }
        }
    }
}

/// Advice quotes commands in backticks.
fn with_code(advice: &str) -> Markup {
    html! {
        @for (index, piece) in advice.split('`').enumerate() {
            @if index % 2 == 1 { code { (piece) } } @else { (piece) }
        }
    }
}

fn toolbar() -> Markup {
    html! {
        div #toolbar hidden {
            input #search type="search" placeholder="Search threads and stacks (press /)" aria-label="Search threads and stacks";
            output #matches for="search" {}
            button #theme type="button" { "Light or dark" }
        }
    }
}

fn evidence(index: usize, part: &Part, budget: &mut Budget) -> Markup {
    let report = part.report;
    let held =
        report.core.iter().flat_map(|core| &core.held).map(|it| core_text::as_finding(report, it));
    html! {
        @for (number, finding) in report.findings.iter().take(MAX_FINDINGS).enumerate() {
            (finding_section(&format!("f{index}-{number}"), finding, report.findings.len() > 1, budget))
        }
        @for (number, held) in held.take(MAX_FINDINGS).enumerate() {
            (finding_section(&format!("h{index}-{number}"), &held, false, budget))
        }
        @for (number, job) in job_text::not_hung(report).take(MAX_JOBS).enumerate() {
            section id={ "j" (index) "-" (number) } {
                (ranks::section(&format!("j{index}-{number}"), job, &[]))
            }
        }
        @if let Some(lines) = report.core.as_ref().map(core_text::rank_lines).filter(|it| !it.is_empty()) {
            section { h2 { "Where the ranks were" } pre { (lines.join("\n")) } }
        }
        @if let Some(ranking) = &report.contention {
            (timeline::of_ranking(ranking)) (flame::section(ranking))
        }
        (timeline::of_history(part.history))
        (threads::all(report, budget))
        @if !report.notes.is_empty() {
            section {
                h2 { "What could not be seen" }
                ul { @for note in report.notes.iter().take(MAX_NOTES) { li { (note) } } }
            }
        }
    }
}

fn finding_section(
    id: &str,
    finding: &Finding,
    is_one_of_many: bool,
    budget: &mut Budget,
) -> Markup {
    html! {
        section id=(id) {
            @if is_one_of_many { p.part { (finding_text::headline(finding)) } }
            @if let Some(job) = &finding.batch.mpi {
                (ranks::section(id, job, finding.batch.outliers.as_deref().unwrap_or_default()))
            } @else {
                @let cards = threads::cards(id, finding);
                @if finding.kind != Kind::Crash { (wait_graph::section(finding, &cards)) }
                (threads::of_finding(finding, &cards, budget))
            }
        }
    }
}
