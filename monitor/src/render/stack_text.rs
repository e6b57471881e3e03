//! A stack on one line.

use itertools::Itertools;
use monitor_core::observation::stack::{Frame, Stack};
use std::collections::BTreeSet;

/// The program's own frames, innermost first: "lock_array (array.c:88) < find_array (array.c:131)".
pub fn line(stack: &Stack, most: usize) -> String {
    let frames = significant(stack);
    let kept = frames_to_show(&frames, most);
    let runs = frames.iter().enumerate().chunk_by(|(index, _)| kept.contains(index));
    let mut parts = runs.into_iter().map(|(kept, run)| {
        if kept {
            run.map(|(_, it)| frame(it)).join(" < ")
        } else {
            format!("({} more)", run.count())
        }
    });
    match parts.join(" < ") {
        text if text.is_empty() => "an unknown stack".into(),
        text if stack.truncated && frames.len() <= most => format!("{text} < ..."),
        text => text,
    }
}

/// Which frames of a long stack to show: the innermost, a Python program's own, the outermost that
/// has a name, both sides of a signal, and then named ones before those of stripped code.
fn frames_to_show(frames: &[&Frame], most: usize) -> BTreeSet<usize> {
    let all = 0..frames.len();
    if frames.len() <= most + 1 {
        return all.collect();
    }
    let named = all.clone().filter(|index| frames[*index].function.is_some());
    let outermost = named.clone().next_back().unwrap_or(frames.len() - 1);
    let own =
        all.clone().filter(|index| frames[*index].python && !frames[*index].is_python_library());
    let by_priority = [0].into_iter().chain(own).chain([outermost]).chain(named).chain(all.clone());
    let near_signal = all.clone().filter(|index| {
        frames[index.saturating_sub(3)..frames.len().min(index + 2)].iter().any(|it| it.signal)
    });
    let kept: BTreeSet<_> = by_priority.unique().take(most).chain(near_signal).collect();
    // A single frame is worth more than a note of its absence.
    let is_alone = |index: usize| {
        kept.contains(&index.saturating_sub(1))
            && (index + 1 == frames.len() || kept.contains(&(index + 1)))
    };
    all.filter(|index| kept.contains(index) || is_alone(*index)).collect()
}

/// The call into libc, then `line`.
pub fn line_with_call(stack: &Stack, most: usize) -> String {
    let inner = &stack.frames[..stack.frames.len() - stack.own_frames().len()];
    let call =
        inner.iter().take_while(|frame| frame.glibc).filter_map(|it| it.function.as_ref()).last();
    // How Python's locks are made says nothing about the program.
    let is_plumbing = |call: &str| call.contains("sem_") || call.contains("pthread_cond_");
    let call = call.filter(|call| !(stack.is_in_interpreter() && is_plumbing(call)));
    call.map(|call| format!("{call} < ")).unwrap_or_default() + &line(stack, most)
}

/// Without libc's entry to a lock and its start of the thread. Where libc calls back, or is
/// interrupted, the function by which it was entered stays.
pub fn significant(stack: &Stack) -> Vec<&Frame> {
    let own = stack.own_frames();
    let is_start = |frame: &Frame| {
        frame.is_library_or_wrapper() || frame.function.as_deref() == Some("_start")
    };
    let mut end = own.iter().rposition(|frame| !is_start(frame)).map_or(own.len(), |last| last + 1);
    if let Some(main) =
        own.iter().position(|it| it.function.as_deref() == Some("main") && !it.python)
    {
        end = main + 1;
    }
    let own = &own[..end];
    let is_entry =
        |index: usize| own.get(index + 1).is_none_or(|caller| !caller.is_library_or_wrapper());
    let shown = own.iter().enumerate().filter(|(index, frame)| {
        frame.signal || !frame.is_library_or_wrapper() || frame.glibc && is_entry(*index)
    });
    shown.map(|(_, frame)| frame).collect()
}

pub fn frame(frame: &Frame) -> String {
    match (&frame.file, frame.line) {
        (Some(file), Some(line)) => {
            // Every Python package has a file of this name.
            let parts = if file.ends_with("/__init__.py") { 2 } else { 1 };
            let start = file.rmatch_indices('/').nth(parts - 1).map_or(0, |(at, _)| at + 1);
            format!("{} ({}:{line})", frame.name(), &file[start..])
        }
        _ => frame.name(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use monitor_core::scene::stack;

    #[test]
    fn libc_is_left_off_both_ends() {
        let stack =
            stack(&["@__lll_lock_wait", "@pthread_mutex_lock", "take", "work", "@start_thread"]);
        assert_eq!(line(&stack, 5), "take < work");
        assert_eq!(line_with_call(&stack, 5), "pthread_mutex_lock < take < work");
    }

    #[test]
    fn stripped_frames_do_not_crowd_out_named_ones() {
        let mut stack = stack(&["", "", "", "", "run_script", "", "submit", "serve", "", ""]);
        for frame in stack.frames.iter_mut().filter(|it| it.function.as_deref() == Some("")) {
            *frame = Frame { offset: 1, ..Frame::default() };
        }
        assert_eq!(
            line(&stack, 4),
            "0x1 < (3 more) < run_script < 0x1 < submit < serve < (2 more)"
        );
    }

    #[test]
    fn a_long_stack_keeps_its_ends_and_its_signal() {
        let mut stack =
            stack(&["a", "b", "c", "d", "handler", "@restore", "e", "f", "g", "h", "i", "main"]);
        stack.frames[5].signal = true;
        assert_eq!(
            line(&stack, 3),
            "a < b < (2 more) < handler < <signal> < e < f < g < (2 more) < main"
        );
    }
}
