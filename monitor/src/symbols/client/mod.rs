//! The privileged side: it opens files and asks the helper, and parses none of them.

mod debug_files;
mod debuginfod;
mod exchange;
#[cfg(any(test, feature = "fuzzing"))]
mod fuzz;
mod helper_process;
mod modules;
mod mpi;
mod notes;
mod open;
mod printable;

use self::debuginfod::Debuginfod;
use self::helper_process::HelperProcess;
use self::modules::Modules;
use self::notes::Notes;
pub use self::open::regular_file;
use super::protocol::{Answer, Question, Thread, ThreadStack};
use super::{Global, ModuleSites, Options, Symbol};
use crate::process::address_space::AddressSpace;
use crate::process::memory::Memory;
use itertools::Itertools;
use monitor_core::observation::libc::Libc;
use monitor_core::observation::stack::{Frame, Stack, StackCopy, Unwound};
use std::sync::Arc;
use std::time::Duration;

/// These keep a request within the size of a message.
const THREADS_PER_REQUEST: usize = 256;
const BYTES_PER_REQUEST: usize = 256 << 10;
const MAX_CAPTURE: usize = 512 << 10;

/// Answers questions about a process's code. Only `start` fails: later trouble gives an unnamed or
/// truncated result, and a note.
pub struct Symbols {
    options: Options,
    helper: Option<HelperProcess>,
    modules: Modules,
    debuginfod: Debuginfod,
    notes: Notes,
}

impl Symbols {
    pub fn start(mut options: Options) -> anyhow::Result<Self> {
        if options.debug_dirs.is_empty() {
            options.debug_dirs.push("/usr/lib/debug".into());
        }
        Ok(Self {
            helper: Some(HelperProcess::start(&options)?),
            options,
            modules: Modules::new(),
            debuginfod: Debuginfod::default(),
            notes: Notes::new(),
        })
    }

    /// Opens every mapped executable file now, so that stacks can be named after the process exits.
    pub fn pin(&mut self, space: &AddressSpace) {
        let code_map = self.modules.code_map(space);
        let mappings = code_map.mappings.values().copied().collect_vec();
        self.modules.open_all(space.memory, &mappings, &mut self.notes);
        if code_map.is_partial {
            let pid = space.memory.pid;
            self.notes.add(format!("pid {pid} maps too much code; its stacks may be cut short"));
        }
    }

    /// Lets go of the files that none of these processes maps, once they have been unused for
    /// `grace`. An open file keeps its disk space, and keeps its file system from being unmounted.
    pub fn release<'a>(&mut self, spaces: impl Iterator<Item = &'a AddressSpace>, grace: Duration) {
        if let Some(kept) = self.modules.release(spaces, grace).filter(|_| self.helper.is_some()) {
            let nowhere = AddressSpace { memory: Memory { pid: 0, tid: 0 }, mappings: Vec::new() };
            self.ask(&nowhere, Question::Keep(kept));
        }
    }

    /// One result for each capture. `live` says that the threads are asleep, so that more of their
    /// stacks may be read when the captured bytes run out.
    pub fn unwind(
        &mut self,
        space: &AddressSpace,
        captures: &[StackCopy],
        live: bool,
    ) -> Vec<Unwound> {
        let thread = |capture: &StackCopy| Thread {
            registers: capture.registers,
            stack: capture.bytes[..capture.bytes.len().min(MAX_CAPTURE)].to_vec(),
        };
        let unknown = Arc::new(Stack { truncated: true, ..Stack::default() });
        let unknown = Unwound { stack: unknown, ..Unwound::default() };
        let mut results = Vec::with_capacity(captures.len());
        while results.len() < captures.len() {
            let mut bytes = 0;
            let batch = captures[results.len()..].iter().take(THREADS_PER_REQUEST);
            let batch = batch.take_while_inclusive(|capture| {
                bytes += capture.bytes.len();
                bytes < BYTES_PER_REQUEST
            });
            let threads = batch.map(thread).collect_vec();
            let count = threads.len();
            let answer = self.ask(space, Question::Unwind { threads, live });
            let stacks = answer.and_then(unpack).filter(|it| (1..=count).contains(&it.len()));
            results.extend(stacks.unwrap_or_else(|| vec![unknown.clone(); count]));
        }
        results
    }

    /// Where a code address is, innermost inlined frame first; never empty. For a return address,
    /// pass one less.
    pub fn locate(&mut self, space: &AddressSpace, address: u64) -> Vec<Frame> {
        match self.ask(space, Question::Locate(address)) {
            Some(Answer::Frames(frames)) if !frames.is_empty() => frames,
            _ => vec![Frame { offset: address, ..Frame::default() }],
        }
    }

    /// Some when the address is in a module's data or bss, even with no symbol.
    pub fn global(&mut self, space: &AddressSpace, address: u64) -> Option<Global> {
        match self.ask(space, Question::Global(address))? {
            Answer::Global(global) => global,
            _ => None,
        }
    }

    /// A function or variable, from the executable or else the first library that defines it. A
    /// name with `::` in it is compared with demangled names.
    pub fn lookup(&mut self, space: &AddressSpace, name: &str) -> Option<Symbol> {
        match self.ask(space, Question::Lookup(name.to_owned()))? {
            Answer::Symbol(symbol) => symbol,
            _ => None,
        }
    }

    pub fn libc(&mut self, space: &AddressSpace) -> Libc {
        match self.ask(space, Question::Libc) {
            Some(Answer::Libc(libc)) => libc,
            _ => Libc::Other,
        }
    }

    /// Where to put uprobes, in each module that defines any of these functions. Only a symbol's
    /// default version counts, and aliases come once, under the first name asked.
    pub fn probe_sites(&mut self, space: &AddressSpace, functions: &[&str]) -> Vec<ModuleSites> {
        let names = functions.iter().map(|&name| name.to_owned()).collect();
        let Some(Answer::ProbeSites(found)) = self.ask(space, Question::ProbeSites(names)) else {
            return Vec::new();
        };
        let mappings = self.modules.code_map(space).mappings;
        let sites = found.into_iter().filter_map(|(module, mut sites)| {
            let mapping = mappings.get(&module)?;
            sites.retain(|site| functions.contains(&site.name.as_str()));
            Some(ModuleSites {
                file: self.modules.open(space.memory, mapping, &mut self.notes)?,
                key: (mapping.device, mapping.inode),
                name: modules::name(mapping),
                functions: sites,
            })
        });
        sites.unique_by(|module| module.key).collect()
    }

    /// The address of the static array of rwlocks that `function` locks, found by decoding it.
    pub fn lock_array(&mut self, space: &AddressSpace, function: &str) -> Option<u64> {
        match self.ask(space, Question::LockArray(function.to_owned()))? {
            Answer::Address(address) => address,
            _ => None,
        }
    }

    /// The offset and size of each field that `function` reads through its first argument.
    pub fn argument_reads(&mut self, space: &AddressSpace, function: &str) -> Vec<(u64, u64)> {
        match self.ask(space, Question::ArgumentReads(function.to_owned())) {
            Some(Answer::Reads(reads)) => reads,
            _ => Vec::new(),
        }
    }

    /// A program or library by its build ID, if debuginfod is to be used.
    pub fn fetch_executable(&mut self, build_id: &[u8]) -> Option<std::fs::File> {
        self.options
            .debuginfod
            .then(|| self.debuginfod.fetch("executable", build_id, &mut self.notes))?
    }

    /// Sentences on what could not be read, each given once.
    pub fn take_notes(&mut self) -> Vec<String> {
        self.notes.take()
    }
}

/// None for what a correct helper would not send.
fn unpack(answer: Answer) -> Option<Vec<Unwound>> {
    let Answer::Stacks(stacks) = answer else { return None };
    let distinct = stacks.distinct.into_iter().map(Arc::new).collect_vec();
    let unwound = |ThreadStack { stack, stack_pointers, scanned }| {
        let stack = distinct.get(stack).filter(|it| it.frames.len() == stack_pointers.len())?;
        Some(Unwound { stack: stack.clone(), stack_pointers, scanned })
    };
    stacks.threads.into_iter().map(unwound).collect()
}
