//! Every order in which locks have been nested so far.

use crate::observation::orders::{Instance, Nesting, OrderExample, Origin};
use itertools::Itertools;
use std::cmp::Reverse;
use std::collections::BTreeMap;

pub const MAX_ORDERS: usize = 20_000;

const MAX_ALIKE: usize = 256;

#[derive(Clone, Debug, Default)]
pub struct Orders {
    /// Up to two examples of each nesting, by different threads.
    seen: BTreeMap<Nesting, Vec<OrderExample>>,
    /// Orders that did not fit.
    pub dropped: u64,
}

impl Orders {
    pub fn add(&mut self, nesting: Nesting, example: OrderExample) {
        if self.seen.len() >= MAX_ORDERS && !self.seen.contains_key(&nesting) {
            self.dropped += 1;
            return;
        }
        let examples = self.seen.entry(nesting).or_default();
        if examples.len() < 2 && examples.iter().all(|it| it.thread != example.thread) {
            examples.push(example);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Nesting, &OrderExample)> {
        self.seen.iter().flat_map(|(nesting, all)| all.iter().map(move |one| (nesting, one)))
    }

    /// For a watch that never ends, where locks that come and go would crowd out every new order.
    /// Of the orders between the same two classes, or a class and a global, those of the youngest
    /// locks stay.
    pub fn thin(&mut self) {
        let class = |it: Instance| (it.origin, (it.origin == Origin::Global).then_some(it.id));
        let alike = self.seen.iter().into_group_map_by(|(nesting, examples)| {
            let pid = examples.first().map(|example| example.thread.pid);
            (pid, class(nesting.first.lock), class(nesting.second.lock))
        });
        let surplus = alike.into_values().filter(|all| all.len() > MAX_ALIKE).flat_map(|all| {
            let nestings = all.into_iter().map(|(nesting, _)| nesting);
            let youth = |it: &&Nesting| Reverse(it.first.lock.life.max(it.second.lock.life));
            nestings.sorted_by_key(youth).skip(MAX_ALIKE).cloned()
        });
        for nesting in surplus.collect_vec() {
            self.seen.remove(&nesting);
        }
    }

    pub fn forget(&mut self, pid: u32) {
        self.seen.retain(|_, examples| {
            examples.retain(|example| example.thread.pid != pid);
            !examples.is_empty()
        });
    }
}

#[test]
fn thinning_keeps_the_youngest_of_a_class_and_every_other_order() {
    use crate::observation::ids::Access;
    use crate::observation::orders::Use;
    use crate::scene::{PID, id, label, lock_id};
    let mut orders = Orders::default();
    let mut nest = |address: u64, origin: Origin| {
        let taken = |address, origin| Use {
            lock: Instance { id: lock_id(address), life: address, origin },
            access: Access::Exclusive,
        };
        let (first, second) = (taken(address, origin), taken(0, Origin::Global));
        let (process, stacks) = Default::default();
        let example =
            OrderExample { process, thread: id(1), labels: [label(address), label(0)], stacks };
        orders.add(Nesting { first, second, others: Vec::new() }, example);
    };
    (1..=500).for_each(|address| nest(address, Origin::Global));
    (1001..=2000).for_each(|address| nest(address, Origin::Initialised { pid: PID, site: 1 }));
    orders.thin();
    let kept = orders.iter().map(|(nesting, _)| nesting.first.lock.life).collect_vec();
    assert_eq!(kept, (1..=500).chain(2001 - MAX_ALIKE as u64..=2000).collect_vec());
}
