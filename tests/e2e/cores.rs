//! Diagnoses from core files.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use lockmon_tests::*;

mod by_gcore {
    use super::*;

    cases! {
        cycle: [core] Case::new("cycle.c", "");
        cycle_of_rwlocks: [core] Case::new("cycle.c", "write tall");
        cycle_without_a_main_thread: [core] Case::new("cycle.c", "robust");
        cycle_with_timeouts: [core_unproven] Case::new("cycle.c", "timed");
        batch_server: [core] Case::new("batch_server.c", "").compiled_with("-O0");
        self_deadlock: [core] Case::new("self_deadlock.c", "").compiled_with("-static");
        signal_reentry: [core] Case::new("signal_reentry.c", "");
        join_under_lock: [core] Case::new("join_under_lock.c", "");
        owner_exited: [core] Case::new("abandoned.c", "exited");
        barrier_under_lock: [core] Case::new("ownerless.c", "barrier");
        held: [core_unproven] Case::new("held.c", "");
        at_rest: [core] Case::new("at_rest.c", "");
        python_cycle: [core] Case::python("locks.py", "cycle");
        python_gil: [core] Case::python("gil.py", "against_mutex");
        python_tasks: [core] Case::python("pools.py", "own_tasks 2 result");
        python_held: [core_unproven] Case::python("locks.py", "held_asleep");
        python_idle: [core] Case::python("locks.py", "idle_waits");
    }
}

fn inspect(lab: &Lab, core: &Path, options: &str) -> Finished {
    lab.finish(lab.monitor(&format!("inspect --core {} {options}", core.display())))
}

/// A program that may write a core.
fn start(lab: &Lab, binary: &Path) -> Subject {
    Subject::launch(lab, cmd!(lab.sh, "prlimit --core=unlimited {binary}"))
}

/// The core of a deadlocked program that was aborted, the program, and the truth.
fn aborted_cycle(lab: &Lab) -> (PathBuf, PathBuf, Truth) {
    let binary = Program::new("cycle.c").build(lab);
    let subject = start(lab, &binary);
    subject.play("");
    subject.signal(Signal::ABORT);
    (lab.kernel_core(&subject), binary, subject.truth(Mode::Late))
}

#[track_caller]
fn assert_refused(finished: &Finished, words: &str) {
    assert!(finished.status.code() == Some(2) && finished.stderr.contains(words), "{finished}");
}

#[test]
fn a_crash_has_its_thread_its_message_and_every_lock_held() {
    for variant in ["", "fault"] {
        let lab = Lab::shared();
        let subject = start(&lab, &Program::new("assertion.c").build(&lab));
        subject.send_line(variant);
        let core = lab.kernel_core(&subject);
        let report = Report::of(&inspect(&lab, &core, &format!("--json {CAPTURE}")));
        check(&report, &subject.truth(Mode::Late));
        lab.assert_replays(&report);
        let text = lab.text_of(&report);
        assert!(text.contains("held nodes_lock") && !text.contains(" us"), "{text}");
    }
}

#[test]
fn a_kernel_core_gives_the_same_however_it_is_compressed() {
    let lab = Lab::shared();
    let (core, _, truth) = aborted_cycle(&lab);
    let plain = Report::of(&inspect(&lab, &core, "--json"));
    check(&plain, &truth);
    plain.assert_note("written on SIGABRT from pid");
    for packer in ["zstd", "xz -0", "lz4", "gzip -1"] {
        lab.run(cmd!(lab.sh, "sh -c").arg(format!("{packer} <{} >packed", core.display())));
        assert_eq!(
            Report::of(&inspect(&lab, &lab.path("packed"), "--json")).json,
            plain.json,
            "{packer}"
        );
    }
    lab.run(cmd!(lab.sh, "truncate --size=-200 packed"));
    Report::of(&inspect(&lab, &lab.path("packed"), "--json")).assert_note("cut short");
}

#[test]
fn on_another_machine_files_are_found_by_their_build_ids() {
    let lab = Lab::shared();
    let (core, binary, truth) = aborted_cycle(&lab);
    let moved =
        lab.create_folder(format!("root{}", binary.parent().unwrap().display())).join("cycle");
    fs::rename(&binary, &moved).unwrap();
    Report::of(&inspect(&lab, &core, "--json")).assert_note("Cannot find");
    for options in [format!("--exe={}", moved.display()), "--sysroot=root".into()] {
        check(&Report::of(&inspect(&lab, &core, &format!("--json {options}"))), &truth);
    }

    let notes = lab.run(cmd!(lab.sh, "readelf --notes {moved}"));
    let id = notes.split("Build ID: ").nth(1).unwrap().lines().next().unwrap();
    lab.run(cmd!(lab.sh, "install -D {moved} served/buildid/{id}/executable"));
    let server = lab.start(cmd!(lab.sh, "python3 -u -m http.server -b 127.0.0.1 -d served 0"));
    let greeting = server.wait_for_line("Serving HTTP");
    lab.sh.set_var(
        "DEBUGINFOD_URLS",
        greeting.split(['(', ')']).nth(1).unwrap().trim_end_matches('/'),
    );
    check(&Report::of(&inspect(&lab, &core, "--json --debuginfod")), &truth);

    let other = Program::new("cycle.c").flags("-O0").build(&lab);
    assert_refused(&inspect(&lab, &core, ""), "is another build");
    assert_refused(
        &inspect(&lab, &core, &format!("--exe={}", other.display())),
        "is another build",
    );
    assert_refused(&inspect(&lab, &core, "--exe=nowhere"), "cannot read nowhere");
}

#[test]
fn what_is_no_whole_core_gets_a_note_or_a_clear_error() {
    let lab = Lab::shared();
    let (core, binary, _) = aborted_cycle(&lab);
    let (whole, damaged) = (fs::read(&core).unwrap(), lab.path("damaged"));
    let with = |bytes: &[u8]| {
        fs::write(&damaged, bytes).unwrap();
        inspect(&lab, &damaged, "")
    };
    // The main thread's stack comes last.
    let cut = with(&whole[..whole.len() - (200 << 10)]);
    assert!(cut.stdout.contains("DEADLOCK") && cut.stdout.contains("cut short by"), "{cut}");
    // The file offset in the second program header, which is the first with memory.
    let memory = usize::from_le_bytes(whole[128..136].try_into().unwrap());
    let cut = with(&whole[..memory]);
    assert!(cut.stdout.contains("not ruled out") && cut.stdout.contains("cut short by"), "{cut}");
    assert_refused(&with(&whole[..4096]), "cut short before its list of threads");
    assert_refused(&with(&whole[..100]), "cut short within its headers");
    assert_refused(&with(b""), "not a core file");
    assert_refused(&with(&[&whole[..18], &[21, 0], &whole[20..]].concat()), "another architecture");
    assert_refused(&inspect(&lab, &binary, ""), "not a core file; name the program with --exe");
    assert_refused(&inspect(&lab, &lab.path("bin"), ""), "is not a file");
    assert_refused(&inspect(&lab, &lab.path("nowhere"), ""), "cannot read");
}

#[test]
fn the_cores_of_a_jobs_ranks_give_one_report() {
    let lab = Lab::exclusive();
    let job = Mpi::Mpich4.start(&lab, 3, "hook");
    job.inspect().only_finding("mpi_hang");
    job.signal_ranks(Signal::STOP);
    let cores = job.pids.iter().map(|pid| lab.gcore(*pid));
    let text = lab.run(lab.monitor("inspect --core").args(cores));
    let has = |start: &str, call: &str| {
        text.lines().any(|it| it.trim().starts_with(start) && it.contains(call))
    };
    assert!(
        has("rank 0", "MPI_Allreduce < flush_statistics") && has("ranks 1-2", "MPI_Finalize"),
        "{text}"
    );
    job.signal_ranks(Signal::CONT);
}

#[test]
fn a_stalled_slurmctld_is_explained_from_its_core() {
    let lab = Lab::exclusive();
    let slurm = Slurm::start(&lab);
    let (file, _clients) = slurm.stall();
    slurm.await_finding();
    let pid = slurm.slurmctld.pid().to_string();
    lab.run(cmd!(lab.sh, "prlimit --pid={pid} --core=unlimited"));
    // It takes SIGABRT as a request to shut down first, which the stall prevents.
    slurm.slurmctld.signal(Signal::SEGV);
    let text = inspect(&lab, &lab.kernel_core(&slurm.slurmctld), "").stdout;
    let headline = text.lines().next().unwrap();
    assert!(
        headline.contains(" lock") && headline.contains(&format!("was opening {}", file.display())),
        "{text}"
    );
    assert!(text.contains("read_slurm_conf") && text.contains("Behind config lock"), "{text}");
}

/// `ROUNDS` and `SEED` give a longer or another run.
#[test]
fn damaged_headers_and_notes_never_crash_the_monitor() {
    let lab = Lab::shared();
    let (core, ..) = aborted_cycle(&lab);
    let setting = |name, usual| std::env::var(name).map_or(usual, |it| it.parse::<u64>().unwrap());
    let mut state = setting("SEED", 1);
    let mut random = |limit: u64| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) % limit
    };
    let (start, file) =
        (fs::read(&core).unwrap(), fs::File::options().write(true).open(&core).unwrap());
    let mut codes = BTreeSet::new();
    for round in 0..setting("ROUNDS", 40) {
        file.write_all_at(&start[..1 << 16], 0).unwrap();
        for _ in 0..1 << random(8) {
            let (value, reach) = (
                [0, 1, u32::MAX, 1 << 31, random(1 << 31) as u32][random(5) as usize],
                16 << random(10),
            );
            file.write_all_at(&value.to_le_bytes(), 4 * random(reach)).unwrap();
        }
        let finished = inspect(&lab, &core, "--html=page.html");
        assert!(
            matches!(finished.status.code(), Some(0..=2)) && !finished.stderr.contains("panicked"),
            "round {round}: {finished}"
        );
        codes.extend(finished.status.code());
    }
    assert!(codes.contains(&1) && codes.contains(&2), "the damage was all harmless, or all fatal");
}

#[test]
fn an_uncaught_exception_is_named_with_its_thrower() {
    let lab = Lab::shared();
    let binary = Program::new("uncaught.cpp").build(&lab);
    let core = lab.kernel_core(&lab.start(cmd!(lab.sh, "prlimit --core=unlimited {binary}")));
    let text = inspect(&lab, &core, "--anonymize --capture=capture").stdout;
    assert!(text.contains("SIGABRT on an uncaught exception, thrown in parse_limits"), "{text}");
    assert!(text.contains(" < libstdc++.so.6") && !text.contains("host1"), "{text}");
}

#[test]
fn a_lock_whose_holder_is_unknown_does_not_rule_out_a_deadlock() {
    let lab = Lab::shared();
    let subject = Subject::ready(&lab, "writer_preferring.c", "");
    let text = inspect(&lab, &lab.gcore(subject.pid()), "").stdout;
    assert!(
        text.starts_with("NO FINDING") && text.contains("a deadlock is not ruled out"),
        "{text}"
    );
}
