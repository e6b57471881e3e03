//! A receive in MPICH's own queues, which serve a rank's own node.
//!
//! Requests are reused, so a field may be left from an earlier operation. What is read counts only
//! if a receive with those arguments would have them in the same place, and be cancelled alike.

use super::family::{MPICH_WORLD, Operation};
use super::interpreter::{Interpreter, Outcome, SHORT_CALL};
use super::memory::Memory;
use super::mpich_calls::{self, Cancelled, MARKER_TAG, MAX_REQUEST, SELF};
use itertools::Itertools;

/// How many ranks are tried for one on this node.
const MAX_TRIED: usize = 128;
/// The pointer to the communicator is in the part that all transports share.
const COMMON_PART: u64 = 96;

#[derive(Clone, Copy)]
struct Layout {
    /// The tag follows it.
    source: u64,
    /// Without this pointer, the communicator is known by the context that follows the tag.
    communicator: Option<u64>,
}

pub fn receive(interpreter: &mut Interpreter, real: &Cancelled) -> Option<Operation> {
    let own = interpreter.query("PMPI_Comm_rank", &[MPICH_WORLD], SHORT_CALL)? as i32;
    let size = interpreter.query("PMPI_Comm_size", &[MPICH_WORLD], SHORT_CALL)? as i32;
    let near = (1..size).flat_map(|gap| [own.wrapping_add(gap), own.wrapping_sub(gap)]);
    let mut near = near.take(MAX_TRIED).filter(|rank| (0..size).contains(rank));
    // Receives from the rank itself may have a queue of their own.
    let layouts =
        [near.find_map(|rank| Layout::of(interpreter, rank)), Layout::of(interpreter, own)];
    layouts.into_iter().flatten().find_map(|layout| read(interpreter, real, layout))
}

fn read(interpreter: &mut Interpreter, real: &Cancelled, layout: Layout) -> Option<Operation> {
    interpreter.reset();
    let (peer, tag, context) = layout.read(&mut interpreter.memory, real.address)?;
    let communicator = mpich_calls::find_communicator(interpreter, |interpreter, communicator| {
        let made = post(interpreter, peer, communicator)?;
        let fields = layout.read(&mut interpreter.memory, made.address)?;
        Some(fields == (peer, MARKER_TAG, context) && made.fields == real.fields)
    })?;
    Some(Operation {
        peer: Some(peer),
        tag: Some(tag),
        communicator: Some(communicator),
        ..Operation::default()
    })
}

impl Layout {
    /// That of a receive from this rank of `MPI_COMM_WORLD`.
    fn of(interpreter: &mut Interpreter, source: i32) -> Option<Self> {
        let request = post(interpreter, source, MPICH_WORLD)?.address;
        let memory = &mut interpreter.memory;
        let pair = (MARKER_TAG as u64) << 32 | u64::from(source as u32);
        let places =
            (0..MAX_REQUEST).step_by(4).filter(|at| memory.word(request + at) == Some(pair));
        let source = places.exactly_one().ok()?;
        let communicator = (0..COMMON_PART).step_by(8).find(|at| {
            memory.word(request + at).and_then(|it| memory.int(it)) == Some(MPICH_WORLD as i32)
        });
        let layout = Self { source, communicator };
        // What stands for the communicator must tell two of them apart.
        let (.., world) = layout.read(memory, request)?;
        let other = post(interpreter, 0, SELF)?.address;
        layout.read(&mut interpreter.memory, other).filter(|it| it.2 != world).map(|_| layout)
    }

    fn read(self, memory: &mut Memory, request: u64) -> Option<(i32, i32, u64)> {
        let source = request + self.source;
        let communicator = match self.communicator {
            Some(pointer) => memory.word(request + pointer)?,
            None => u64::from(memory.int(source + 8)? as u16),
        };
        Some((memory.int(source)?, memory.int(source + 4)?, communicator))
    }
}

/// Posts a receive, and leaves the memory as it was before that was cancelled.
fn post(interpreter: &mut Interpreter, source: i32, communicator: u64) -> Option<Cancelled> {
    let start = |interpreter: &mut Interpreter| {
        let stop_at = Some("ucp_tag_recv");
        let (outcome, request) = mpich_calls::start(
            interpreter,
            "PMPI_Irecv",
            source,
            MARKER_TAG,
            communicator,
            stop_at,
        )?;
        interpreter
            .memory
            .word(request)
            .filter(|_| matches!(outcome, Outcome::Returned(it) if it as i32 == 0))
    };
    let handle = start(interpreter)?;
    let cancelled = mpich_calls::cancel(interpreter, handle)?;
    (start(interpreter)? == handle).then_some(cancelled)
}
