//! The requests that a blocking send or receive has made for itself, found in its frames.
//!
//! They hold the arguments that no frame has kept, and tell which half of an `MPI_Sendrecv` is over.

use super::arguments::Call;
use super::family::{Family, Operation, Request};
use super::interpreter::Interpreter;
use super::{mpich_calls, open_mpi};
use crate::symbols::helper::arch::CALLEE_SAVED;
use itertools::Itertools;

/// The MPI function's frame, and those inside it that may be the one that waits.
const MAX_FRAMES: usize = 4;
const MAX_WORDS: usize = 512;

/// Fills in what the arguments left unknown, and drops a half that is over.
pub fn complete(
    halves: Vec<Operation>,
    call: &Call,
    family: Family,
    interpreter: &mut Interpreter,
) -> Vec<Operation> {
    let is_whole = |it: &Operation| it.peer.and(it.tag).and(it.communicator).is_some();
    if matches!(&halves[..], [only] if is_whole(only)) {
        return halves;
    }
    let (in_registers, in_frames) = addresses(call, family, interpreter);
    let mut pending = |addresses: Vec<u64>| {
        let requests = addresses.into_iter().unique().filter_map(|address| match family {
            Family::Mpich => mpich_calls::request_at(&mut interpreter.memory, address),
            Family::OpenMpi { .. } => open_mpi::request(&mut interpreter.memory, address),
        });
        let operations = requests.filter_map(|request| match request {
            Request::Pending(operation) => Some(operation),
            Request::Complete => None,
        });
        operations.collect_vec()
    };
    let in_registers = pending(in_registers);
    let have_all = halves.iter().all(|half| in_registers.iter().any(|it| it.may_be(half)));
    let in_frames = if have_all { Vec::new() } else { pending(in_frames) };
    // The call's own requests are among these. A frame may also have stale words, which point to
    // other requests, so a request counts only if no other fits.
    let fitting = |half: &Operation| {
        let among = |all: &[Operation]| {
            all.iter().copied().filter(|it| it.may_be(half)).unique().collect_vec()
        };
        Some(among(&in_registers)).filter(|it| !it.is_empty()).unwrap_or_else(|| among(&in_frames))
    };
    let are_readable =
        halves.iter().any(|half| fitting(half).iter().any(|it| it.direction.is_some()));
    let completed = halves.iter().filter_map(|half| match fitting(half)[..] {
        [] if are_readable => None,
        _ if !are_readable => Some(Operation { may_be_over: halves.len() > 1, ..*half }),
        [only] => Some(half.or(only)),
        _ => Some(*half),
    });
    completed.collect()
}

/// What may be the address of a request: in registers that the library has set, and in its frames.
fn addresses(call: &Call, family: Family, interpreter: &mut Interpreter) -> (Vec<u64>, Vec<u64>) {
    let (mut in_registers, mut in_frames) = (Vec::new(), Vec::new());
    let Some(caller) = call.frames.last() else { return Default::default() };
    for pair in call.frames.windows(2).rev().take(MAX_FRAMES) {
        let [frame, outer] = pair else { continue };
        // The progress engine works on every request, and not only on this call's.
        let function = interpreter.target.frames(frame.address()).pop().and_then(|it| it.function);
        if function.is_some_and(|it| it == "opal_progress") {
            break;
        }
        for register in CALLEE_SAVED {
            let value = frame.get(register).ok();
            in_registers.extend(value.filter(|_| value != caller.get(register).ok()));
        }
        for slot in (frame.sp..outer.sp).step_by(8).take(MAX_WORDS) {
            in_frames.extend(interpreter.memory.word(slot));
            // Open MPI has a probe's request on the stack.
            in_frames.extend((family != Family::Mpich).then_some(slot));
        }
    }
    (in_registers, in_frames)
}
