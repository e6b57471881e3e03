//! Makes text from users' files fit for a terminal or a log.

use crate::symbols::protocol::{Answer, MAX_TEXT};
use monitor_core::observation::ranks::MAX_TRANSFERS;
use monitor_core::observation::stack::Frame;

pub fn clean_answer(answer: &mut Answer) {
    match answer {
        Answer::Stacks(stacks) => {
            stacks.distinct.iter_mut().flat_map(|stack| &mut stack.frames).for_each(clean_frame);
        }
        Answer::Frames(frames) => frames.iter_mut().for_each(clean_frame),
        Answer::Global(Some(global)) => {
            global.symbol.iter_mut().chain([&mut global.module]).for_each(clean);
        }
        Answer::Awaited(Some(awaited)) => {
            awaited.transfers.truncate(MAX_TRANSFERS + 1);
            let of_transfers = awaited.transfers.iter_mut().map(|it| &mut it.communicator);
            let communicators = of_transfers.chain([&mut awaited.communicator]).flatten();
            communicators.filter_map(|it| it.name.as_mut()).for_each(clean);
        }
        _ => {}
    }
}

fn clean_frame(frame: &mut Frame) {
    [&mut frame.function, &mut frame.file, &mut frame.module].into_iter().flatten().for_each(clean);
}

pub fn clean(text: &mut String) {
    if text.len() > MAX_TEXT {
        *text = text[..text.floor_char_boundary(MAX_TEXT)].to_owned();
    }
    if text.contains(char::is_control) {
        *text = text.replace(char::is_control, "?");
    }
}
