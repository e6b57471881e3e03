//! What a blocked MPI call waits for: from its arguments, and from the library's requests.

mod arguments;
mod c_library;
mod communicators;
mod family;
mod interpreter;
mod memory;
mod mpich;
mod mpich_calls;
mod mpich_queue;
mod open_mpi;
mod own_requests;
mod ucx;

use self::arguments::Call;
use self::communicators::Communicators;
use self::family::{Family, Operation, Request};
use self::interpreter::Interpreter;
use super::target::Target;
use super::unwind;
use crate::symbols::protocol::Thread;
use itertools::Itertools;
use monitor_core::mpi::signatures::{self, Signature};
use monitor_core::observation::ranks::{Awaited, MAX_TRANSFERS};

/// Of one call's requests, those that are looked at.
const MAX_REQUESTS: u64 = 4096;

pub fn awaited(
    target: &mut Target,
    thread: &Thread,
    name: &str,
    caller_sp: u64,
) -> Option<Awaited> {
    let signature = signatures::of(name)?;
    let frames = unwind::cursors_up_to(target, thread, caller_sp)?;
    let call = Call::find(target, &frames, name)?;
    let interpreter = &mut Interpreter::new(target, call.library.clone());
    let family = Family::of(interpreter)?;
    let mut communicators = Communicators::new(family);
    let mut argument =
        |position, wide| call.argument(interpreter.target, &mut interpreter.memory, position, wide);
    let operations = match signature {
        Signature::Collective { communicator, .. } => {
            let handle = argument(communicator, family.has_wide_handles())?;
            let communicator = Some(communicators.describe(interpreter, handle)?);
            return Some(Awaited { transfers: Vec::new(), communicator });
        }
        Signature::PointToPoint { halves, communicator } => {
            let communicator = argument(communicator, family.has_wide_handles());
            let halves = halves.iter().map(|&(direction, peer, tag)| Operation {
                direction: Some(direction),
                peer: argument(peer, false).map(|it| it as i32),
                tag: argument(tag, false).map(|it| it as i32),
                communicator,
                may_be_over: false,
            });
            let halves = halves.filter(|it| it.peer != Some(family.null_process())).collect_vec();
            own_requests::complete(halves, &call, family, interpreter)
        }
        Signature::Requests { requests, count } => {
            let count = count.map_or(Some(1), |position| argument(position, false))?;
            let requests = argument(requests, true)?;
            pending(interpreter, family, requests, count)?
        }
    };
    let transfers = operations.into_iter().map(|it| communicators.transfer(interpreter, it));
    Some(Awaited { transfers: transfers.collect(), communicator: None })
}

/// The operations of those requests in an array that have not completed.
fn pending(
    interpreter: &mut Interpreter,
    family: Family,
    array: u64,
    count: u64,
) -> Option<Vec<Operation>> {
    let mut operations = Vec::new();
    for index in 0..count {
        if index == MAX_REQUESTS || operations.len() == MAX_TRANSFERS {
            operations.push(Operation::default());
            break;
        }
        interpreter.reset();
        let memory = &mut interpreter.memory;
        let request = match family {
            Family::Mpich => {
                let handle = memory.int(array.wrapping_add(4 * index))? as u32;
                mpich::request(interpreter, handle.into())
            }
            Family::OpenMpi { .. } => {
                let address = memory.word(array.wrapping_add(8 * index))?;
                open_mpi::request(memory, address)
            }
        };
        match request {
            Some(Request::Complete) => {}
            Some(Request::Pending(operation)) => operations.push(operation),
            None => operations.push(Operation::default()),
        }
    }
    Some(operations)
}
