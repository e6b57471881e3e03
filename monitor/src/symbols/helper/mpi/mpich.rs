//! The requests of MPICH and its relatives.
//!
//! Only the head of a request is the same in every build, and where the peer and tag are depends on
//! the transport. So a request is compared with those that interpreted calls make.

use super::family::Request;
use super::interpreter::{Interpreter, Outcome};
use super::{mpich_calls, mpich_queue, ucx};
use monitor_core::observation::ranks::Direction;

/// Handles with these top bits are of requests that were complete from the start.
const BUILT_IN: u64 = 0x6c00_0000;

pub fn request(interpreter: &mut Interpreter, handle: u64) -> Option<Request> {
    if handle == mpich_calls::NULL_REQUEST || handle >> 26 == BUILT_IN >> 26 {
        return Some(Request::Complete);
    }
    interpreter.reset();
    let mut cancelled = mpich_calls::cancel(interpreter, handle)?;
    interpreter.reset();
    let working = u64::from(interpreter.memory.int(cancelled.address)? as u32);
    if working != handle {
        cancelled = mpich_calls::cancel(interpreter, working)?;
        interpreter.reset();
    }
    let known = match mpich_calls::request_at(&mut interpreter.memory, cancelled.address)? {
        Request::Complete => return Some(Request::Complete),
        Request::Pending(known) => known,
    };
    let found = match (known.direction, &cancelled.outcome) {
        (Some(Direction::Send), Some(Outcome::Stopped([_, held, ..]))) => {
            ucx::send(interpreter, *held)
        }
        (Some(Direction::Receive), Some(Outcome::Stopped([_, held, ..]))) => {
            ucx::receive(interpreter, *held)
        }
        (Some(Direction::Receive), _) => mpich_queue::receive(interpreter, &cancelled),
        _ => None,
    };
    Some(Request::Pending(found.map_or(known, |found| known.or(found))))
}
