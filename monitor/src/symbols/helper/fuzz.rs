//! Damaged ELF files, stacks and messages, through every question that the helper answers.

use super::link::Link;
use super::module::Module;
use super::module::demangle::demangle;
use super::target::Target;
use crate::fuzz::{self, Random, mutate};
use crate::symbols::protocol::*;
use crate::wire::Wire;
use lru::LruCache;
use monitor_core::observation::stack::Registers;
use monitor_core::scene;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use rustix::fs::{MemfdFlags, memfd_create};
use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::rc::Rc;

const BUILDS: [&str; 4] = [
    "gcc -O2 -g controller.c",
    "gcc -O0 -g -gdwarf-4 -fno-asynchronous-unwind-tables blocked.c",
    "gcc -O2 -g -gz -fcf-protection blocked.c",
    "g++ -O2 -g1 server.cpp",
];
const BASE: u64 = 0x5000_0000;
const STACK: u64 = 0x7000_0000;

struct Original {
    bytes: Vec<u8>,
    /// The sections and the headers.
    parts: Vec<Range<usize>>,
    functions: Vec<(String, u64)>,
}

/// What it takes to make a damaged file again.
#[derive(Debug)]
struct Damage {
    build: usize,
    random: u64,
}

#[test]
fn fuzz_elf_files_and_stacks() {
    let originals = BUILDS.map(build);
    let make =
        |random: &mut Random| Damage { build: random.below(BUILDS.len()), random: random.word() };
    fuzz::run(300, make, |damage| {
        let (original, mut random) = (&originals[damage.build], Random::new(damage.random));
        let mut bytes = original.bytes.clone();
        for _ in 0..=random.below(2) {
            let part = random.pick(&original.parts).clone();
            mutate::binary(&mut random, &mut bytes[part]);
        }
        let mut file = File::from(memfd_create("damaged", MemfdFlags::CLOEXEC).unwrap());
        file.write_all(&bytes).unwrap();

        // With its other end closed, the link supplies no further file and no more stack.
        let (link, id) = (Rc::new(Link::new(Wire(UnixStream::pair().unwrap().0))), ModuleId(1));
        let Some(module) = Module::open(id, &file, &link) else { return false };
        let mut modules = LruCache::new(MAX_MODULES);
        modules.put(id, Some(Rc::new(module)));
        let (start, end, name) = (BASE + 0x1000, BASE + 0x3000, Some("program".into()));
        let regions = [Region { start, end, offset: 0x1000, module: Some(id), name }];
        for question in questions(original, &mut random) {
            let answer = super::answer(&mut Target::new(&link, &mut modules, &regions), question);
            if let Answer::Stacks(stacks) = answer {
                assert!(stacks.iter().all(|it| it.stack.frames.len() == it.stack_pointers.len()));
            }
        }
        true
    });
}

#[test]
fn a_section_that_claims_gigabytes_is_refused_before_they_are_allocated() {
    let mut bytes = build(BUILDS[2]).bytes;
    let elf = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*bytes).unwrap();
    let header = elf.section_by_name(".debug_info").unwrap().file_range().unwrap().0 as usize;
    bytes[header + 8..header + 16].copy_from_slice(&(4u64 << 30).to_le_bytes());
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&bytes).unwrap();
    let link = Rc::new(Link::new(Wire(UnixStream::pair().unwrap().0)));
    let elf = Module::open(ModuleId(1), &file, &link).unwrap().elf;
    assert!(elf.section(".debug_info").is_err_and(|it| it.to_string().contains("impossible")));
    assert!(elf.section(".debug_abbrev").is_ok_and(|contents| !contents.is_empty()));
}

#[test]
fn fuzz_mangled_names() {
    let names = [
        "_ZNSt6thread11_State_implINS_8_InvokerISt5tupleIJZ4mainEUlvE_EEEEE6_M_runEv",
        "_ZN3std3sys4sync5mutex5futex5Mutex14lock_contended17h0123456789abcdefE",
        "_RNvNtCs1234_7mycrate3foo3bar.llvm.123",
        "_ZN7pbsnodelsIiEERS_T_.isra.0.cold@@GLIBC_2.34",
    ];
    fuzz::text(2000, &names, |name| !demangle(name).starts_with('_'));
}

#[test]
fn fuzz_messages_from_the_helper() {
    let link = DebugLink { build_id: Some(vec![7; 20]), name: Some(b"a.debug".into()) };
    let frames = scene::stack(&["@read", "main"]).frames;
    let messages = [
        Message::Trouble(ModuleId(1), "trouble".into()),
        Message::Need(Need::DebugFiles(ModuleId(1), link)),
        Message::Done { answer: Answer::Frames(frames), retire: false },
    ];
    let make = |random: &mut Random| {
        let body = postcard::to_stdvec(random.pick(&messages)).unwrap();
        let mut packet = [&(body.len() as u32).to_le_bytes()[..], &body].concat();
        mutate::binary(random, &mut packet);
        packet
    };
    fuzz::run(2000, make, |packet| {
        let (mut helper, ours) = UnixStream::pair().unwrap();
        helper.write_all(packet).unwrap();
        drop(helper);
        Wire(ours).receive::<Message>(None, None).is_ok()
    });
}

fn questions(original: &Original, random: &mut Random) -> Vec<Question> {
    let code =
        |random: &mut Random| BASE + random.pick(&original.functions).1 + random.below(64) as u64;
    let word = |random: &mut Random| match random.below(4) {
        0 => mutate::number(random),
        1 => STACK + 8 * random.below(128) as u64,
        _ => code(random),
    };
    let thread = |random: &mut Random| {
        let general = std::array::from_fn(|_| (random.below(3) > 0).then(|| word(random)));
        let sp = if random.below(8) == 0 { mutate::number(random) } else { STACK };
        let registers = Registers { pc: word(random), sp, general };
        Thread { registers, stack: (0..128).flat_map(|_| word(random).to_ne_bytes()).collect() }
    };
    let names = Vec::from_iter(original.functions.iter().map(|(name, _)| name.clone()));
    let mut questions = vec![
        Question::Unwind { threads: (0..4).map(|_| thread(random)).collect(), live: false },
        Question::Locate(word(random)),
        Question::ReturnSite(word(random)),
        Question::Global(BASE + 0x4000 + random.below(0x1400) as u64),
        Question::Lookup("std::mutex::lock".into()),
        Question::Libc,
        Question::MpiImports,
        Question::ProbeSites(names.clone()),
    ];
    questions.extend(names.into_iter().map(Question::LockArray));
    questions
}

fn build(line: &str) -> Original {
    let output = tempfile::NamedTempFile::new().unwrap();
    let mut words = line.split(' ');
    let mut compiler = Command::new(words.next().unwrap());
    compiler.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/symbols/programs"));
    assert!(compiler.args(words).arg("-o").arg(output.path()).status().unwrap().success());
    let bytes = fs::read(&output).unwrap();
    let elf = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*bytes).unwrap();
    let sections = elf.sections().filter_map(|section| section.file_range());
    let sections = sections.map(|(start, size)| start as usize..(start + size) as usize);
    let headers = [0..64, 64..800, bytes.len() - 2048..bytes.len()];
    let functions = elf.symbols().filter(|it| it.kind() == SymbolKind::Text && it.is_definition());
    Original {
        parts: sections.chain(headers).filter(|part| !part.is_empty()).collect(),
        functions: functions.map(|it| (it.name().unwrap().into(), it.address())).collect(),
        bytes,
    }
}
