//! Who may hold a lock that records no owner, judged from stacks.

use super::callers::{self, Caller};
use crate::observation::stack::{Frame, Stack, StackCopy, Unwound};

/// The function of libc's that is waiting for its lock: the first frame above the futex plumbing.
pub fn locking_frame(waiter: &Stack) -> Option<&Frame> {
    waiter.frames.iter().find(|frame| !is_futex_internal(frame)).filter(|frame| frame.glibc)
}

pub fn is_futex_internal(frame: &Frame) -> bool {
    frame.function.as_ref().is_some_and(|name| name.contains("lll_") || name.contains("futex"))
}

/// The index of a frame of `stack` that is inside the same section as `waiter` wants to enter.
/// `skip` leaves out the frames of the stack's own wait for it.
pub fn frame_in_section(waiter: &Stack, stack: &Stack, skip: usize) -> Option<usize> {
    let locking = locking_frame(waiter)?;
    let family = callers::glibc(waiter).filter(|it| matches!(it, Caller::Internal(_)));
    let inside = |frame: &Frame| {
        frame.is_same_function(locking) || family.is_some() && callers::of_frame(frame) == family
    };
    stack.frames.iter().enumerate().skip(skip).find(|(_, it)| inside(it)).map(|(index, _)| index)
}

/// How many frames of a waiter's stack belong to its present call into libc.
pub fn frames_of_wait(waiter: &Stack) -> usize {
    let in_libc = |frame: &&Frame| {
        !frame.signal
            && frame.glibc
            && (frame.is_library_or_wrapper() || callers::of_frame(frame).is_some())
    };
    waiter.frames.iter().take_while(in_libc).count().max(1)
}

/// Whether `stack` is running the initialiser of the C++ static whose guard `waiter` waits for.
/// `waits`: it waits for that guard too, so only a second call of the function counts.
pub fn initialises_static(waiter: &Stack, stack: &Stack, waits: bool) -> bool {
    let is_guard = |it: &Frame| it.function.as_deref() == Some("__cxa_guard_acquire");
    let Some(owner) = waiter.frames.iter().skip_while(|it| !is_guard(it)).nth(1) else {
        return false;
    };
    let is_owner = |it: &&Frame| match &owner.function {
        Some(_) => it.function == owner.function && it.module == owner.module,
        None => it.is_same_function(owner),
    };
    stack.frames.iter().filter(is_owner).count() > usize::from(waits)
}

/// The frames in whose part of the stack `address` is stored.
pub fn frames_mentioning<'a>(
    address: u64,
    capture: &'a StackCopy,
    unwound: &'a Unwound,
) -> impl Iterator<Item = usize> + 'a {
    words(capture).filter(move |(_, word)| *word == address).filter_map(|(place, _)| {
        unwound.stack_pointers.iter().rposition(|sp| (capture.registers.sp..=place).contains(sp))
    })
}

/// Whether a thread has `address` in a register or on its stack.
pub fn mentions(address: u64, capture: &StackCopy) -> bool {
    capture.registers.general.contains(&Some(address))
        || words(capture).any(|(_, it)| it == address)
}

/// Each word of the captured stack, with its address.
pub fn words(capture: &StackCopy) -> impl Iterator<Item = (u64, u64)> {
    let places = (0..).map(|index: u64| capture.registers.sp.wrapping_add(index * 8));
    places.zip(capture.bytes.as_chunks().0.iter().map(|bytes| u64::from_ne_bytes(*bytes)))
}
