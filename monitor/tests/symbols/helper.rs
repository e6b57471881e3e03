//! The helper's confinement, and what happens when it or its input is bad.

use std::fs;
use std::os::unix::fs::FileExt;

use monitor::symbols::{Options, Symbols};
use object::{Object, ObjectSection};
use rustix::process::{Pid, Signal, kill_process};

use crate::fixture::*;

/// A script that records its process ID, runs `prelude`, and becomes the real helper.
fn scripted(program: &Program, prelude: &str) -> anyhow::Result<Symbols> {
    let (folder, monitor) = (program.0.path().display(), env!("CARGO_BIN_EXE_monitor"));
    program.shell(&format!(
        "cat > helper <<'END'\n#!/bin/sh\ncd '{folder}'; echo $$ > pid\n{prelude}\n\
         exec '{monitor}' \"$@\"\nEND\nchmod +x helper"
    ));
    Symbols::start(Options { helper: Some(program.path("helper")), ..options() })
}

fn helper_pid(program: &Program) -> Pid {
    Pid::from_raw(program.shell("cat pid").trim().parse().unwrap()).unwrap()
}

#[test]
fn the_helper_is_confined_and_ends_with_its_owner() {
    let program = Program::blocked("-O2");
    let symbols = scripted(&program, "export -p > environment").unwrap();
    let pid = helper_pid(&program).as_raw_pid();
    let process = procfs::process::Process::new(pid).unwrap();
    for thread in process.tasks().unwrap() {
        let status = thread.unwrap().status().unwrap();
        let ids = [status.ruid, status.euid, status.suid, status.rgid, status.egid, status.sgid];
        assert_eq!(ids, [65534; 6], "this test needs root");
        assert_eq!((status.groups.len(), status.capprm, status.nonewprivs), (0, 0, Some(1)));
        assert_eq!(status.seccomp, Some(libc::SECCOMP_MODE_FILTER));
    }
    assert_eq!(process.stat().unwrap().pgrp, pid);
    assert!(program.shell(&format!("grep address /proc/{pid}/limits")).contains("8589934592"));
    assert!(!program.shell("cat environment").contains("CARGO"));
    drop(symbols);
    eventually("the helper is reaped", || process.stat().err());
}

#[test]
fn the_helper_exits_when_its_socket_closes() {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_monitor"));
    let mut child = spawn(command.arg("symbol-helper").stdin(std::os::fd::OwnedFd::from(theirs)));
    std::io::Read::read_exact(&mut &ours, &mut [0; 5]).expect("a greeting");
    drop(ours);
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_killed_helper_is_replaced() {
    let program = Program::blocked("-O2");
    let (mut symbols, blocked) = (scripted(&program, "").unwrap(), program.run("mutex"));
    assert_whole(&blocked.stack(&mut symbols), &CHAIN);
    kill_process(helper_pid(&program), Signal::KILL).unwrap();
    assert_whole(&blocked.stack(&mut symbols), &CHAIN);
    assert_eq!(symbols.take_notes(), ["the symbol helper failed and was restarted"]);
}

#[test]
fn the_module_that_brings_the_helper_down_is_left_alone() {
    for (ending, failure) in [("exit", "failed"), ("exec sleep 600", "took too long")] {
        let program = Program::blocked("-O2");
        // The first helper greets, and says that it is parsing module 1, which is the program.
        let prelude = format!(
            r"[ -e tried ] || {{ : > tried; printf '\1\0\0\0\0\2\0\0\0\0\1' >&0
              head -c1 >/dev/null; {ending}; }}"
        );
        let (mut symbols, blocked) = (scripted(&program, &prelude).unwrap(), program.run("mutex"));
        let stack = blocked.stack(&mut symbols);
        assert_calls(&stack, &["pthread_mutex_lock", "?"]);
        assert!(symbols.take_notes()[0].contains(&format!("{failure} on program")));
        assert_eq!(blocked.stack(&mut symbols), stack);
    }
}

#[test]
fn an_oversized_reply_is_refused() {
    let prelude = r"printf '\377\377\377\377' >&0; exec sleep 600";
    let error = scripted(&Program::blocked(""), prelude).err().unwrap();
    assert!(format!("{error:#}").contains("too long"));
}

#[test]
fn corrupt_files_give_unknown_and_spare_other_modules() {
    let program = Program::blocked("-O0 -g");
    let (mut symbols, blocked) = (symbols(), program.run("signal"));
    let original = fs::read(program.path("program")).unwrap();
    let elf = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*original).unwrap();
    let sections = elf.sections().filter_map(|section| section.file_range());
    let section_headers = (original.len() as u64 - 2048, 2048);
    let parts: Vec<_> = sections.chain([(0, 800), section_headers]).filter(|it| it.1 > 0).collect();
    let capture = [blocked.capture()];

    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut random = move |below: u64| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) % below
    };
    for round in 0..400 {
        let path = program.path(&format!("mutant{round}"));
        fs::write(&path, &original).unwrap();
        let mutant = fs::File::options().write(true).open(&path).unwrap();
        let (start, size) = parts[round % parts.len()];
        for _ in 0..=random(24) {
            let byte = [0, 0xff, random(256) as u8][random(3) as usize];
            mutant.write_all_at(&[byte], start + random(size)).unwrap();
        }
        // With no such process, a file is opened by its path.
        let mut space = blocked.space.clone();
        space.memory.tid = 1 << 23;
        for mapping in space.mappings.iter_mut().filter(|it| it.path.ends_with("/program")) {
            mapping.inode = std::os::unix::fs::MetadataExt::ino(&mutant.metadata().unwrap());
            mapping.path = path.display().to_string();
        }
        let stack = symbols.unwind(&space, &capture, false).remove(0).stack;
        assert!(stack.frames[0].glibc, "round {round}");
        symbols.global(&space, blocked.word);
        symbols.lock_array(&space, "middle");
        symbols.probe_sites(&space, &["middle", "outer"]);
    }
    let notes = symbols.take_notes();
    assert!(notes.iter().any(|note| note.contains("cannot read part of the unwind table")));
    let restarts: Vec<_> = notes.iter().filter(|note| note.contains("restarted")).collect();
    assert!(restarts.is_empty(), "{restarts:?}");
    assert_whole(&blocked.stack(&mut symbols), &["interrupted", "middle"]);
}
