//! The core's decoders of a target's memory and environment.

use super::{Random, mutate};
use monitor_core::mpi::identity::{Clues, MAX_NAME_LENGTH, identify};
use monitor_core::observation::libc::Libc;
use monitor_core::primitives::rwlock::Held;
use monitor_core::primitives::{FutexCall, Meaning, Owner, classify, rwlock};
use monitor_core::scene::stack;
use monitor_ebpf::futex;

const TID: u32 = 4131;

#[test]
fn fuzz_lock_decoders() {
    let callers = "@pthread_mutex_lock @pthread_cond_wait @pthread_rwlock_rdlock @pthread_rwlock_wrlock \
        @pthread_once @pthread_join @malloc @syscall @unknown main";
    let callers = Vec::from_iter(callers.split_whitespace());
    let make = |random: &mut Random| {
        let word = |random: &mut Random| match random.below(3) {
            0 => mutate::number(random) as u32,
            _ => *random.pick(&[0, 0, 0, 1, 2, 3, 8, 16, 128, TID, TID | futex::WAITERS]),
        };
        let (address, op) =
            (mutate::number(random), *random.pick(&[0, 6, 9, 0x80, 0x86, 0x89, 0x189]));
        let call = FutexCall { address, op, value: word(random), timed: random.below(2) == 0 };
        let words: [u32; 12] = std::array::from_fn(|_| word(random));
        let frames = Vec::from_iter((0..random.below(3)).map(|_| *random.pick(&callers)));
        let libcs = [None, Some(17), Some(28), Some(36)].map(|minor| Libc::Glibc { minor });
        (call, words, frames, if random.below(8) == 0 { Libc::Other } else { *random.pick(&libcs) })
    };
    super::run(5000, make, |(call, words, frames, libc)| {
        let meaning = classify(call, &zerocopy::transmute!(*words), &stack(frames), *libc);
        if let Meaning::Mutex { owner: Owner::Thread(tid) }
        | Meaning::Rwlock(rwlock::Wait { held: Held::Writing(Owner::Thread(tid)), .. }) = meaning
        {
            assert!(words.iter().any(|word| word & futex::TID_MASK == tid), "{tid} is invented");
        }
        meaning.lock_address(call.address).is_some()
    });
}

#[test]
fn fuzz_job_identity() {
    let seeds = [
        "SLURM_JOB_ID=9 SLURM_PROCID=0 SLURM_STEP_ID=2 SLURM_NTASKS=2 SLURM_GTIDS=0,1 SLURM_CPUS_PER_TASK=4",
        "PBS_JOBID=7.head PBS_NP=8 OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 PMIX_NAMESPACE=n@1",
        "0::/system.slice/slurmstepd.scope/job_12/step_0\n3:cpuset:/torque/12",
    ];
    super::text(2000, &seeds, |text| {
        let pairs = text.split_whitespace().filter_map(|pair| pair.split_once('='));
        let environment = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        let clues = Clues {
            cgroups: text.into(),
            launcher: Some(text.into()),
            environment,
            has_mpi: true,
            ..Clues::default()
        };
        let Some(member) = identify(&clues) else { return false };
        for name in [&member.id, &member.run].into_iter().flatten() {
            let is_plain = |it: char| it.is_ascii_alphanumeric() || " ._-:@[]".contains(it);
            assert!(
                !name.is_empty() && name.len() < 2 * MAX_NAME_LENGTH && name.chars().all(is_plain)
            );
        }
        true
    });
}
