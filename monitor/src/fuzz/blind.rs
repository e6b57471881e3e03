//! Mutation that coverage does not guide, for the tests named `fuzz_*`.
//!
//! Those run a fixed number of rounds. `cargo xtask fuzz --blind` sets `FUZZ_SECONDS` and
//! `FUZZ_SEED`, and builds with overflow checks.

use super::{Random, mutate};
use crate::process::clock::thread_time;
use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

/// In a timed run, an input that takes more CPU time is a fault.
const SLOW: Duration = Duration::from_secs(3);

/// `parse` may assert whatever must hold, and says whether it accepted the input. A run fails
/// unless some inputs are accepted and some are not, since it has then tested little.
pub fn run<T: Debug>(rounds: u64, make: impl Fn(&mut Random) -> T, parse: impl Fn(&T) -> bool) {
    let setting = |name| std::env::var(name).ok().map(|it| it.parse::<u64>().expect(name));
    let (span, seed) = (setting("FUZZ_SECONDS").map(Duration::from_secs), setting("FUZZ_SEED"));
    let (began, mut random) = (Instant::now(), Random::new(seed.unwrap_or(1)));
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

#[test]
#[should_panic(expected = "round")]
fn it_finds_a_parser_that_slices_inside_a_character() {
    text(2000, &["name=value"], |text| text.len() > 4 && &text[..4] == "name");
}
