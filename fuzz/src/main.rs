//! libFuzzer, on the one of `monitor::fuzz::TARGETS` that `FUZZ_TARGET` names. Without that
//! variable, it lists them. `cargo xtask fuzz` builds and runs this.

#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use monitor::fuzz::{MAX_CPU_TIME, Random, TARGETS, Target, allocations, mutator};
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

#[global_allocator]
static ALLOCATOR: allocations::Watched = allocations::Watched;

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let Ok(name) = std::env::var("FUZZ_TARGET") else {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        std::process::exit(0);
    };
    TARGETS.into_iter().find(|target| target.name == name).expect("FUZZ_TARGET names no target")
});

fuzz_target!(init: start(), |input: &[u8]| {
    set_cpu_alarm(MAX_CPU_TIME);
    TARGET.check(input);
    set_cpu_alarm(Duration::ZERO);
});

fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    let mut input = data[..size].to_vec();
    mutator::change(TARGET.format, &mut Random::new(seed.into()), &mut input, most, &plain);
    data[..input.len()].copy_from_slice(&input);
    input.len()
});

fn plain(bytes: &mut Vec<u8>, most: usize) {
    let size = bytes.len().min(most);
    bytes.resize(most, 0);
    let size = fuzzer_mutate(bytes, size, most);
    bytes.truncate(size);
}

/// Writes the seeds to the folder in `FUZZ_SEEDS`, if that is set.
fn start() {
    let seeds = TARGET.seeds;
    if let Some(folder) = std::env::var_os("FUZZ_SEEDS") {
        for (index, seed) in seeds().iter().enumerate() {
            std::fs::write(Path::new(&folder).join(format!("seed-{index}")), seed).unwrap();
        }
    }
    // libFuzzer saves the input on an abort.
    extern "C" fn on_alarm(_: libc::c_int) {
        const TEXT: &str = "This input takes too much CPU time.\n";
        // SAFETY: the pointer and the length are those of `TEXT`.
        unsafe { libc::write(libc::STDERR_FILENO, TEXT.as_ptr().cast(), TEXT.len()) };
        std::process::abort();
    }
    // SAFETY: the handler calls only `write` and `abort`, which a handler may.
    unsafe { libc::signal(libc::SIGPROF, on_alarm as *const () as libc::sighandler_t) };
}

/// libFuzzer's own timeout goes by the clock, and so takes a busy machine for a hang.
fn set_cpu_alarm(after: Duration) {
    let time = |seconds: u64| libc::timeval { tv_sec: seconds as _, tv_usec: 0 };
    let timer = libc::itimerval { it_interval: time(0), it_value: time(after.as_secs()) };
    // SAFETY: `timer` outlives the call, and the old value is not asked for.
    let status = unsafe { libc::setitimer(libc::ITIMER_PROF, &timer, std::ptr::null_mut()) };
    assert_eq!(status, 0);
}
