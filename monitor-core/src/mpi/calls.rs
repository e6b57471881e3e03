//! Where a thread stands in relation to MPI, by its stack.

use super::standard::{call_of, is_library, may_block};
use super::torch;
use crate::observation::ranks::Position;
use crate::observation::stack::{Frame, Stack};
use crate::report::job::Step;
use itertools::Itertools;

const MAX_STEPS: usize = 24;
/// The name of a call that no symbol identifies.
pub const UNNAMED_CALL: &str = "MPI_?";
/// Parts of the names of libc functions.
const RESTING: [&str; 5] = ["sleep", "sched_yield", "select", "poll", "timedwait"];
const TIMED: [&str; 4] = ["sleep", "select", "timedwait", "clockwait"];
const TRANSFERS: [&str; 6] = ["write", "pread", "readv", "fsync", "fdatasync", "aio_"];
const CLOCKS: [&str; 3] = ["clock_gettime", "gettimeofday", "time"];
const THREAD_POOLS: [&str; 3] = ["libgomp", "libomp", "libiomp"];

pub fn position(stack: &Stack, preloaded: &[String]) -> Position {
    if let Some(position) = torch::position(stack) {
        return position;
    }
    let frames = &stack.frames[..];
    let is_mpi = |frame: &Frame| is_library(frame) || call_of(frame).is_some();
    let Some(first_own) = frames.iter().position(|it| !is_system(it) && !is_mpi(it)) else {
        return if stack.truncated { Position::Unclear } else { Position::Background };
    };
    let named = frames.iter().position(|frame| call_of(frame).is_some());
    let Some(inside) = named.or_else(|| frames[..first_own].iter().position(is_library)) else {
        let is_pool = |frame: &Frame| {
            let module = frame.module.as_deref().unwrap_or_default();
            THREAD_POOLS.iter().any(|pool| module.starts_with(pool))
        };
        // A library that we do not know may be a transport, under a call that was cut off.
        let is_in_library = |it: &Frame| it.module.as_ref().is_none_or(|it| it.contains(".so"));
        if stack.truncated && frames.iter().all(|it| is_system(it) || is_in_library(it)) {
            return Position::Unclear;
        }
        let is_spare = !stack.truncated && frames.iter().all(|it| is_system(it) || is_pool(it));
        return if is_spare { Position::Background } else { Position::Outside };
    };
    let Some(caller) = (inside..frames.len()).find(|index| !is_mpi(&frames[*index])) else {
        return Position::Unclear;
    };
    let call = frames[inside..caller].iter().rev().find_map(call_of);
    let call = call.unwrap_or(UNNAMED_CALL.into());
    if !may_block(&call) {
        return Position::Polling(call);
    }
    // Any other code below the call is taken for one of the library's transports.
    let is_guest = |frame: &Frame| {
        let mut outer = frames[inside..].iter().filter(|it| !is_library(it) && !is_system(it));
        is_preloaded(frame, preloaded) || outer.any(|it| it.module == frame.module)
    };
    let is_static = frames[inside].module == frames[caller].module;
    let hosting = !is_static && first_own < inside && is_guest(&frames[first_own]);
    Position::Blocking { call, caller, hosting }
}

/// The stack as a user thinks of it: their own functions, and MPI calls by their standard names.
pub fn path(stack: &Stack, preloaded: &[String]) -> Vec<Step> {
    let frames = &stack.frames;
    let end = frames.iter().position(|it| it.function.as_deref() == Some("main") && !it.python);
    let frames = &frames[..end.map_or(frames.len(), |main| main + 1)];
    // In Python, the native frames above a call are only bindings.
    let in_python = frames.iter().any(|frame| frame.python);
    let is_binding = |it: &Frame| in_python && !it.python || torch::is_package(it);
    let own =
        |it: &&Frame| call_of(it).is_some() || !is_library(it) && !is_system(it) && !is_binding(it);
    let torch_call = match torch::position(stack) {
        Some(Position::Blocking { call, .. }) => Some(Step { function: call, ..Step::default() }),
        _ => None,
    };
    let skipped = match position(stack, preloaded) {
        Position::Blocking { hosting: false, .. } | Position::Polling(_) => {
            frames.iter().position(|frame| call_of(frame).is_some()).unwrap_or(0)
        }
        _ => 0,
    };
    let steps = frames[skipped..].iter().filter(own).map(|frame| {
        let source = frame.file.as_deref().zip(frame.line).filter(|_| !is_library(frame));
        let unnamed = || match (&frame.module, frame.function_start) {
            (Some(module), Some(start)) => format!("{module}+{start:#x}"),
            _ => frame.name(),
        };
        Step {
            function: call_of(frame).or(frame.function.clone()).unwrap_or_else(unnamed),
            source: source
                .map(|(file, line)| format!("{}:{line}", file.rsplit('/').next().unwrap_or(file))),
            preloaded: frame.module.clone().filter(|_| is_preloaded(frame, preloaded)),
            inlined: frame.inlined,
        }
    });
    // A binding or a wrapper, and the function that it calls, are one call.
    #[expect(clippy::result_large_err, reason = "`coalesce` hands both back this way")]
    let merged = steps.coalesce(|inner, outer| match inner.function == outer.function {
        true if inner.preloaded.is_some() => Ok(inner),
        true => Ok(outer),
        false => Err((inner, outer)),
    });
    torch_call.into_iter().chain(merged).take(MAX_STEPS).collect()
}

/// It sleeps, yields, or reads the clock, as a loop that waits does.
pub fn is_resting(stack: &Stack) -> bool {
    system_functions(stack)
        .any(|name| RESTING.iter().any(|it| name.contains(it)) || CLOCKS.contains(&name))
}

/// Its sleep will end by itself.
pub fn is_timed(stack: &Stack) -> bool {
    system_functions(stack).any(|name| TIMED.iter().any(|it| name.contains(it)))
}

pub fn is_moving_data(stack: &Stack) -> bool {
    system_functions(stack).any(|name| TRANSFERS.iter().any(|it| name.contains(it)))
}

fn system_functions(stack: &Stack) -> impl Iterator<Item = &str> {
    stack.frames.iter().take_while(|it| is_system(it)).filter_map(|it| it.function.as_deref())
}

fn is_system(frame: &Frame) -> bool {
    frame.is_library_or_wrapper() || frame.module.as_deref().is_none_or(|module| module == "[vdso]")
}

/// A library is often preloaded by a shorter name than its file's.
fn is_preloaded(frame: &Frame, preloaded: &[String]) -> bool {
    let module = frame.module.as_deref().unwrap_or_default();
    !is_library(frame) && preloaded.iter().any(|name| module.starts_with(name.as_str()))
}

#[test]
fn half_a_stack_in_an_unknown_library_is_not_taken_for_the_programs_work() {
    use crate::scene;
    let mut stack = scene::stack(&["@epoll_wait", "poll_queue"]);
    stack.truncated = true;
    assert_eq!(position(&stack, &[]), Position::Outside);
    stack.frames[1].module = Some("libtransport.so.1".into());
    assert_eq!(position(&stack, &[]), Position::Unclear);
}
