//! A seeded mutation fuzzer. Each parser has a test named `fuzz_*`, beside it or in this folder.
//!
//! Those tests run a fixed number of rounds. `cargo xtask fuzz` sets `FUZZ_SECONDS` and
//! `FUZZ_SEED`, and builds with overflow checks.

pub mod captures;
mod decoders;
pub mod mutate;
mod reports;

use crate::process::clock::thread_time;
use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

/// In a timed run, an input that takes more CPU time is a fault.
const SLOW: Duration = Duration::from_secs(3);

/// SplitMix64.
pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, limit: usize) -> usize {
        (self.word() % limit.max(1) as u64) as usize
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }
}

/// `parse` may assert whatever must hold, and says whether it accepted the input. A run fails
/// unless some inputs are accepted and some are not, since it has then tested little.
pub fn run<T: Debug>(rounds: u64, make: impl Fn(&mut Random) -> T, parse: impl Fn(&T) -> bool) {
    let setting = |name| std::env::var(name).ok().map(|it| it.parse::<u64>().expect(name));
    let (span, seed) = (setting("FUZZ_SECONDS").map(Duration::from_secs), setting("FUZZ_SEED"));
    let (began, mut random) = (Instant::now(), Random(seed.unwrap_or(1)));
    let (mut round, mut accepted) = (0, 0);
    while round < rounds || span.is_some_and(|span| began.elapsed() < span) {
        let (input, start) = (make(&mut random), thread_time());
        let outcome = catch_unwind(AssertUnwindSafe(|| parse(&input)));
        let took = thread_time() - start;
        let is_slow = span.is_some() && took > SLOW;
        assert!(outcome.is_ok() && !is_slow, "round {round}, {took:?}: {input:?}");
        (round, accepted) = (round + 1, accepted + u64::from(matches!(outcome, Ok(true))));
    }
    println!("{round} inputs, {accepted} accepted");
    assert!(0 < accepted && accepted < round, "{accepted} of {round} inputs were accepted");
}

/// Damaged copies of these texts, read as `/proc` is.
pub fn text(rounds: u64, seeds: &[&str], parse: impl Fn(&str) -> bool) {
    let make = |random: &mut Random| {
        let seed = random.pick(seeds).as_bytes();
        String::from_utf8_lossy(&mutate::text(random, seed, seeds)).into_owned()
    };
    run(rounds, make, |text| parse(text));
}

#[track_caller]
pub fn assert_harmless(output: &str) {
    assert!(!output.contains(|it: char| it.is_control() && it != '\n'), "{output:?}");
}

#[test]
#[should_panic(expected = "round")]
fn it_finds_a_parser_that_slices_inside_a_character() {
    text(2000, &["name=value"], |text| text.len() > 4 && &text[..4] == "name");
}
