//! A thread's Python frames, and the variables in them.

use super::heap::{Cache, FIRST_FIELD, Heap};
use super::tables;
use monitor_core::observation::stack::{Frame, Stack};
use std::ops::Deref;
use std::rc::Rc;

const MAX_FRAMES: usize = 512;
const MAX_STACK_SLOTS: u64 = 256;

/// A heap, with what has been decoded of the code in it.
pub struct Reader<'a> {
    heap: Heap<'a>,
    codes: Cache<Code>,
    /// By the address of a module's globals.
    modules: Cache<str>,
}

pub struct Code {
    pub address: u64,
    pub name: Rc<str>,
    file: Rc<str>,
    first_line: i32,
    line_table: Vec<u8>,
    /// Arguments, locals and cells, as they lie in a frame. The stack of values follows them.
    variables: Vec<Rc<str>>,
    stack_size: u64,
}

#[derive(Clone)]
pub struct PythonFrame {
    pub address: u64,
    pub code: Rc<Code>,
    pub globals: u64,
    /// The `__name__` in its globals.
    pub module: Rc<str>,
    /// Of the present instruction, in bytes. None before the first.
    pub offset: Option<u64>,
    /// From 3.11: an address on the C stack, within the interpreter's call that runs this frame.
    pub anchor: Option<u64>,
}

/// Innermost first.
#[derive(Clone, Default)]
pub struct Frames {
    pub all: Vec<PythonFrame>,
    pub truncated: bool,
}

impl<'a> Deref for Reader<'a> {
    type Target = Heap<'a>;

    fn deref(&self) -> &Heap<'a> {
        &self.heap
    }
}

impl<'a> Reader<'a> {
    pub fn new(heap: Heap<'a>) -> Self {
        Self { heap, codes: Cache::default(), modules: Cache::default() }
    }

    /// `state` is a thread's. The result can be trusted only if the thread runs no Python meanwhile.
    pub fn frames(&self, state: u64) -> Frames {
        let mut all = Vec::new();
        let truncated = self.walk(state, &mut all).is_none();
        Frames { all, truncated }
    }

    /// None if it ends before the outermost frame.
    fn walk(&self, state: u64, all: &mut Vec<PythonFrame>) -> Option<()> {
        /// From 3.12, frames with this owner or a higher one mark where C code called Python.
        const OWNED_BY_C: u8 = 3;
        let (minor, layout) = (self.layout.minor, self.layout.frame);
        let mut call = self.word(state, self.layout.thread.frame)?;
        let mut next = match minor {
            11 => self.word(call, 8)?,
            12 => self.word(call, 0)?,
            _ => call,
        };
        let mut anchored = 0;
        for _ in 0..2 * MAX_FRAMES {
            if next == 0 {
                return Some(());
            }
            let state = self.byte(next, layout.state)?;
            let anchor = if minor >= 12 && state >= OWNED_BY_C {
                Some(next)
            } else {
                let frame = self.frame(next).filter(|_| all.len() < MAX_FRAMES)?;
                // From 3.13, a frame that runs no code of the program's stands in for `type.__call__`.
                all.extend(Some(frame).filter(|it| &*it.code.file != "__init__"));
                let outer = if minor == 11 && state != 0 { self.word(call, 16) } else { None };
                outer.map(|outer| std::mem::replace(&mut call, outer))
            };
            if anchor.is_some() {
                all[anchored..].iter_mut().for_each(|frame| frame.anchor = anchor);
                anchored = all.len();
            }
            next = self.word(next, layout.previous)?;
        }
        None
    }

    pub fn frame(&self, address: u64) -> Option<PythonFrame> {
        let (minor, layout) = (self.layout.minor, self.layout.frame);
        let offset = |code: &Code| match minor {
            ..11 => {
                let index = self.int(self.of_type(address, "frame")?, layout.instruction)?;
                Some(u64::try_from(index).ok().map(|it| if minor == 10 { 2 * it } else { it }))
            }
            _ => {
                let start = code.address.wrapping_add(self.layout.code.instructions);
                let offset = self.word(address, layout.instruction)?.wrapping_sub(start);
                let size = self.word(code.address, FIRST_FIELD)?.checked_mul(2)?;
                let is_unstarted = offset.wrapping_add(2) == 0;
                (offset < size || is_unstarted).then_some((!is_unstarted).then_some(offset))
            }
        };
        let code = self.code(self.reference(address, layout.code)?)?;
        let globals = self.word(address, layout.globals)?;
        let name = || self.string(self.lookup(&self.entries(globals), "__name__")?);
        let module = self.modules.get(globals, name).unwrap_or_else(|| code.file.clone());
        Some(PythonFrame { address, offset: offset(&code)?, code, globals, module, anchor: None })
    }

    pub fn code(&self, address: u64) -> Option<Rc<Code>> {
        let layout = self.layout.code;
        self.codes.get(address, || {
            self.of_type(address, "code")?;
            let lists: &[u64] = if self.layout.minor < 11 { &[72, 88, 80] } else { &[96] };
            let lists = lists.iter().map(|field| self.strings(address, *field));
            Some(Rc::new(Code {
                address,
                name: self.string(self.pointer(address, layout.name)?)?,
                file: self.string(self.pointer(address, layout.file)?)?,
                first_line: self.int(address, layout.first_line)?,
                line_table: self.bytes(self.pointer(address, layout.line_table)?)?,
                variables: lists.collect::<Option<Vec<_>>>()?.concat(),
                stack_size: self.int(address, layout.stack_size)?.try_into().ok()?,
            }))
        })
    }

    pub fn code_of(&self, function: u64) -> Option<Rc<Code>> {
        let field = if self.layout.minor < 10 { 16 } else { 48 };
        self.code(self.pointer(self.of_type(function, "function")?, field)?)
    }

    /// The globals and attributes that some code refers to.
    pub fn names_used(&self, code: &Code) -> Vec<Rc<str>> {
        self.strings(code.address, self.layout.code.names).unwrap_or_default()
    }

    pub fn variables(&self, frame: &PythonFrame) -> impl Iterator<Item = (Rc<str>, u64)> {
        frame.code.variables.iter().zip(0..).filter_map(|(name, index)| {
            let value = self.reference(frame.address, self.layout.frame.locals + 8 * index)?;
            match self.of_type(value, "cell") {
                Some(cell) => Some((name.clone(), self.pointer(cell, FIRST_FIELD)?)),
                None => Some((name.clone(), value)),
            }
        })
    }

    pub fn variable(&self, frame: &PythonFrame, name: &str) -> Option<u64> {
        self.variables(frame).find(|it| &*it.0 == name).map(|it| it.1)
    }

    /// A slot of its stack of values. One that is not in use has whatever was there last.
    pub fn stack_value(&self, frame: &PythonFrame, slot: u64) -> Option<u64> {
        let index = frame.code.variables.len() as u64 + slot;
        let is_within = slot < frame.code.stack_size;
        is_within.then(|| self.reference(frame.address, self.layout.frame.locals + 8 * index))?
    }

    pub fn stack_values(&self, frame: &PythonFrame) -> impl Iterator<Item = u64> {
        let slots = 0..frame.code.stack_size.min(MAX_STACK_SLOTS);
        slots.filter_map(|slot| self.stack_value(frame, slot))
    }

    /// Whether the frame is calling the `__enter__` of a `with` statement.
    pub fn enters_with(&self, frame: &PythonFrame) -> bool {
        let read = || {
            let (code, field) = (frame.code.address, self.layout.code.instructions);
            let start = match self.layout.minor {
                ..11 => self.pointer(code, field)?.wrapping_add(32),
                _ => code.wrapping_add(field),
            };
            self.array(start, frame.offset?.checked_sub(2)?)
        };
        read().is_some_and(|[earlier, argument, operation]| {
            tables::enters_with(self.layout.minor, [earlier, argument], operation)
        })
    }

    pub fn stack(&self, frames: &Frames) -> Stack {
        let all = frames.all.iter().map(|frame| self.describe(frame, frame.offset));
        let mut stack =
            Stack { frames: all.collect(), truncated: frames.truncated, inferred: false };
        // What is further out only started the process, or is its parent's.
        let start = frames.all.iter().position(PythonFrame::starts_process).unwrap_or(usize::MAX);
        stack.frames.iter_mut().skip(start).for_each(|frame| frame.wrapper = true);
        stack
    }

    /// As a report shows it, if it were at `offset`.
    pub fn describe(&self, frame: &PythonFrame, offset: Option<u64>) -> Frame {
        let Code { name, file, first_line, line_table, .. } = &*frame.code;
        let line = offset
            .filter(|_| self.has_time())
            .and_then(|it| tables::line(self.layout.minor, line_table, *first_line, it));
        let is_plumbing = match &*frame.module {
            "threading" => name.starts_with("_bootstrap"),
            "runpy" => true,
            _ => file.starts_with("<frozen importlib."),
        };
        Frame {
            function: Some(name.to_string()),
            file: Some(file.to_string()),
            line,
            module: Some(frame.module.to_string()),
            function_start: u64::try_from(*first_line).ok(),
            wrapper: is_plumbing,
            python: true,
            ..Frame::default()
        }
    }
}

impl PythonFrame {
    pub fn starts_process(&self) -> bool {
        self.is("multiprocessing.process", "_bootstrap")
    }

    pub fn is(&self, module: &str, function: &str) -> bool {
        &*self.module == module && &*self.code.name == function
    }
}

impl Frames {
    /// What two readings of a thread that may be running agree on: its outer frames, down to the
    /// first that has moved. That one has the later reading's position.
    pub fn confirmed_by(mut self, earlier: &Frames) -> Self {
        let (mut kept, is_whole) = (0, !self.truncated && !earlier.truncated);
        for (now, before) in self.all.iter().rev().zip(earlier.all.iter().rev()) {
            let is_same = (now.address, now.code.address) == (before.address, before.code.address);
            kept += usize::from(is_same);
            if !is_same || now.offset != before.offset {
                break;
            }
        }
        self.all.drain(..self.all.len() - kept);
        self.truncated = !is_whole || kept == 0 && !earlier.all.is_empty();
        self
    }
}
