//! Damaged copies of a real interpreter's memory.

use super::frames::Reader;
use super::heap::Heap;
use super::layout::Layout;
use super::runtime::Runtime;
use super::tables;
use super::waits::Blocked;
use crate::fuzz::{self, Random};
use crate::process::memory::Memory;
use crate::process::threads;
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

/// Two threads wait for the main thread's lock, and one for their task.
const SCRIPT: &str = "
import concurrent.futures, contextlib, ctypes, sys, threading, time
class Store: pass
store = Store()
store.lock = threading.Lock()
@contextlib.contextmanager
def locked():
    with store.lock: yield
def save():
    with locked(): pass
with locked():
    pool = concurrent.futures.ThreadPoolExecutor(2)
    threading.Thread(target=[pool.submit(save) for _ in range(3)][2].result).start()
    while len([it for it in sys._current_frames().values() if it.f_code.co_name in ('locked', 'wait')]) < 3:
        time.sleep(0.05)
    time.sleep(0.2)
    print(ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, '_PyRuntime')), sys.version_info.minor, flush=True)
    sys.stdin.read()
";

/// Everything that a look reads. Returns the names of the locks whose holder it finds.
fn examine(reader: &Reader, runtime: Runtime, sleeps: &HashMap<u32, u64>) -> Option<Vec<String>> {
    runtime.gil(reader);
    let threads = runtime.threads(reader, |_| true)?;
    let (blocks, tasks) = (reader.all_blocks(&threads), reader.tasks(&threads));
    let held = threads.iter().filter_map(|thread| {
        let stack = reader.stack(&thread.frames);
        let texts = stack.frames.into_iter().flat_map(|it| [it.function, it.file, it.module]);
        texts.chain([thread.name(reader)]).flatten().for_each(|text| fuzz::assert_harmless(&text));
        reader.runners(thread, &tasks);
        let Blocked::Lock(lock) = reader.blocked(thread, *sleeps.get(&thread.tid)?, &[])? else {
            return None;
        };
        reader.holders(&lock, &blocks).in_block.first().and(Some(lock.name?.text))
    });
    Some(held.collect())
}

#[test]
fn fuzz_python_objects() {
    let mut python = Command::new("/usr/bin/python3")
        .args(["-c", SCRIPT])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("needs python3");
    let line = BufReader::new(python.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let (address, minor) = line.split_once(' ').unwrap();
    let runtime = Runtime { address: address.parse().unwrap(), size: 0, has_glibc: true };
    let memory = Memory { pid: python.id(), tid: python.id() };
    let layout = Layout::new(minor.parse().unwrap(), &memory.read(runtime.address, 80)).unwrap();
    let readings = threads::from_proc(python.id()).into_iter();
    let sleeps =
        readings.filter_map(|it| Some((it.inner_tid, it.syscall?.futex_wait()?.address))).collect();
    let pages = RefCell::new(BTreeMap::new());
    let copy =
        |at, size| pages.borrow_mut().entry(at).or_insert_with(|| memory.read(at, size)).clone();
    let intact = examine(&Reader::new(Heap::new(layout, &copy)), runtime, &sleeps);
    python.kill().and_then(|()| python.wait()).unwrap();
    assert_eq!(intact.as_deref(), Some(&["Store.lock".to_owned(), "Store.lock".to_owned()][..]));

    let pages = pages.into_inner();
    let starts = Vec::from_iter(pages.keys().copied());
    let damage = |random: &mut Random| {
        let place = |random: &mut Random| random.pick(&starts) + 8 * random.below(512) as u64;
        let edit = |random: &mut Random| {
            let values = [0, 1, u64::MAX, 1 << 31, random.word(), place(random)];
            (place(random), *random.pick(&values))
        };
        BTreeMap::from_iter((0..1 << random.below(12)).map(|_| edit(random)))
    };
    fuzz::run(150, damage, |edits| {
        let read = |start: u64, size: usize| {
            let mut page = pages.get(&start).cloned().unwrap_or_default();
            for (at, value) in edits.range(start..start.saturating_add(size as u64)) {
                page.get_mut((at - start) as usize..)
                    .into_iter()
                    .flatten()
                    .zip(value.to_ne_bytes())
                    .for_each(|(old, new)| *old = new);
            }
            page
        };
        examine(&Reader::new(Heap::new(layout, &read)), runtime, &sleeps) == intact
    });
}

#[test]
fn fuzz_python_tables() {
    let make =
        |random: &mut Random| Vec::from_iter((0..random.below(64)).map(|_| random.word() as u8));
    fuzz::run(2000, make, |table| {
        let lines = [9, 10, 11].map(|minor| tables::line(minor, table, i32::MAX, 40));
        let others = (tables::handler(table, 40), tables::with_statement(9, table, 40));
        lines.iter().all(Option::is_some) || others != (None, None)
    });
}
