//! The wait-for tree: under each thread the locks that it holds, and under each lock its waiters.

use super::place;
use crate::render::types::ThreadFacts;
use crate::render::words;
use crate::top::link::Link;
use crate::top::picture::{LockView, Picture, is_gone};
use crate::top::sheet::{Cell, Column, Row, Sheet};
use crate::top::text::{Line, Tone};
use itertools::Itertools;
use monitor_core::observation::ids::ThreadId;
use monitor_core::report::finding::Kind;
use std::collections::{BTreeMap, BTreeSet, HashMap};

const COLUMNS: [Column; 3] =
    [Column::text("WHO WAITS FOR WHOM"), Column::figure("FOR"), Column::text("IN")];
/// A longer chain goes on as a tree of its own.
const MAX_DEPTH: usize = 40;

struct Tree<'a> {
    picture: &'a Picture,
    culprits: BTreeMap<ThreadId, Kind>,
    held: HashMap<ThreadId, Vec<&'a LockView>>,
    joiners: HashMap<ThreadId, Vec<&'a ThreadFacts>>,
    /// The keys of the locks and threads that have been drawn.
    drawn: BTreeSet<String>,
    /// From the root to here, each with its row.
    path: Vec<(Link, usize)>,
    nodes: Vec<Node>,
    /// The first and last row of each cycle.
    cycles: Vec<(usize, usize)>,
}

struct Node {
    link: Link,
    line: Line,
    seconds: Option<f64>,
    place: String,
}

enum Branch<'a> {
    /// With the one who holds it.
    Lock(&'a LockView, ThreadId),
    /// Alike, so drawn as one.
    Waiters(Vec<&'a ThreadFacts>),
}

pub fn sheet(picture: &Picture) -> Sheet {
    let mut tree = Tree::new(picture);
    let awaited = || picture.tables.locks.iter().filter(|lock| !lock.waiters.is_empty());
    let holders = awaited().flat_map(|lock| &lock.holders);
    let culprits = picture.culprits().filter_map(|(id, _)| picture.thread(id));
    let roots = holders.chain(culprits.map(|thread| &thread.facts)).sorted_by_key(|it| {
        let awaits = picture.thread(it.id).is_some_and(|thread| thread.awaits.is_some());
        let kind = tree.culprits.get(&it.id).copied();
        (kind != Some(Kind::Deadlock), it.wants.is_some() || awaits, kind.is_none(), it.id)
    });
    // Draw certain roots first, then locks with an unknown holder, so that the waiters of those
    // locks appear under them rather than as roots.
    let (sure, doubtful): (Vec<_>, Vec<_>) =
        roots.partition(|it| it.wants.is_none() || tree.culprits.contains_key(&it.id));
    sure.into_iter().for_each(|root| tree.root(root));
    awaited().filter(|lock| lock.holders.is_empty()).for_each(|lock| tree.unknown_root(lock));
    doubtful.into_iter().for_each(|root| tree.root(root));
    let others = picture.tables.threads.iter().map(|thread| &thread.facts);
    others.filter(|it| !it.awaits.is_empty()).for_each(|root| tree.root(root));
    Sheet {
        columns: COLUMNS.into(),
        rows: tree.rows(),
        empty: "No thread is waiting for a lock, or has waited long for another.".into(),
        is_tree: true,
        ..Sheet::default()
    }
}

impl<'a> Tree<'a> {
    fn new(picture: &'a Picture) -> Self {
        let awaited = picture.tables.locks.iter().filter(|lock| !lock.waiters.is_empty());
        let held = awaited.flat_map(|lock| lock.holders.iter().map(move |it| (it.id, lock)));
        let holding = picture.tables.threads.iter().filter(|it| !it.facts.holds.is_empty());
        Self {
            picture,
            culprits: picture.culprits().sorted().rev().collect(),
            held: held.into_group_map(),
            joiners: holding.filter_map(|it| Some((it.awaits?, &it.facts))).into_group_map(),
            drawn: BTreeSet::new(),
            path: Vec::new(),
            nodes: Vec::new(),
            cycles: Vec::new(),
        }
    }

    fn root(&mut self, thread: &'a ThreadFacts) {
        // The Threads view lists the readers of a lock that has been drawn under another of them.
        let adds_nothing = self
            .held
            .get(&thread.id)
            .is_some_and(|locks| locks.iter().all(|lock| self.drawn.contains(&lock.key)))
            && !self.culprits.contains_key(&thread.id);
        if adds_nothing || self.drawn.contains(&thread.id.tid.to_string()) {
            return;
        }
        let doing = match &thread.doing {
            _ if is_gone(thread) => "is gone".into(),
            _ if let Some(first) = thread.awaits.first() => format!("needs {first}"),
            // The last row of its cycle says what it waits for.
            _ if self.culprits.get(&thread.id) == Some(&Kind::Deadlock) => String::new(),
            Some(doing) => format!("is {doing}"),
            None => String::new(),
        };
        self.threads(&[thread], String::new(), "", &doing);
    }

    fn unknown_root(&mut self, lock: &'a LockView) {
        let line = Line::of(Tone::Name, &lock.label.name).and(Tone::Plain, ", holder unknown");
        self.lock(lock, line, None, "");
    }

    /// `lead` goes before this row, and `indent` before those under it.
    fn threads(&mut self, group: &[&'a ThreadFacts], lead: String, indent: &str, doing: &str) {
        let (first, link) = (group[0], Link::Thread(group[0].id));
        let mut line = Line::of(Tone::Faint, lead);
        let is_culprit = self.culprits.contains_key(&first.id);
        line = match group {
            [_] if is_culprit => line.and(Tone::Bad, format!("{} CULPRIT", first.id.tid)),
            [_] => line.and(Tone::Plain, format!("{} {}", first.id.tid, first.name).trim_end()),
            _ => line.and(Tone::Plain, words::count(group.len(), "thread")),
        };
        let seconds = group.iter().filter_map(|it| self.picture.thread(it.id)?.seconds);
        let (seconds, place) = (seconds.reduce(f64::max), place(first.stack.as_deref()));
        if self.close_cycle(&link) {
            let verdict = match self.culprits.get(&first.id) {
                Some(Kind::Deadlock) => Line::of(Tone::Bad, ": a cycle"),
                _ => Line::plain(": a cycle, unconfirmed"),
            };
            return self.nodes.push(Node { link, line: line.then(verdict), seconds, place });
        }
        let line = line.and(Tone::Plain, format!(" {doing}").trim_end());
        self.nodes.push(Node { link: link.clone(), line, seconds, place });
        if self.path.len() >= MAX_DEPTH {
            return;
        }
        self.drawn.extend(group.iter().map(|thread| thread.id.tid.to_string()));
        let locks = self.held.get(&first.id).into_iter().flatten();
        let joiners = self.joiners.get(&first.id).into_iter().flatten();
        let joiners = joiners.map(|joiner| Branch::Waiters(vec![joiner]));
        let branches = locks.map(|lock| Branch::Lock(lock, first.id)).chain(joiners).collect();
        self.branch(link, branches, indent);
    }

    fn lock(&mut self, lock: &'a LockView, line: Line, holder: Option<ThreadId>, indent: &str) {
        let link = Link::Lock(lock.key.clone());
        let holder = lock.holders.iter().find(|it| Some(it.id) == holder);
        let hold = holder.and_then(|holder| holder.holds.first());
        let is_new = self.drawn.insert(lock.key.clone());
        let remark = match lock.holders.len() + lock.unknown_holders as usize {
            _ if self.close_cycle(&link) || !is_new => ", as above".into(),
            0 | 1 => String::new(),
            readers if lock.holders.is_empty() => format!(" ({readers} readers)"),
            readers => format!(", among {readers} readers"),
        };
        let taken_at = hold.and_then(|hold| hold.taken_at.as_deref());
        self.nodes.push(Node {
            link: link.clone(),
            line: line.and(Tone::Plain, remark),
            seconds: hold.map(|hold| hold.seconds),
            place: taken_at.map(|it| format!("taken in {}", place(Some(it)))).unwrap_or_default(),
        });
        if is_new {
            self.branch(link, self.waiters(lock), indent);
        }
    }

    /// Those that lead further come last, so that a cycle is drawn around the rest.
    fn waiters(&self, lock: &LockView) -> Vec<Branch<'a>> {
        let waiters = lock.waiters.iter().filter_map(|id| Some(&self.picture.thread(*id)?.facts));
        let groups = waiters.into_group_map_by(|it| {
            let held = self.held.get(&it.id).into_iter().flatten().map(|lock| &lock.key);
            let stands_alone = self.culprits.contains_key(&it.id)
                || self.joiners.contains_key(&it.id)
                || self.path.iter().any(|(link, _)| *link == Link::Thread(it.id));
            (stands_alone.then_some(it.id), held.collect_vec(), place(it.stack.as_deref()))
        });
        groups.into_iter().sorted_by(|a, b| a.0.cmp(&b.0)).map(|it| Branch::Waiters(it.1)).collect()
    }

    fn branch(&mut self, from: Link, branches: Vec<Branch<'a>>, indent: &str) {
        self.path.push((from, self.nodes.len() - 1));
        let count = branches.len();
        for (index, branch) in branches.into_iter().enumerate() {
            let (fork, trunk) = if index + 1 == count { ("└ ", "  ") } else { ("├ ", "│ ") };
            let (lead, indent) = (format!("{indent}{fork}"), format!("{indent}{trunk}"));
            match branch {
                Branch::Lock(lock, holder) => {
                    let line = Line::of(Tone::Faint, lead).and(Tone::Plain, "holds ");
                    self.lock(lock, line.and(Tone::Name, &lock.label.name), Some(holder), &indent);
                }
                Branch::Waiters(group) => {
                    let verb = if group[0].wants.is_some() { "blocks " } else { "awaited by " };
                    let needs = group[0].awaits.first().map(|it| format!("needs {it}"));
                    self.threads(&group, lead + verb, &indent, &needs.unwrap_or_default());
                }
            }
        }
        self.path.pop();
    }

    /// Whether the next row leads back to one on the path to it.
    fn close_cycle(&mut self, link: &Link) -> bool {
        let start = self.path.iter().find(|(earlier, _)| earlier == link).map(|(_, row)| *row);
        self.cycles.extend(start.map(|start| (start, self.nodes.len())));
        start.is_some()
    }

    fn rows(self) -> Vec<Row> {
        let mut repeats = HashMap::<String, usize>::new();
        let rows = self.nodes.into_iter().enumerate().map(|(index, node)| {
            let margin = match &self.cycles {
                cycles if cycles.is_empty() => "",
                cycles if cycles.iter().any(|it| it.0 == index) => "┌▶ ",
                cycles if cycles.iter().any(|it| it.1 == index) => "└─ ",
                cycles if cycles.iter().any(|it| (it.0..it.1).contains(&index)) => "│  ",
                _ => "   ",
            };
            let name = format!("{:?}", node.link);
            let repeat = repeats.entry(name.clone()).and_modify(|it| *it += 1).or_default();
            let cells = vec![
                Line::of(Tone::Bad, margin).then(node.line).into(),
                Cell::seconds(node.seconds),
                Cell::text(Tone::Plain, node.place),
            ];
            Row { key: format!("{name} {repeat}"), link: node.link, cells }
        });
        rows.collect()
    }
}
