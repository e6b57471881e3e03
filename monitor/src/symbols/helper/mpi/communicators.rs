//! From a communicator's ranks to those of `MPI_COMM_WORLD`, by interpreting the standard calls.

use super::family::{ANY_TAG, Family, Operation};
use super::interpreter::{Interpreter, SHORT_CALL};
use monitor_core::observation::ranks::{Arrival, Communicator, Direction, Selector, Transfer};
use std::collections::HashMap;

/// For a call that goes through a communicator's members.
const LONG_CALL: usize = 1_500_000;
const MAX_MEMBERS: u64 = 1 << 18;
/// `MPI_CONGRUENT`: the same members in the same order.
const CONGRUENT: u64 = 1;
const MAX_NAME: usize = 64;

pub struct Communicators {
    family: Family,
    known: HashMap<u64, Known>,
}

struct Known {
    description: Communicator,
    /// The world rank of each rank that can be a peer.
    peers: Option<Vec<u32>>,
}

impl Communicators {
    pub fn new(family: Family) -> Self {
        Self { family, known: HashMap::new() }
    }

    pub fn describe(&mut self, interpreter: &mut Interpreter, handle: u64) -> Option<Communicator> {
        if handle == self.family.world() {
            return Some(Communicator::world());
        }
        if !self.known.contains_key(&handle) {
            let known = self.read(interpreter, handle)?;
            self.known.insert(handle, known);
        }
        Some(self.known.get(&handle)?.description.clone())
    }

    pub fn transfer(&mut self, interpreter: &mut Interpreter, operation: Operation) -> Transfer {
        let communicator = operation.communicator.and_then(|it| self.describe(interpreter, it));
        let may_be_over = operation.may_be_over;
        let receives = operation.direction == Some(Direction::Receive);
        let peer = operation.peer.and_then(|peer| match peer {
            _ if receives && peer == self.family.any_source() => Some(Selector::Any),
            _ => self.world_rank(interpreter, operation.communicator?, peer).map(Selector::Exactly),
        });
        let tag = operation.tag.and_then(|tag| match tag {
            ANY_TAG if receives => Some(Selector::Any),
            _ => u32::try_from(tag).ok().map(Selector::Exactly),
        });
        let wanted = tag.and_then(Selector::number).filter(|_| receives && !may_be_over);
        let arrived = wanted
            .and_then(|wanted| self.arrival(interpreter, operation).filter(|it| it.tag != wanted));
        Transfer { direction: operation.direction, peer, tag, communicator, may_be_over, arrived }
    }

    /// The first message from a receive's peer that has arrived, and that nothing has matched.
    fn arrival(&mut self, interpreter: &mut Interpreter, receive: Operation) -> Option<Arrival> {
        let communicator = receive.communicator?;
        interpreter.reset();
        let (flag, status) = (interpreter.allocate(8)?, interpreter.allocate(64)?);
        let arguments = [receive.peer? as u64, ANY_TAG as u64, communicator, flag, status];
        interpreter.call("PMPI_Iprobe", &arguments, SHORT_CALL)?;
        interpreter.memory.int(flag).filter(|found| *found != 0)?;
        let source = status + self.family.status_source();
        let (peer, tag) = (interpreter.memory.int(source)?, interpreter.memory.int(source + 4)?);
        let peer = self.world_rank(interpreter, communicator, peer)?;
        Some(Arrival { peer, tag: tag.try_into().ok()? })
    }

    fn world_rank(&self, interpreter: &mut Interpreter, handle: u64, rank: i32) -> Option<u32> {
        let rank = u32::try_from(rank).ok()?;
        if handle == self.family.world() {
            return Some(rank);
        }
        match &self.known.get(&handle)?.peers {
            Some(peers) => peers.get(rank as usize).copied(),
            None => self.translate(interpreter, handle, Some(rank))?.pop(),
        }
    }

    fn read(&self, interpreter: &mut Interpreter, handle: u64) -> Option<Known> {
        interpreter.reset();
        let is_inter = interpreter.query("PMPI_Comm_test_inter", &[handle], SHORT_CALL)? != 0;
        let size = interpreter.query("PMPI_Comm_size", &[handle], SHORT_CALL)?;
        let name = name(interpreter, handle);
        interpreter.reset();
        let compared =
            interpreter.query("PMPI_Comm_compare", &[handle, self.family.world()], LONG_CALL / 2);
        let peers = match compared {
            Some(CONGRUENT) if size <= MAX_MEMBERS => Some((0..size as u32).collect()),
            _ => self.translate(interpreter, handle, None),
        };
        // The two sides of an intercommunicator have different peers, so would not look alike.
        let description = Communicator::of(name, peers.as_deref().filter(|_| !is_inter));
        Some(Known { description, peers })
    }

    /// The world ranks of all the possible peers, or of `only` that one.
    fn translate(
        &self,
        interpreter: &mut Interpreter,
        handle: u64,
        only: Option<u32>,
    ) -> Option<Vec<u32>> {
        interpreter.reset();
        let function = match interpreter.query("PMPI_Comm_test_inter", &[handle], SHORT_CALL)? {
            0 => "PMPI_Comm_group",
            _ => "PMPI_Comm_remote_group",
        };
        let group = interpreter.query(function, &[handle], LONG_CALL)?;
        let world = interpreter.query("PMPI_Comm_group", &[self.family.world()], LONG_CALL)?;
        let size = interpreter.query("PMPI_Group_size", &[group], SHORT_CALL)?;
        let size = Some(size).filter(|size| *size <= MAX_MEMBERS)? as u32;
        let ranks = only.map_or(0..size, |rank| rank..size.min(rank.saturating_add(1)));
        let bytes = Vec::from_iter(ranks.clone().flat_map(u32::to_le_bytes));
        let (from, to) = (interpreter.allocate(bytes.len())?, interpreter.allocate(bytes.len())?);
        interpreter.memory.write(from, &bytes)?;
        let count = ranks.len() as u64;
        interpreter.call(
            "PMPI_Group_translate_ranks",
            &[group, count, from, world, to],
            LONG_CALL,
        )?;
        // A process of another world is `MPI_UNDEFINED`, which is negative.
        (0..count).map(|index| interpreter.memory.int(to + 4 * index)?.try_into().ok()).collect()
    }
}

fn name(interpreter: &mut Interpreter, handle: u64) -> Option<String> {
    let buffer = interpreter.allocate(1024)?;
    interpreter.query("PMPI_Comm_get_name", &[handle, buffer], SHORT_CALL)?;
    let name = interpreter.memory.text(buffer, MAX_NAME).filter(|name| !name.is_empty())?;
    Some(String::from_utf8_lossy(&name).into_owned())
}
