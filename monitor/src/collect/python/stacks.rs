//! Reads threads' Python frames, and puts them in call order among the native ones.

use crate::collect::interpreter::Python;
use crate::collect::look::Look;
use crate::process::threads::Reading;
use itertools::Itertools;
use monitor_core::observation::ids::ThreadId;
use monitor_core::observation::note::{Note, UnreadablePython};
use monitor_core::observation::stack::{Frame, Stack, Unwound};
use std::collections::HashMap;

/// Up to 3.10, each Python frame has one call of this function.
const EVALUATOR: &str = "_PyEval_EvalFrameDefault";

#[derive(Clone)]
pub struct PythonStack {
    pub stack: Stack,
    /// For each frame, an address on the C stack within the call that runs it. Empty if the
    /// native stack is of another moment.
    anchors: Vec<Option<u64>>,
    pub thread_name: Option<String>,
}

/// Threads that run no Python are left out.
pub fn read<'a>(
    look: &mut Look,
    threads: impl IntoIterator<Item = &'a Reading>,
) -> HashMap<ThreadId, PythonStack> {
    let mut stacks = HashMap::new();
    for (pid, threads) in threads.into_iter().into_group_map_by(|it| it.id.pid) {
        let Some(target) = look.targets.get(&pid).filter(|it| it.program.python.is_some()) else {
            continue;
        };
        let ids: HashMap<_, _> = threads.iter().map(|it| (it.inner_tid, it.id)).collect();
        let found = target.read_python(move |reader, runtime| {
            let Some(threads) = runtime.threads(reader, |tid| ids.contains_key(&tid)) else {
                return Some(None);
            };
            let stacks = threads.iter().filter(|it| !it.frames.all.is_empty()).map(|thread| {
                let id = ids[&thread.tid];
                let stack = PythonStack {
                    stack: reader.stack(&thread.frames),
                    anchors: thread.frames.all.iter().map(|frame| frame.anchor).collect(),
                    thread_name: thread
                        .name(reader)
                        .or((id.tid == pid).then(|| "MainThread".into())),
                };
                (id, stack)
            });
            Some(Some(stacks.collect_vec()))
        });
        match found {
            Some(Some(found)) => stacks.extend(found),
            Some(None) => {
                look.tools.note(Note::UnreadablePython { pid, why: UnreadablePython::Layout })
            }
            None => {}
        }
    }
    stacks
}

impl PythonStack {
    /// For a running thread, whose native stack was sampled between `earlier` and this reading.
    /// If the two differ, the sample's native calls can only be placed within the frames that stayed.
    pub fn around(mut self, earlier: Option<&Self>, python: &Python, native: &Stack) -> Self {
        let before = earlier.map_or(&[][..], |it| &it.stack.frames);
        if before == self.stack.frames {
            return self;
        }
        self.anchors.clear();
        let frames = &mut self.stack.frames;
        if !native.frames.first().is_some_and(|it| python.owns(it)) {
            let pairs = || frames.iter().rev().zip(before.iter().rev());
            let same = pairs().take_while(|(now, before)| now == before).count();
            let moved = pairs().nth(same).filter(|(now, before)| now.is_same_function(before));
            let moved = moved.map(|(now, _)| Frame { line: None, ..now.clone() });
            frames.splice(..frames.len() - same, moved);
        }
        self
    }

    /// The native stack with these frames in the place of the interpreter's own.
    pub fn weave(self, python: &Python, native: Unwound) -> Unwound {
        let (count, frames) = (self.stack.frames.len(), &native.stack.frames);
        // Otherwise only the native frames that Python called last have a certain place.
        let (places, end) = match self.places(python, &native) {
            Some(places) => (places, frames.len()),
            None => {
                let first = frames.iter().position(|it| python.owns(it)).unwrap_or(frames.len());
                (vec![first; count], first)
            }
        };
        let sp = |at: usize| {
            native.stack_pointers.get(at).or(native.stack_pointers.last()).copied().unwrap_or(0)
        };
        let kept = frames[..end].iter().cloned().enumerate().filter(|(_, it)| !python.owns(it));
        let all =
            places.into_iter().zip(self.stack.frames).merge_by(kept, |one, other| one.0 <= other.0);
        let (stack_pointers, frames) = all.map(|(at, frame)| (sp(at), frame)).unzip();
        let stack =
            Stack { frames, truncated: self.stack.truncated, inferred: native.stack.inferred };
        Unwound { stack: stack.into(), stack_pointers, scanned: native.scanned }
    }

    /// For each frame, the index of the native one that runs it, or the end if that was cut off.
    fn places(&self, python: &Python, native: &Unwound) -> Option<Vec<usize>> {
        let frames = &native.stack.frames;
        let beyond = native.stack.truncated.then_some(frames.len());
        let mut calls =
            frames.iter().positions(|it| it.function.as_deref() == Some(EVALUATOR) && !it.inlined);
        let place = |anchor: &Option<u64>| match anchor {
            Some(anchor) => match native.stack_pointers.iter().position(|sp| sp > anchor) {
                Some(caller) => caller.checked_sub(1).filter(|at| python.owns(&frames[*at])),
                None => beyond,
            },
            None => calls.next().or(beyond),
        };
        let places = self.anchors.iter().map(place).collect::<Option<Vec<_>>>()?;
        let is_counted = self.anchors.first()?.is_some() || calls.next().is_none();
        (is_counted && places.is_sorted()).then_some(places)
    }
}

impl Python {
    fn owns(&self, frame: &Frame) -> bool {
        frame.module.as_ref().is_some_and(|module| self.own_modules.contains(module))
    }
}
