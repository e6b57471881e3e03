//! The calls of `torch.distributed`, which stand in for MPI's in a rank of `torchrun`.

use crate::observation::ranks::Position;
use crate::observation::stack::{Frame, Stack};

/// The start of each call's name.
pub const PREFIX: &str = "torch.distributed.";
const MODULE: &str = "torch.distributed.distributed_c10d";
const COLLECTIVES: [&str; 9] = [
    "all_",
    "barrier",
    "broadcast",
    "gather",
    "monitored_barrier",
    "reduce",
    "scatter",
    "new_group",
    "init_process_group",
];
const POINT_TO_POINT: [&str; 2] = ["send", "recv"];
/// What DistributedDataParallel waits for at the end of `backward`.
const GRADIENTS: &str = "all_reduce";

pub fn is_library_file(name: &str) -> bool {
    ["libtorch", "libc10", "libgloo"].iter().any(|prefix| name.starts_with(prefix))
}

/// None for a thread that is not asleep in PyTorch for other ranks, and is none of its own.
pub fn position(stack: &Stack) -> Option<Position> {
    let caller = stack.frames.iter().position(|frame| !frame.is_library_or_wrapper())?;
    stack.frames[caller].module.as_deref().filter(|module| is_library_file(module))?;
    if !stack.frames.iter().any(|frame| frame.python) {
        return Some(Position::Background);
    }
    let is_wait =
        |name: &str| ["cond_", "futex", "poll", "recv"].iter().any(|it| name.contains(it));
    stack.frames[..caller].iter().find(|it| it.function.as_deref().is_some_and(is_wait))?;
    Some(Position::Blocking { call: format!("{PREFIX}{}", call(stack)?), caller, hosting: false })
}

fn call(stack: &Stack) -> Option<&str> {
    let is_public =
        |name: &&str| COLLECTIVES.iter().chain(&POINT_TO_POINT).any(|it| name.starts_with(it));
    let in_torch = stack.frames.iter().take_while(|frame| !frame.python || is_package(frame));
    let in_module = in_torch.clone().filter(|frame| frame.module.as_deref() == Some(MODULE));
    let is_in = |class: &str| {
        in_torch.clone().any(|it| it.function.as_deref().is_some_and(|it| it.starts_with(class)))
    };
    (in_module.filter_map(|frame| frame.function.as_deref()).filter(is_public).last())
        .or(is_in("c10d::Reducer::").then_some(GRADIENTS))
        .or(is_in("c10d::").then_some("wait"))
}

/// A Python frame of PyTorch's own.
pub fn is_package(frame: &Frame) -> bool {
    frame.python && frame.module.as_deref().is_some_and(|it| it.split('.').next() == Some("torch"))
}

pub fn is_collective(call: &str) -> bool {
    call.strip_prefix(PREFIX).is_some_and(|name| COLLECTIVES.iter().any(|it| name.starts_with(it)))
}
