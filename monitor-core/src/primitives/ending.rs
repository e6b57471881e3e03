//! Whether a stack is that of a process that should be about to end.

use super::callers::plain_name;
use crate::observation::stack::Stack;

/// Handlers of SIGTRAP and SIGSYS do ordinary work, for debuggers and sandboxes.
const FATAL: [(u32, &str); 5] =
    [(4, "SIGILL"), (6, "SIGABRT"), (7, "SIGBUS"), (8, "SIGFPE"), (11, "SIGSEGV")];
/// Where the kernel's signal frame has the earlier mask and the `siginfo_t`, from the stack pointer
/// in the trampoline.
const SAVED_MASK: usize = if cfg!(target_arch = "aarch64") { 168 } else { 296 };
const INFO: usize = if cfg!(target_arch = "aarch64") { 0 } else { 304 };
pub const SIGNAL_FRAME_BYTES: usize = 316;

pub fn is_in_exit(stack: &Stack) -> bool {
    let mut names = stack.frames.iter().filter(|frame| frame.glibc).filter_map(plain_name);
    names.any(|name| matches!(name, "exit" | "quick_exit" | "run_exit_handlers"))
}

/// The fatal signal that a thread is handling. `blocked` is its present signal mask, and `frames`
/// are the bytes of its signal frames, innermost first.
pub fn fatal_signal(mut blocked: u64, frames: &[Vec<u8>]) -> Option<&'static str> {
    frames.iter().find_map(|frame| {
        let before = u64::from_ne_bytes(*frame.get(SAVED_MASK..)?.first_chunk()?);
        let added = std::mem::replace(&mut blocked, before) & !before;
        let word = |at| Some(u32::from_ne_bytes(*frame.get(INFO + at..)?.first_chunk()?));
        // The handled signal is blocked in its handler. Where that does not single it out, the
        // `siginfo_t` may, which the kernel fills in only for a handler that asks for it.
        let stated = word(0).filter(|_| word(4) == Some(0) && added.count_ones() != 1);
        let is_it = |number: u32| {
            let bit = 1 << (number - 1);
            added == bit || stated == Some(number) && (added == 0 || added & bit != 0)
        };
        FATAL.into_iter().find(|(number, _)| is_it(*number)).map(|(_, name)| name)
    })
}

#[test]
fn a_signal_is_known_by_its_mask_or_else_by_its_info() {
    let frame = |stated: u32| {
        let mut bytes = vec![0; SIGNAL_FRAME_BYTES];
        bytes[INFO..INFO + 4].copy_from_slice(&stated.to_ne_bytes());
        [bytes]
    };
    let (segv, term) = (1 << 10, 1 << 14);
    assert_eq!(fatal_signal(segv, &frame(0)), Some("SIGSEGV"));
    assert_eq!(fatal_signal(u64::MAX, &frame(7)), Some("SIGBUS"));
    assert_eq!(fatal_signal(term, &frame(11)), None);
    assert_eq!(fatal_signal(segv | term, &frame(15)), None);
}
