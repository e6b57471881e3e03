//! Works out what a call to the MPI library would do, on a copy of the rank's memory.
//!
//! The library's structures differ from build to build, but its own code knows them. That code is
//! only interpreted: it cannot make a system call, and what it writes never reaches the rank.

use super::c_library::{self, Heap};
use super::memory::{Memory, SCRATCH};
use crate::symbols::helper::arch::cpu::Cpu;
use crate::symbols::helper::arch::value_flow::Code;
use crate::symbols::helper::arch::{self, Destination};
use crate::symbols::helper::module::Callee;
use crate::symbols::helper::target::{Loaded, Target};
use iced_x86::{FlowControl, Instruction};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// For one call that does not depend on the number of ranks, and for one reading in all.
pub const SHORT_CALL: usize = 20_000;
const MAX_STEPS: usize = 4_000_000;
/// Well within the helper's deadline, on a machine that is overloaded.
const MAX_TIME: Duration = Duration::from_secs(4);

const RETURN_ADDRESS: u64 = SCRATCH.start;
const STACK: u64 = SCRATCH.start + (1 << 20);
const THREAD_POINTER: u64 = SCRATCH.start + (2 << 20);
const HEAP: u64 = SCRATCH.start + (4 << 20);

pub struct Interpreter<'a, 'b> {
    pub target: &'a mut Target<'b>,
    pub memory: Memory,
    pub library: Loaded,
    heap: Heap,
    decoded: HashMap<u64, Option<Decoded>>,
    imports: HashMap<Rc<str>, Option<u64>>,
    steps_left: usize,
    began: Instant,
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Returned(u64),
    /// It was about to call the function to stop at, with these arguments.
    Stopped([u64; 6]),
}

#[derive(Clone)]
struct Decoded {
    instruction: Instruction,
    /// The function that it calls or jumps to, through a slot of the GOT.
    import: Option<Rc<str>>,
}

impl<'a, 'b> Interpreter<'a, 'b> {
    pub fn new(target: &'a mut Target<'b>, library: Loaded) -> Self {
        let mut interpreter = Self {
            memory: Memory::new(Rc::clone(target.link)),
            target,
            library,
            heap: Heap::at(HEAP),
            decoded: HashMap::new(),
            imports: HashMap::new(),
            steps_left: MAX_STEPS,
            began: Instant::now(),
        };
        interpreter.reset();
        interpreter
    }

    /// Forgets what earlier calls wrote and allocated.
    pub fn reset(&mut self) {
        self.memory.undo_writes();
        self.heap = Heap::at(HEAP);
        self.memory.write(THREAD_POINTER, &THREAD_POINTER.to_le_bytes());
    }

    /// Zeroed memory for a call's arguments and results.
    pub fn allocate(&mut self, size: usize) -> Option<u64> {
        self.heap.allocate(size as u64)
    }

    /// Some if the MPI function returns `MPI_SUCCESS`.
    pub fn call(&mut self, function: &str, arguments: &[u64], steps: usize) -> Option<()> {
        let Outcome::Returned(result) = self.run(function, arguments, steps, None)? else {
            return None;
        };
        (result as i32 == 0).then_some(())
    }

    /// Calls a function whose last argument is where it puts its result, and returns that.
    pub fn query(&mut self, function: &str, arguments: &[u64], steps: usize) -> Option<u64> {
        let result = self.allocate(8)?;
        self.call(function, &[arguments, &[result]].concat(), steps)?;
        self.memory.word(result)
    }

    /// `stop_at` is the start of the name of an imported function.
    pub fn run(
        &mut self,
        function: &str,
        arguments: &[u64],
        steps: usize,
        stop_at: Option<&str>,
    ) -> Option<Outcome> {
        let entry = self.library.to_memory(self.library.module.definition(function)?.address);
        let context = [STACK, THREAD_POINTER, RETURN_ADDRESS];
        let mut cpu = Cpu::calling(entry, arguments, context, &mut self.memory)?;
        for step in 0..steps {
            if cpu.ip == RETURN_ADDRESS {
                return Some(Outcome::Returned(cpu.result()));
            }
            self.steps_left = self.steps_left.checked_sub(1)?;
            if step % 256 == 0 && self.began.elapsed() > MAX_TIME {
                return None;
            }
            let Decoded { instruction, mut import } = self.decode(cpu.ip)?;
            cpu.step(&instruction, &mut self.memory)?;
            if import.is_none() && is_indirect(&instruction) {
                import = self.c_function_at(cpu.ip);
            }
            let Some(name) = import else { continue };
            if stop_at.is_some_and(|prefix| name.starts_with(prefix)) {
                return Some(Outcome::Stopped(cpu.arguments()));
            }
            match c_library::call(&name, cpu.arguments(), &mut self.memory, &mut self.heap) {
                Some(done) => {
                    let (result, bytes) = done?;
                    self.steps_left = self.steps_left.checked_sub(bytes / 16)?;
                    cpu.return_with(result, &mut self.memory)?;
                }
                None => cpu.ip = self.resolve(&name)?,
            }
        }
        None
    }

    /// Code comes from the file, since the rank's own copy may have breakpoints in it.
    fn decode(&mut self, address: u64) -> Option<Decoded> {
        let decode = || {
            let loaded = self.target.module_at(address)?;
            let (module, at) = (&loaded.module, loaded.to_file(address));
            let in_file = module.instruction(at)?;
            let import = match is_indirect(&in_file).then(|| Destination::of(&in_file)) {
                Some(slot @ Destination::Slot(_)) => match module.callee(slot) {
                    Some(Callee::Imported(name)) => Some(name),
                    _ => None,
                },
                _ => None,
            };
            let instruction = arch::decoder(address, module.elf.bytes_from(at)?).decode();
            Some(Decoded { instruction, import })
        };
        self.decoded.entry(address).or_insert_with(decode).clone()
    }

    /// A slot that has not been used yet leads to the loader, so imports are found by name.
    fn resolve(&mut self, name: &Rc<str>) -> Option<u64> {
        let find = || {
            // Reporting an error takes long, and shows only that there is no answer.
            if name.starts_with("MPIR_Err_") || name.starts_with("ompi_errhandler_invoke") {
                return None;
            }
            let exports = |it: &Loaded| it.module.exports(name);
            let loaded = Some(self.library.clone()).filter(exports);
            let loaded = loaded.or_else(|| self.target.search_order().into_iter().find(exports))?;
            let address = loaded.module.definition(name)?.address;
            (!loaded.module.identity.is_shared_glibc()).then(|| loaded.to_memory(address))
        };
        *self.imports.entry(Rc::clone(name)).or_insert_with(find)
    }

    /// The name of a function of the C library's that is called through a pointer.
    fn c_function_at(&mut self, address: u64) -> Option<Rc<str>> {
        let loaded = self.target.module_at(address)?;
        let symbols = loaded.module.identity.is_shared_glibc().then(|| loaded.module.symbols())?;
        Some(symbols.function_at(loaded.to_file(address))?.name)
    }
}

fn is_indirect(it: &Instruction) -> bool {
    matches!(it.flow_control(), FlowControl::IndirectBranch | FlowControl::IndirectCall)
}
