//! The locks that a thread holds, as far as its open `with` blocks show.
//!
//! Such a block keeps its context manager's `__exit__` on its frame's stack of values.

use super::frames::{PythonFrame, Reader};
use super::runtime::PythonThread;
use super::tables;

const MAX_BLOCKS: usize = 64;
/// How many context managers deep a lock may be wrapped.
const MAX_WRAPPING: usize = 3;

#[derive(Clone, Copy)]
pub struct Hold {
    pub lock: u64,
    /// The index of the frame, and the offset of the `with` statement in it.
    pub frame: usize,
    pub offset: u64,
}

impl Reader<'_> {
    /// The outermost first.
    pub fn holds(&self, thread: &PythonThread) -> Vec<Hold> {
        let (frames, mut holds) = (&thread.frames.all, Vec::new());
        for (index, frame) in frames.iter().enumerate().rev() {
            for (manager, offset) in self.open_blocks(frame).into_iter().rev() {
                let locks = self.locks_of(manager, MAX_WRAPPING).into_iter();
                holds.extend(locks.map(|lock| Hold { lock, frame: index, offset }));
            }
            // A condition lets go of its lock while it is waited on.
            let waits = ["threading", "multiprocessing.synchronize"].map(|it| frame.is(it, "wait"));
            if let Some(condition) =
                waits.contains(&true).then(|| self.variable(frame, "self")).flatten()
            {
                let released = self.locks_of(condition, MAX_WRAPPING);
                holds.retain(|hold| !released.contains(&hold.lock));
            }
        }
        holds
    }

    /// Each one's context manager and offset, the innermost first.
    fn open_blocks(&self, frame: &PythonFrame) -> Vec<(u64, u64)> {
        let blocks = match self.layout.minor {
            ..11 => self.blocks_in_frame(frame),
            _ => self.blocks_in_table(frame),
        };
        let blocks = blocks.unwrap_or_default().into_iter();
        blocks.filter_map(|(depth, offset)| Some((self.manager(frame, depth)?, offset))).collect()
    }

    /// Up to 3.10 a frame lists its open blocks. Gives the depth of the stack and the offset for each.
    fn blocks_in_frame(&self, frame: &PythonFrame) -> Option<Vec<(u64, u64)>> {
        const SETUP_FINALLY: i32 = 122;
        const BLOCK_BYTES: u64 = 12;
        let first = frame.address.wrapping_add(self.layout.frame.state + 8);
        let count =
            self.int(frame.address, self.layout.frame.state).filter(|it| (1..=20).contains(it))?;
        let instructions =
            self.bytes(self.pointer(frame.code.address, self.layout.code.instructions)?)?;
        let blocks = (0..count as u64).rev().filter_map(|index| {
            let field = |at: u64| self.int(first, index * BLOCK_BYTES + at);
            field(0).filter(|kind| *kind == SETUP_FINALLY)?;
            let offset = tables::with_statement(
                self.layout.minor,
                &instructions,
                field(4)?.try_into().ok()?,
            )?;
            Some((field(8)?.try_into().ok()?, offset))
        });
        Some(blocks.collect())
    }

    /// From 3.11 they follow from the handler of the present instruction, the handler of that, and so on.
    fn blocks_in_table(&self, frame: &PythonFrame) -> Option<Vec<(u64, u64)>> {
        let table = self.bytes(self.pointer(frame.code.address, 40)?)?;
        let first = tables::handler(&table, frame.offset?);
        let handlers = std::iter::successors(first, |it| tables::handler(&table, it.target));
        let (mut blocks, mut in_use) = (Vec::new(), u64::MAX);
        for handler in handlers.take(MAX_BLOCKS) {
            // A handler's own handler keeps more values than are there yet.
            if handler.depth <= in_use && handler.keeps_offset {
                blocks.push((handler.depth, handler.target));
            }
            in_use = in_use.min(handler.depth);
        }
        Some(blocks)
    }

    /// The object whose `__exit__` is on top of a stack of this depth.
    fn manager(&self, frame: &PythonFrame, depth: u64) -> Option<u64> {
        let below = |count: u64| self.stack_value(frame, depth.checked_sub(count)?);
        // From 3.14 the method and its object lie side by side, unless it was already bound.
        let (exit, unbound_object) = match self.layout.minor {
            ..14 => (below(1)?, None),
            _ => (below(2)?, below(1)),
        };
        let name = match &*self.type_name(exit)? {
            "builtin_function_or_method" | "builtin_method" => {
                self.c_string(self.word(self.pointer(exit, 16)?, 0)?)?.into()
            }
            "method_descriptor" => self.string(self.pointer(exit, 24)?)?,
            "method" => self.code_of(self.pointer(exit, 16)?)?.name.clone(),
            _ => self.code_of(exit)?.name.clone(),
        };
        (&*name == "__exit__").then(|| unbound_object.unwrap_or_else(|| self.receiver(exit)))
    }

    /// The locks that are held while a block with this context manager is open.
    fn locks_of(&self, manager: u64, wrapping: usize) -> Vec<u64> {
        if self.primitive(manager).is_some() {
            return vec![manager];
        }
        let Some(wrapping) = wrapping.checked_sub(1) else { return Vec::new() };
        let inner = self.inner_managers(manager).unwrap_or_default();
        inner.into_iter().flat_map(|inner| self.locks_of(inner, wrapping)).collect()
    }

    fn inner_managers(&self, manager: u64) -> Option<Vec<u64>> {
        if self.of_type(manager, "_GeneratorContextManager").is_some() {
            let generator = self.of_type(self.attribute(manager, "gen")?, "generator")?;
            let frame = match self.layout.minor {
                ..11 => self.pointer(generator, self.layout.generator_frame)?,
                _ => generator.wrapping_add(self.layout.generator_frame),
            };
            return Some(
                self.open_blocks(&self.frame(frame)?).into_iter().map(|it| it.0).collect(),
            );
        }
        // An `__exit__` that does anything else may belong to a lock of another kind, such as one for readers.
        let exit = self.code_of(self.method(manager, "__exit__")?)?;
        match &self.names_used(&exit)[..] {
            [attribute, call] if ["release", "__exit__"].contains(&&**call) => {
                Some(vec![self.attribute(manager, attribute)?])
            }
            _ => None,
        }
    }
}
