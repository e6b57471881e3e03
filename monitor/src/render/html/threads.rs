//! Threads and their stacks, with those that are alike on one card.

use crate::render::types::{Finding, Group, Report, ThreadFacts};
use crate::render::{finding_text, stack_text, words};
use itertools::Itertools;
use maud::{Markup, html};
use monitor_core::observation::stack::{Frame, Stack};
use monitor_core::report::evidence::is_named_for_locking;
use std::cmp::Reverse;

/// Of all the cards on a page.
const MAX_BYTES: usize = 3 << 20;
const MAX_CARDS: usize = 2000;
const MAX_FRAMES: usize = 48;
/// So many of a finding's cards are open at first.
const OPEN_CARDS: usize = 6;

#[derive(Default)]
pub struct Budget {
    bytes: usize,
    cards: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Culprit,
    Candidate,
    Victim,
    Other,
}

pub struct Card<'a> {
    pub id: String,
    pub role: Role,
    /// Never empty.
    pub threads: Vec<&'a ThreadFacts>,
}

impl Budget {
    /// As many cards as fit, and a line for the rest.
    fn spend<T>(&mut self, items: &[T], card: impl Fn(usize, &T) -> Markup) -> Markup {
        let mut shown = Vec::new();
        for (index, item) in items.iter().enumerate() {
            // Each list keeps its first card, however late it comes.
            if index > 0 && (self.bytes > MAX_BYTES || self.cards >= MAX_CARDS) {
                break;
            }
            let card = card(index, item);
            (self.bytes, self.cards) = (self.bytes + card.0.len(), self.cards + 1);
            shown.push(card);
        }
        html! {
            @for card in &shown { (card) }
            @if shown.len() < items.len() {
                p.quiet {
                    (words::count(items.len() - shown.len(), "more group")) " of threads; --json has them all."
                }
            }
        }
    }
}

pub fn cards<'a>(section: &str, finding: &'a Finding) -> Vec<Card<'a>> {
    let alike = |threads: Vec<&'a ThreadFacts>| {
        let groups = threads.into_iter().into_group_map_by(|it| {
            let held = it.holds.iter().map(|hold| (&hold.lock.id, &hold.lock.name)).collect_vec();
            (
                held,
                it.wants.as_ref().map(|want| (&want.lock.id, &want.lock.name)),
                &it.doing,
                &it.work,
                &it.stack,
            )
        });
        groups
            .into_values()
            .sorted_by_key(|all| (all[0].holds.is_empty(), Reverse(all.len()), all[0].id))
            .collect_vec()
    };
    let culprits = match finding.culprits.len() {
        ..=OPEN_CARDS => finding.culprits.iter().map(|it| vec![it]).collect(),
        _ => alike(finding.culprits.iter().collect()),
    };
    let all = [
        (Role::Culprit, culprits),
        (Role::Candidate, alike(finding.candidates.iter().map(|it| &it.thread).collect())),
        (Role::Victim, alike(finding.victims.iter().collect())),
        (Role::Other, alike(finding.other_threads.iter().collect())),
    ];
    let all =
        all.into_iter().flat_map(|(role, groups)| groups.into_iter().map(move |it| (role, it)));
    all.enumerate()
        .map(|(index, (role, threads))| Card { id: format!("{section}-t{index}"), role, threads })
        .collect()
}

pub fn of_finding(finding: &Finding, cards: &[Card], budget: &mut Budget) -> Markup {
    html! {
        @if let Some(section) = &finding.slow_section {
            h2 { "The slow section" }
            div.card {
                p {
                    "The holder was here at " (section.seen) " of " (section.looks) " looks"
                    @if let Some(doing) = &section.doing { ", " (doing) } "."
                }
                (frames(&section.stack))
            }
        }
        @for order in &finding.orders {
            h2 { "Thread " (order.thread.tid) " takes " (order.first) ", then " (order.second) }
            div.card {
                p { (order.first) " at" } (frames(&order.first_taken_at))
                p { (order.second) " at" } (frames(&order.second_taken_at))
            }
        }
        @if finding.orders.is_empty() {
            h2 { "The threads involved" }
            (budget.spend(cards, |index, card| thread_card(finding, card, index < OPEN_CARDS && card.role != Role::Other)))
        }
    }
}

fn thread_card(finding: &Finding, card: &Card, is_open: bool) -> Markup {
    let thread = card.threads[0];
    let (role, class) = match card.role {
        Role::Culprit => ("cause", "culprit"),
        Role::Candidate => ("may hold it", "candidate"),
        Role::Victim => ("blocked", "victim"),
        Role::Other => ("other", "other"),
    };
    let who = match &card.threads[..] {
        [only] => format!("Thread {} {}", only.id.tid, only.name),
        all => format!("{} threads: {}", all.len(), words::list(all.iter().map(|it| it.id.tid), 6)),
    };
    let rows = finding_text::thread_rows(finding, thread)
        .into_iter()
        .filter(|it| !["in", "named"].contains(&it.0));
    html! {
        details class={ "card " (class) } id=(card.id) open[is_open] {
            summary {
                span.role { (role) } " " strong { (who) } " " span.quiet { (short(thread.stack.as_deref())) }
            }
            dl { @for (label, text) in rows.take(MAX_FRAMES) { dt { (label) } dd { (text) } } }
            @if let Some(stack) = &thread.stack { (frames(stack)) }
        }
    }
}

pub fn all(report: &Report, budget: &mut Budget) -> Markup {
    let count = report.threads.iter().map(|group| group.tids.len()).sum();
    html! {
        @if count > 0 {
            section.all-threads {
                h2 { "All " (words::count(count, "thread")) }
                (budget.spend(&report.threads, |_, group| group_card(report, group)))
            }
        }
    }
}

fn group_card(report: &Report, group: &Group) -> Markup {
    let age = Some(group.seconds.1)
        .filter(|it| *it > 0.0)
        .map(|it| format!(", for up to {}", words::seconds(it)));
    html! {
        details.card {
            summary {
                strong { (words::count(group.tids.len(), "thread")) }
                " " (group.doing) (age.unwrap_or_default()) " " span.quiet { (short(group.stack.as_deref())) }
            }
            dl {
                dt { "IDs" }
                dd {
                    (words::list(&group.tids, 32)) @if report.processes.len() > 1 {
                        " in process " (group.pid)
                    }
                }
                dt { "named" } dd { (words::list(&group.names, 8)) }
                @for wait in &group.awaits { dt { "needs" } dd { (wait) } }
            }
            @if let Some(stack) = &group.stack { (frames(stack)) }
        }
    }
}

/// The frame that says most about where a thread is: its own, and no wrapper around a lock.
pub fn site(stack: Option<&Stack>) -> Option<&Frame> {
    let own = stack_text::significant(stack?)
        .into_iter()
        .filter(|it| !it.is_python_library() && !it.is_library_or_wrapper());
    let mut named = own.filter(|it| it.function.is_some());
    named
        .clone()
        .find(|it| !it.function.as_deref().is_some_and(is_named_for_locking))
        .or(named.next())
}

fn short(stack: Option<&Stack>) -> String {
    site(stack).map(|frame| format!("in {}", stack_text::frame(frame))).unwrap_or_default()
}

fn frames(stack: &Stack) -> Markup {
    html! {
        ol.stack {
            @for frame in stack.frames.iter().take(MAX_FRAMES) {
                li.quiet[frame.is_library_or_wrapper() || frame.is_python_library()] {
                    (stack_text::frame(frame))
                }
            }
            @if stack.frames.len() > MAX_FRAMES || stack.truncated { li.quiet { "..." } }
        }
    }
}
