//! Interpreted calls to MPICH, made to see what it would do with known arguments.

use super::family::{MPICH_WORLD, Operation, Request};
use super::interpreter::{Interpreter, Outcome, SHORT_CALL};
use super::memory::Memory;
use itertools::Itertools;
use monitor_core::observation::ranks::Direction;
use std::collections::BTreeSet;

pub const SELF: u64 = MPICH_WORLD + 1;
/// Easy to find in memory, and below every library's greatest tag.
pub const MARKER_TAG: i32 = 0x7_5a3d;
const BYTE: u64 = 0x4c00_010d;
/// The first eight communicators that a program makes have these handles, and later ones those.
const DIRECT: std::ops::Range<u64> = 0x8400_0000..0x8400_0008;
const INDIRECT: std::ops::Range<u64> = 0xc400_0000..0xc400_0100;
pub const NULL_REQUEST: u64 = 0x2c00_0000;
/// The bits of a handle that say what it is of.
const OBJECT_BITS: u64 = 0x3c00_0000;
/// In `MPIR_Request`, which starts with its handle.
const KIND: u64 = 8;
const COUNTER_POINTER: u64 = 16;
const COUNTER: u64 = 24;
const HEAD: u64 = 32;
pub const MAX_REQUEST: u64 = 512;

/// What `MPI_Cancel` would do, which shows where a request is and which layer holds it.
pub struct Cancelled {
    pub address: u64,
    /// It is stopped where it would ask UCX.
    pub outcome: Option<Outcome>,
    /// The offsets of the request's fields that it read.
    pub fields: BTreeSet<u64>,
}

pub fn cancel(interpreter: &mut Interpreter, handle: u64) -> Option<Cancelled> {
    let pointer = interpreter.allocate(8)?;
    interpreter.memory.write(pointer, &handle.to_le_bytes())?;
    interpreter.memory.reads.clear();
    let outcome =
        interpreter.run("PMPI_Cancel", &[pointer], SHORT_CALL, Some("ucp_request_cancel"));
    let memory = &mut interpreter.memory;
    let reads = std::mem::take(&mut memory.reads);
    let address = starts_before(&reads, HEAD).find_map(|start| {
        memory.int(start).filter(|it| *it == handle as i32)?;
        // A persistent request that has been started shares the counter of the one that does the work.
        let is_persistent = matches!(memory.int(start + KIND)?, 3 | 4);
        let counted = memory.word(start + COUNTER_POINTER)?.wrapping_sub(COUNTER);
        (request_at(memory, counted).is_some() && (counted == start || is_persistent))
            .then_some(counted)
    })?;
    let fields = reads.iter().map(|read| read.wrapping_sub(address)).filter(|it| *it < MAX_REQUEST);
    Some(Cancelled { address, outcome, fields: fields.collect() })
}

/// Tells only the direction of a pending request. None if no request is at this address.
pub fn request_at(memory: &mut Memory, address: u64) -> Option<Request> {
    memory.int(address).filter(|handle| *handle as u64 & OBJECT_BITS == NULL_REQUEST)?;
    memory.word(address + COUNTER_POINTER).filter(|it| *it == address + COUNTER)?;
    if memory.int(address + COUNTER)? == 0 {
        return Some(Request::Complete);
    }
    let direction = match memory.int(address + KIND)? {
        1 => Some(Direction::Send),
        2 => Some(Direction::Receive),
        _ => None,
    };
    Some(Request::Pending(Operation { direction, ..Operation::default() }))
}

/// Starts an operation on one byte, in fresh memory. Also returns where its handle is put.
pub fn start(
    interpreter: &mut Interpreter,
    function: &str,
    peer: i32,
    tag: i32,
    communicator: u64,
    stop_at: Option<&str>,
) -> Option<(Outcome, u64)> {
    interpreter.reset();
    let (buffer, request) = (interpreter.allocate(8)?, interpreter.allocate(8)?);
    let arguments = [buffer, 1, BYTE, peer as u64, tag as u64, communicator, request];
    Some((interpreter.run(function, &arguments, SHORT_CALL, stop_at)?, request))
}

/// The first communicator that exists and passes the test.
pub fn find_communicator(
    interpreter: &mut Interpreter,
    mut test: impl FnMut(&mut Interpreter, u64) -> Option<bool>,
) -> Option<u64> {
    let mut handles = [MPICH_WORLD, SELF].into_iter().chain(DIRECT).chain(INDIRECT);
    handles.find(|handle| exists(interpreter, *handle) && test(interpreter, *handle) == Some(true))
}

/// A freed communicator keeps its context, and a library that checks no arguments would use it.
fn exists(interpreter: &mut Interpreter, handle: u64) -> bool {
    const MAX_FIELD: u64 = 256;
    interpreter.reset();
    if interpreter.query("PMPI_Comm_size", &[handle], SHORT_CALL).is_none() {
        return false;
    }
    let memory = &mut interpreter.memory;
    let reads = std::mem::take(&mut memory.reads);
    // Every object starts with its handle, and the count of its references.
    starts_before(&reads, MAX_FIELD).any(|start| {
        memory.word(start).is_some_and(|it| it as u32 == handle as u32 && (it >> 32) as i32 > 0)
    })
}

/// Where an object may start, if one of these reads was of its first `bytes`.
fn starts_before(reads: &[u64], bytes: u64) -> impl Iterator<Item = u64> {
    let starts = move |read: u64| (0..bytes).step_by(8).map(move |it| (read & !7).wrapping_sub(it));
    reads.iter().copied().flat_map(starts).unique()
}
