//! An interpreter's memory, through everything that a look reads of it.
//!
//! An input is a `Header`, followed by `Line`s. The rest of a page that has a line is zeros.

use super::frames::Reader;
use super::heap::Heap;
use super::layout::{DEBUG_TABLE_BYTES, Layout};
use super::runtime::Runtime;
use super::waits::Blocked;
use crate::fuzz::mutator::Format;
use crate::fuzz::programs::Running;
use crate::fuzz::{self, Target};
use crate::process::memory::Memory;
use crate::process::threads;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

pub const TARGET: Target = Target { name: "python", format: Format::Binary, seeds, parse };

/// Each with the names of the locks whose holder must be found, by waiter.
const SCRIPTS: [(&str, &[&str]); 2] = [
    (include_str!("../../fuzz/programs/lock_holder.py"), &["Store.lock", "Store.lock"]),
    (include_str!("../../fuzz/programs/other_waits.py"), &["Store.lock", "shared"]),
];
const LINE_BYTES: usize = 64;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    runtime: u64,
    minor: u8,
    lacks_glibc: u8,
    padding: [u8; 6],
    runtime_start: [u8; DEBUG_TABLE_BYTES],
    /// Each thread that sleeps, and its futex.
    sleeps: [[u64; 2]; 8],
}

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C, packed)]
struct Line {
    address: u64,
    bytes: [u8; LINE_BYTES],
}

fn parse(input: &[u8]) -> bool {
    let Ok((header, rest)) = Header::read_from_prefix(input) else { return false };
    let Ok(layout) = Layout::new(header.minor, &header.runtime_start) else { return false };
    let lines = <[Line]>::ref_from_prefix(rest).unwrap().0.iter();
    let lines = BTreeMap::from_iter(lines.map(|it| (it.address / LINE_BYTES as u64, &it.bytes)));
    let read = |start: u64, size: usize| {
        let (first, mut page) = (start / LINE_BYTES as u64, Vec::new());
        for (number, bytes) in lines.range(first..first + (size / LINE_BYTES) as u64) {
            page.resize(size, 0);
            page[(number - first) as usize * LINE_BYTES..][..LINE_BYTES].copy_from_slice(*bytes);
        }
        page
    };
    examine(Heap::new(layout, &read), &header).is_some_and(|held| !held.is_empty())
}

/// Returns the names of the locks whose holder it finds.
fn examine(heap: Heap, header: &Header) -> Option<Vec<String>> {
    let runtime = Runtime { address: header.runtime, size: 0, has_glibc: header.lacks_glibc == 0 };
    let reader = &Reader::new(heap);
    runtime.gil(reader);
    let threads = runtime.threads(reader, |_| true)?;
    let (blocks, tasks) = (reader.all_blocks(&threads), reader.tasks(&threads));
    let held = threads.iter().filter_map(|thread| {
        let stack = reader.stack(&thread.frames);
        let texts = stack.frames.into_iter().flat_map(|it| [it.function, it.file, it.module]);
        texts.chain([thread.name(reader)]).flatten().for_each(|text| fuzz::assert_harmless(&text));
        reader.runners(thread, &tasks);
        let [_, futex] = *header.sleeps.iter().find(|[tid, _]| *tid == u64::from(thread.tid))?;
        let Blocked::Lock(lock) = reader.blocked(thread, futex, &[])? else { return None };
        if reader.sem_lock(lock.object).is_some() {
            reader.find_sem_lock(&threads, futex);
        }
        reader.holders(&lock, &blocks).in_block.first().and(Some(lock.name?.text))
    });
    Some(held.collect())
}

/// From Debian's interpreter, and those in `FUZZ_PYTHONS`.
fn seeds() -> Vec<Vec<u8>> {
    let pythons = std::env::var_os("FUZZ_PYTHONS").unwrap_or("/usr/bin/python3".into());
    let of_each =
        |python: std::path::PathBuf| SCRIPTS.map(|(text, held)| seed(&python, text, held));
    std::env::split_paths(&pythons).flat_map(of_each).collect()
}

fn seed(python: &Path, script: &str, held: &[&str]) -> Vec<u8> {
    let running = Running::start(Command::new(python).args(["-I", "-c", script]));
    // Its threads may not all be asleep yet.
    for _ in 0..100 {
        let (seed, mut found) = copy(&running);
        found.sort();
        if found == held {
            return seed;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    panic!("the holders of {held:?} were not found in {}", python.display());
}

/// Only the lines that `examine` reads, and what it returns.
fn copy(python: &Running) -> (Vec<u8>, Vec<String>) {
    let memory = Memory { pid: python.pid(), tid: python.pid() };
    let (address, minor) = python.first_line.split_once(' ').unwrap();
    let mut header = Header::new_zeroed();
    (header.runtime, header.minor) = (address.parse().unwrap(), minor.parse().unwrap());
    header.runtime_start.copy_from_slice(&memory.read(header.runtime, DEBUG_TABLE_BYTES));
    let sleeps = threads::from_proc(python.pid()).into_iter();
    let sleeps =
        sleeps.filter_map(|it| Some([it.inner_tid.into(), it.syscall?.futex_wait()?.address]));
    header.sleeps.iter_mut().zip(sleeps).for_each(|(slot, sleep)| *slot = sleep);

    let lines = RefCell::new(BTreeMap::new());
    let read =
        |at, size| lines.borrow_mut().entry(at).or_insert_with(|| memory.read(at, size)).clone();
    let mut heap = Heap::new(Layout::new(header.minor, &header.runtime_start).unwrap(), &read);
    heap.page_bytes = LINE_BYTES as u64;
    let held = examine(heap, &header).unwrap_or_default();
    let mut seed = header.as_bytes().to_vec();
    for (address, bytes) in lines.take().into_iter().filter(|(_, it)| it.len() == LINE_BYTES) {
        seed.extend(address.to_ne_bytes().into_iter().chain(bytes));
    }
    (seed, held)
}

#[test]
fn fuzz_python_tables() {
    use super::tables;
    let make = |random: &mut fuzz::Random| {
        Vec::from_iter((0..random.below(64)).map(|_| random.word() as u8))
    };
    fuzz::run(2000, make, |table| {
        let lines = [9, 10, 11].map(|minor| tables::line(minor, table, i32::MAX, 40));
        let others = (tables::handler(table, 40), tables::with_statement(9, table, 40));
        lines.iter().all(Option::is_some) || others != (None, None)
    });
}
