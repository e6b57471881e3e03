//! An MPI call and what it waits for, in words that hold for a whole group of ranks.

use crate::render::types::{Job, Rank, RankThread};
use crate::render::{subjects, words};
use itertools::Itertools;
use monitor_core::mpi::signatures;
use monitor_core::mpi::waits::Collectives;
use monitor_core::observation::ranks::{Communicator, Direction, Selector, Transfer};

const MAX_TRANSFERS: usize = 3;
const MAX_LISTED_MEMBERS: usize = 1 << 20;

pub struct Calls<'a> {
    size: u32,
    collectives: Collectives<'a>,
}

impl<'a> Calls<'a> {
    pub fn of(job: &'a Job) -> Self {
        Self { size: job.size.unwrap_or(u32::MAX), collectives: Collectives::of(job) }
    }

    /// "MPI_Recv from rank 1, tag 8", for the threads of a group that are like this one of its
    /// first rank's. None if nothing is known but the call, or its path does not start with that.
    pub fn phrase(&self, group: &[&Rank], thread: &RankThread) -> Option<String> {
        let first = thread.path.first().filter(|it| Some(&it.function) == thread.call.as_ref())?;
        let call = &first.function;
        let alike = group.iter().flat_map(|rank| {
            let is_alike =
                |it: &&RankThread| rank.threads.len() == 1 || functions(it).eq(functions(thread));
            rank.threads.iter().filter(is_alike).map(|it| (rank.rank, it))
        });
        let alike = alike.collect_vec();
        let detail = match alike.iter().map(|(_, it)| it.transfers.len()).all_equal_value() {
            Ok(0) => self.collective(call, &alike)?,
            Ok(count) => self.transfers(&alike, count)?,
            Err(_) => " with various peers".into(),
        };
        let library = first.preloaded.as_ref().map(|it| format!(" [{it}]")).unwrap_or_default();
        Some(format!("{call}{library}{detail}"))
    }

    fn collective(&self, call: &str, threads: &[(u32, &RankThread)]) -> Option<String> {
        let communicators = threads.iter().map(|(_, it)| it.communicator.as_ref());
        let communicator = communicators.clone().all_equal_value().ok().flatten();
        let absent = communicator.and_then(|it| self.collectives.absent(call, it));
        let lacks =
            absent.filter(|it| !it.is_empty()).map(|ranks| match signatures::synchronises(call) {
                true => format!(", which lacks {}", subjects::ranks(&ranks)),
                false => format!(", without {}", subjects::ranks(&ranks)),
            });
        let detail = self.on(communicators) + &lacks.unwrap_or_default();
        (!detail.is_empty()).then_some(detail)
    }

    fn transfers(&self, threads: &[(u32, &RankThread)], count: usize) -> Option<String> {
        let all = threads.iter().flat_map(|(_, it)| &it.transfers);
        all.clone().find(|it| it.peer.or(it.tag).is_some())?;
        let communicators = all.map(|it| it.communicator.as_ref());
        let share_one = communicators.clone().all_equal();
        let parts = (0..count.min(MAX_TRANSFERS)).map(|index| {
            let each = threads.iter().map(|(rank, it)| (*rank, &it.transfers[index])).collect_vec();
            let on = self.on(each.iter().map(|(_, it)| it.communicator.as_ref()));
            self.transfer(&each) + if share_one { "" } else { &on }
        });
        let more = count.checked_sub(MAX_TRANSFERS).filter(|more| *more > 0);
        let parts = parts.chain(more.map(|more| format!("{more} more"))).join("; ");
        Some(format!(" {parts}{}", if share_one { self.on(communicators) } else { String::new() }))
    }

    fn transfer(&self, each: &[(u32, &Transfer)]) -> String {
        let preposition = match each.iter().map(|(_, it)| it.direction).all_equal_value() {
            Ok(Some(Direction::Send)) => "to",
            Ok(Some(Direction::Receive)) => "from",
            _ => "with",
        };
        let peer = match each.iter().map(|(_, it)| it.peer).all_equal_value() {
            Ok(Some(Selector::Exactly(peer))) => format!("rank {peer}"),
            Ok(Some(Selector::Any)) => "any rank".into(),
            Ok(None) => "an unknown rank".into(),
            Err(_) => self.neighbour(each).unwrap_or("various ranks".into()),
        };
        match each.iter().map(|(_, it)| it.tag).all_equal_value() {
            Ok(Some(Selector::Exactly(tag))) => format!("{preposition} {peer}, tag {tag}"),
            Ok(Some(Selector::Any)) => format!("{preposition} {peer}, any tag"),
            Ok(None) => format!("{preposition} {peer}"),
            Err(_) => format!("{preposition} {peer}, various tags"),
        }
    }

    /// Where each peer is as far from its rank, counting round from the last rank to the first.
    fn neighbour(&self, each: &[(u32, &Transfer)]) -> Option<String> {
        let size = i64::from(self.size);
        let gaps = each.iter().map(|(rank, it)| {
            (i64::from(it.peer?.number()?) - i64::from(*rank)).checked_rem_euclid(size)
        });
        Some(match { gaps }.all_equal_value().ok()?? {
            0 => "itself".into(),
            1 => "the next rank".into(),
            gap if gap == size - 1 => "the previous rank".into(),
            gap if gap <= size / 2 => format!("the rank {gap} higher"),
            gap => format!("the rank {} lower", size - gap),
        })
    }

    /// Nothing for `MPI_COMM_WORLD`, or where the communicator is unknown.
    fn on<'c>(&self, mut each: impl Iterator<Item = Option<&'c Communicator>> + Clone) -> String {
        match each.clone().all_equal_value() {
            Ok(Some(communicator)) if !communicator.world => {
                format!(" on {}", self.name(communicator))
            }
            Err(_) if each.all(|it| it.is_some()) => " on various communicators".into(),
            _ => String::new(),
        }
    }

    fn name(&self, communicator: &Communicator) -> String {
        let members =
            communicator.ranks(self.size).map(|it| it.take(MAX_LISTED_MEMBERS).collect_vec());
        match (&communicator.name, members) {
            (Some(name), _) => format!("\"{}\"", String::from_iter(name.chars().take(64))),
            (None, Some(members)) if members.len() == self.size as usize => {
                format!("another communicator of all {}", words::count(members.len(), "rank"))
            }
            (None, Some(members)) => format!("a communicator of {}", subjects::ranks(&members)),
            (None, None) => "another communicator".into(),
        }
    }
}

fn functions(thread: &RankThread) -> impl Iterator<Item = &str> {
    thread.path.iter().map(|step| step.function.as_str())
}
