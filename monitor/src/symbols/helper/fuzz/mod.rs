//! ELF files and stacks, through the unwinder and the helper's other questions.
//!
//! An input is a `Snapshot` of a thread, followed by the file that it runs.

#[cfg(test)]
mod tests;

use super::link::Link;
use super::module::Module;
use super::target::Target;
use crate::fuzz::mutator::Format;
use crate::fuzz::programs::compile;
use crate::fuzz::{self, memory_file};
use crate::symbols::protocol::*;
use crate::wire::Wire;
use lru::LruCache;
use monitor_core::observation::stack::Registers;
use object::{Object, ObjectSymbol, SymbolKind};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::rc::Rc;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

pub const UNWIND: fuzz::Target =
    fuzz::Target { name: "unwind", format: Format::Binary, seeds: real_stacks, parse: unwind };
pub const ELF: fuzz::Target =
    fuzz::Target { name: "elf", format: Format::Binary, seeds: programs, parse: ask_the_rest };

/// Without padding, so that the tables are much of the file.
const OWN_STACK: &str = "gcc src/fuzz/programs/own_stack.c -Wl,-z,noseparate-code,-z,norelro";
const OWN_STACK_OPTIONS: [&str; 5] = [
    "-O2",
    "-O2 -s -no-pie",
    "-O0 -fcf-protection",
    "-O2 -g1 -fno-asynchronous-unwind-tables",
    "-O1 -fno-asynchronous-unwind-tables -fno-omit-frame-pointer",
];
const BUILDS: [&str; 4] = [
    "gcc -O2 -g tests/symbols/programs/controller.c",
    "gcc -O0 -g -gdwarf-4 -fno-asynchronous-unwind-tables tests/symbols/programs/blocked.c",
    "gcc -O2 -g -gz -fcf-protection tests/symbols/programs/blocked.c",
    "g++ -O2 -g1 tests/symbols/programs/server.cpp",
];
const FUNCTIONS: [&str; 4] = ["main", "middle", "lock_unrolled", "lock_in_loop"];
const MAPPED_BYTES: u64 = 0x3000;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Snapshot {
    /// Where the file is mapped.
    base: u64,
    pc: u64,
    sp: u64,
    /// A bit for each of `general`.
    known: u64,
    general: [u64; 16],
    stack: [u64; 128],
}

fn unwind(input: &[u8]) -> bool {
    let answers = ask(input, |Snapshot { pc, sp, known, general, stack, .. }| {
        let register = |at: usize| general.get(at).copied().filter(|_| known >> at & 1 != 0);
        let registers = Registers { pc, sp, general: std::array::from_fn(register) };
        let threads = vec![Thread { registers, stack: stack.as_bytes().into() }];
        vec![Question::Unwind { threads, live: true }]
    });
    let [Answer::Stacks(stacks)] = &answers[..] else { return false };
    let frames = stacks.distinct[0].frames.len();
    assert_eq!(frames, stacks.threads[0].stack_pointers.len());
    frames > 1
}

/// The snapshot only supplies addresses.
fn ask_the_rest(input: &[u8]) -> bool {
    let answers = ask(input, |Snapshot { general, .. }| {
        let mut questions = vec![
            Question::Lookup("main".into()),
            Question::Lookup("std::mutex::lock".into()),
            Question::Libc,
            Question::MpiImports,
            Question::ProbeSites(FUNCTIONS.map(String::from).into()),
        ];
        for ask in [Question::Locate, Question::ReturnSite, Question::Global] {
            questions.extend(general.map(ask));
        }
        for ask in [Question::LockArray, Question::ArgumentReads] {
            questions.extend(FUNCTIONS.map(String::from).map(ask));
        }
        questions
    });
    matches!(answers.first(), Some(Answer::Symbol(Some(_))))
}

fn ask(input: &[u8], questions: impl FnOnce(Snapshot) -> Vec<Question>) -> Vec<Answer> {
    let Ok((snapshot, file)) = Snapshot::read_from_prefix(input) else { return Vec::new() };
    let (link, id) = (closed_link(), ModuleId(1));
    let Some(module) = Module::open(id, &memory_file(file).0, &link) else { return Vec::new() };
    let mut modules = LruCache::unbounded();
    modules.put(id, Some(Rc::new(module)));
    let start = snapshot.base.min(u64::MAX - MAPPED_BYTES);
    let (end, name) = (start + MAPPED_BYTES, Some("program".into()));
    let regions = [Region { start, end, offset: 0, module: Some(id), name }];
    let answer = |it| super::answer(&mut Target::new(&link, &mut modules, &regions), it);
    questions(snapshot).into_iter().map(answer).collect()
}

/// It supplies no further file and no more stack.
fn closed_link() -> Rc<Link> {
    Rc::new(Link::new(Wire(UnixStream::pair().unwrap().0)))
}

/// The helper's work without its sandbox, for a thread to do.
pub fn serve(wire: Wire) {
    let (link, mut modules) = (Rc::new(Link::new(wire)), LruCache::new(MAX_MODULES));
    while let Some(Request { regions, question }) = link.next_request() {
        let answer = super::answer(&mut Target::new(&link, &mut modules, &regions), question);
        link.tell(&Message::Done { answer, retire: false });
    }
}

/// Each with its frame pointer, and without, as `/proc` gives it.
fn real_stacks() -> Vec<Vec<u8>> {
    let seeds = OWN_STACK_OPTIONS.into_iter().flat_map(|options| {
        let program = compile(&format!("{OWN_STACK} {options}"));
        let output = Command::new(&program).output().unwrap().stdout;
        let mut snapshot = Snapshot::read_from_bytes(&output).unwrap();
        let file = std::fs::read(program).unwrap();
        [snapshot.known, 0].map(|known| {
            snapshot.known = known;
            [snapshot.as_bytes(), &file].concat()
        })
    });
    seeds.collect()
}

fn programs() -> Vec<Vec<u8>> {
    let seed = |line| {
        let file = std::fs::read(compile(line)).unwrap();
        let elf = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*file).unwrap();
        let kinds = [SymbolKind::Text, SymbolKind::Data];
        let symbols = elf.symbols().filter(|it| kinds.contains(&it.kind()) && it.size() > 8);
        let mut snapshot = Snapshot::new_zeroed();
        for (address, symbol) in snapshot.general.iter_mut().zip(symbols) {
            *address = symbol.address() + symbol.size() / 2;
        }
        [snapshot.as_bytes(), &file].concat()
    };
    BUILDS.map(seed).into()
}
