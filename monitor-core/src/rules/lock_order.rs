//! Opposite orders that could deadlock, and have not.

use super::common;
use crate::history::orders::Orders;
use crate::observation::lock_name::LockName;
use crate::observation::orders::{Instance, Nesting, OrderExample, Origin, Use};
use crate::report::finding::{Finding, Kind, LockFacts, OrderFacts, ThreadFacts};
use crate::report::verdict::Verdict;
use itertools::Itertools;
use petgraph::graphmap::DiGraphMap;
use std::collections::{BTreeMap, HashMap};
use wildmatch::WildMatch;

/// The longest cycle of orders that is looked for.
const MAX_CYCLE_LENGTH: usize = 5;
/// Bounds the search from each order, which is exponential at worst.
const STEPS_PER_ORDER: usize = 500;

/// Lock orders to leave out.
pub struct Suppressions {
    /// Matched against the names of the locks, and of the functions that took them.
    pub patterns: Vec<WildMatch>,
    /// Users write a pattern for the name that a report shows, which is made outside this crate.
    pub lock_name: fn(&LockName) -> String,
}

type Order<'a> = (&'a Nesting, &'a OrderExample);

/// A lock, or the class that it stands for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Role {
    Lock(Instance),
    Class(Origin),
}

/// One finding for each set of roles that is taken in a cycle.
pub fn evaluate(orders: &Orders, suppressed: &Suppressions) -> Vec<Finding> {
    let orders = orders.iter().collect_vec();
    let mut cycles = BTreeMap::new();
    for cycle in exact_cycles(&orders).into_iter().chain(class_inversions(&orders)) {
        if !is_suppressed(&cycle, suppressed) {
            let roles = cycle.iter().map(|(nesting, _)| role(nesting.first.lock)).sorted();
            cycles.entry(roles.collect_vec()).or_insert(cycle);
        }
    }
    cycles.values().map(|cycle| explain(cycle)).collect()
}

fn exact_cycles<'a>(orders: &[Order<'a>]) -> Vec<Vec<Order<'a>>> {
    let edges = orders.iter().map(|(nesting, _)| (nesting.first.lock, nesting.second.lock));
    let components = petgraph::algo::kosaraju_scc(&DiGraphMap::<_, ()>::from_edges(edges));
    let component: HashMap<Instance, usize> = (components.iter().enumerate())
        .flat_map(|(index, locks)| locks.iter().map(move |lock| (*lock, index)))
        .collect();
    let cyclic = || {
        let orders = orders.iter().copied();
        orders.filter(|(it, _)| component[&it.first.lock] == component[&it.second.lock])
    };
    let from = cyclic().into_group_map_by(|(nesting, _)| nesting.first.lock);
    cyclic().filter_map(|order| shortest_cycle(order, &from)).collect()
}

fn shortest_cycle<'a>(
    start: Order<'a>,
    from: &HashMap<Instance, Vec<Order<'a>>>,
) -> Option<Vec<Order<'a>>> {
    let mut paths = std::collections::VecDeque::from([vec![start]]);
    let mut steps = 0..STEPS_PER_ORDER;
    while let Some(path) = paths.pop_front() {
        let asked = path.last()?.0.second;
        for next in from.get(&asked.lock).into_iter().flatten() {
            steps.next()?;
            if !asked.access.excludes(next.0.first.access)
                || !path.iter().all(|it| can_overlap(*it, *next))
            {
                continue;
            }
            let longer = path.iter().copied().chain([*next]).collect_vec();
            if blocks(next.0.second, start.0.first) {
                return Some(longer);
            }
            if longer.len() < MAX_CYCLE_LENGTH {
                paths.push_back(longer);
            }
        }
    }
    None
}

/// One lock taken before a member of a class and after another member. The lock must be the same
/// in both orders, or unrelated objects of one type would be enough for a warning.
fn class_inversions<'a>(orders: &[Order<'a>]) -> Vec<Vec<Order<'a>>> {
    let into_class = orders.iter().filter_map(|order| {
        let (common, class) = (order.0.first.lock, role(order.0.second.lock));
        (matches!(class, Role::Class(_)) && role(common) != class)
            .then_some(((common, class), *order))
    });
    let into_class = into_class.into_group_map();
    let inversion = |back: &Order<'a>| {
        let forward = into_class.get(&(back.0.second.lock, role(back.0.first.lock)))?;
        let forward = forward.iter().take(STEPS_PER_ORDER).find(|forward| {
            blocks(back.0.second, forward.0.first)
                && forward.0.second.access.excludes(back.0.first.access)
                && can_overlap(**forward, *back)
        })?;
        Some(vec![*forward, *back])
    };
    orders.iter().filter_map(inversion).collect()
}

/// Whether two threads can be in these two places at once: no lock that both hold keeps one out.
fn can_overlap((one, by): Order, (other, other_by): Order) -> bool {
    let held = |it: &'_ Nesting| it.others.iter().copied().chain([it.first]).collect_vec();
    by.thread != other_by.thread
        && !held(one).into_iter().cartesian_product(held(other)).any(|(a, b)| blocks(a, b))
}

fn blocks(asked: Use, held: Use) -> bool {
    asked.lock == held.lock && asked.access.excludes(held.access)
}

fn role(lock: Instance) -> Role {
    match lock.origin {
        Origin::Initialised { .. } => Role::Class(lock.origin),
        Origin::Global | Origin::Unseen => Role::Lock(lock),
    }
}

fn is_suppressed(cycle: &[Order], suppressed: &Suppressions) -> bool {
    let mut names = cycle.iter().flat_map(|(_, example)| {
        let frames = example.stacks.iter().flat_map(|stack| &stack.frames);
        let functions = frames.filter_map(|frame| frame.function.clone());
        functions.chain(example.labels.iter().map(|label| (suppressed.lock_name)(&label.name)))
    });
    names.any(|name| suppressed.patterns.iter().any(|pattern| pattern.matches(&name)))
}

fn explain(cycle: &[Order]) -> Finding {
    let process = &cycle[0].1.process;
    let locks = cycle
        .iter()
        .flat_map(|(nesting, seen)| {
            [nesting.first.lock, nesting.second.lock].into_iter().zip(&seen.labels)
        })
        .unique_by(|(lock, _)| *lock)
        .collect_vec();
    let by_class = locks.len() > cycle.len();
    let may_be_reused = locks.iter().any(|(lock, _)| lock.origin == Origin::Unseen);
    let lock_ids = locks.iter().map(|(lock, _)| lock.id).collect_vec();

    Finding {
        id: common::finding_id(process, lock_ids.iter().min(), 0) + &order_suffix(&locks[..]),

        verdict: Verdict::LockOrder { by_class, may_be_reused },
        inferred: by_class || may_be_reused,

        culprits: (cycle.iter())
            .map(|(_, seen)| ThreadFacts {
                id: seen.thread,
                process: process.name.clone(),
                ..ThreadFacts::default()
            })
            .collect(),

        locks: (locks.iter()).map(|(_, label)| LockFacts::new((*label).clone())).collect(),

        orders: cycle.iter().map(|(_, seen)| order_facts(seen)).collect(),

        lock_ids,
        ..Finding::new(Kind::LockOrder, process)
    }
}

/// One lock can be in several inversions, so the others belong in the ID too.
fn order_suffix<T>(locks: &[(Instance, T)]) -> String {
    let addresses = locks.iter().map(|(lock, _)| lock.id).sorted().skip(1);
    addresses.map(|id| format!("-{}", common::root_word(&id))).collect()
}

fn order_facts(seen: &OrderExample) -> OrderFacts {
    OrderFacts {
        thread: seen.thread,
        first: seen.labels[0].name.clone(),
        first_taken_at: seen.stacks[0].clone(),
        second: seen.labels[1].name.clone(),
        second_taken_at: seen.stacks[1].clone(),
    }
}
