//! Replays each target's seeds, and every input with which a fuzzer has found a fault.

use super::mutator::Format;
use super::{MAX_CPU_TIME, TARGETS, Target};
use crate::process::clock::thread_time;
use std::io::Read;
use std::sync::mpsc::{self, RecvTimeoutError};

/// Each is named `TARGET-what-went-wrong.gz`.
const FINDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/finds");

#[test]
fn every_seed_gets_through_its_parser() {
    for target in TARGETS {
        let seeds = (target.seeds)();
        assert!(!seeds.is_empty() && !target.check(b""), "{}", target.name);
        for (index, seed) in seeds.iter().enumerate() {
            assert!(target.check(seed), "seed {index} of {} was refused", target.name);
        }
    }
}

#[test]
fn no_find_comes_back() {
    let paths = Vec::from_iter(std::fs::read_dir(FINDS).expect(FINDS).map(|it| it.unwrap().path()));
    assert!(!paths.is_empty());
    for path in paths {
        let name = path.file_name().unwrap().to_str().unwrap();
        let target = TARGETS.into_iter().find(|it| name.split('-').next() == Some(it.name));
        let target = target.unwrap_or_else(|| panic!("{name} starts with no target's name"));
        let (file, mut input) = (std::fs::File::open(&path).unwrap(), Vec::new());
        flate2::read::GzDecoder::new(file).read_to_end(&mut input).expect(name);
        replay(target, name, input);
    }
}

fn replay(target: Target, name: &str, input: Vec<u8>) {
    // On a thread, since it may never end.
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        target.check(&input);
        sender.send(thread_time())
    });
    match receiver.recv_timeout(6 * MAX_CPU_TIME) {
        Ok(took) => assert!(took < MAX_CPU_TIME, "{name} takes {took:?}"),
        Err(RecvTimeoutError::Timeout) => panic!("{name} hangs"),
        Err(RecvTimeoutError::Disconnected) => panic!("{name} panics"),
    }
}

#[test]
#[should_panic(expected = "empty panics")]
fn a_find_that_comes_back_fails_its_replay() {
    let parse = |input: &[u8]| input[0] == 0;
    replay(
        Target { name: "", format: Format::Binary, seeds: Vec::new, parse },
        "empty",
        Vec::new(),
    );
}

#[test]
#[should_panic(expected = "allocated at once")]
fn a_huge_allocation_is_a_find() {
    let parse = |_: &[u8]| std::hint::black_box(vec![0u8; 1 << 30]).is_empty();
    Target { name: "", format: Format::Binary, seeds: Vec::new, parse }.check(b"");
}
