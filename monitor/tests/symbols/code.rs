//! Probe sites and lock arrays, checked against `objdump`.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::process::Command;

use monitor::process::address_space::AddressSpace;
use monitor::process::mapping::Mapping;
use monitor::process::memory::Memory;

use crate::fixture::*;

const SLURMCTLD: &str = "/usr/sbin/slurmctld";
const LIBSLURM: &str = "/usr/lib/x86_64-linux-gnu/slurm-wlm/libslurmfull.so";
const BASE: u64 = 0x1000_0000;

/// As if the whole file were mapped at `BASE`.
fn pretend_mapped(path: &str) -> AddressSpace {
    let status = fs::metadata(path).unwrap_or_else(|error| panic!("{path} is needed: {error}"));
    let mapping = Mapping {
        start: BASE,
        end: BASE + status.len(),
        offset: 0,
        device: status.dev(),
        inode: status.ino(),
        executable: true,
        shared: false,
        path: path.to_owned(),
    };
    let pid = std::process::id();
    AddressSpace { memory: Memory { pid, tid: pid }, mappings: vec![mapping] }
}

fn disassembly(path: &str, function: &str) -> Vec<(u64, String)> {
    let only = format!("--disassemble={function}");
    let output =
        Command::new("objdump").args(["--no-show-raw-insn", &only, path]).output().unwrap();
    let instruction = |line: &str| {
        let (address, text) = line.trim().split_once(":\t")?;
        Some((u64::from_str_radix(address, 16).ok()?, text.to_owned()))
    };
    String::from_utf8(output.stdout).unwrap().lines().filter_map(instruction).collect()
}

#[test]
fn slurms_lock_functions_are_decoded() {
    let mut symbols = symbols();
    for (path, function) in [(SLURMCTLD, "lock_slurmctld"), (LIBSLURM, "assoc_mgr_lock")] {
        let (space, code) = (pretend_mapped(path), disassembly(path, function));
        let locks = code.windows(2).filter(|pair| pair[1].1.contains("<pthread_rwlock_rdlock"));
        let addresses = locks.filter_map(|pair| pair[0].1.split_once("# ")?.1.split(' ').next());
        let lowest = addresses.map(|it| u64::from_str_radix(it, 16).unwrap()).min().unwrap();
        assert_eq!(symbols.lock_array(&space, function), Some(BASE + lowest));

        let sites = symbols.probe_sites(&space, &[function]).remove(0).functions.remove(0);
        let returns = code.iter().filter(|(_, text)| text.starts_with("ret")).map(|it| it.0);
        assert!(sites.entry.emulated && !sites.exits.is_empty());
        assert!(sites.exits.iter().map(|site| site.file_offset).eq(returns));
    }
}

#[test]
fn a_lock_array_is_found_however_it_is_compiled() {
    let mut symbols = symbols();
    for flags in ["-O0", "-O2", "-O2 -fno-plt", "-O0 -fno-pie -no-pie", "-O2 -static"] {
        let blocked = Program::build(&format!("gcc {flags}"), "controller.c").run("");
        // A writer behind readers sleeps on the lock's third word.
        let array = Some(blocked.word - 8);
        assert_eq!(symbols.lock_array(&blocked.space, "lock_unrolled"), array, "{flags}");
        assert_eq!(symbols.lock_array(&blocked.space, "lock_in_loop"), array, "{flags}");
        assert_eq!(symbols.lock_array(&blocked.space, "main"), None, "{flags}");
    }
}

#[test]
fn an_unlikely_branch_to_abort_is_no_tail_call() {
    let program = Program::build("gcc -O2 -fcf-protection -no-pie", "controller.c");
    assert!(program.shell("nm program").contains("lock_in_loop.cold"));
    let module = symbols().probe_sites(&program.run("").space, &["lock_in_loop"]).remove(0);
    let byte_at = |offset| {
        let mut byte = [0];
        module.file.read_exact_at(&mut byte, offset).unwrap();
        byte[0]
    };
    let sites = &module.functions[0];
    assert!(sites.entry.emulated && matches!(byte_at(sites.entry.file_offset), 0x41 | 0x50..=0x57));
    assert!(
        !sites.exits.is_empty() && sites.exits.iter().all(|it| byte_at(it.file_offset) == 0xc3)
    );
}

#[test]
fn glibc_is_probed_cheaply_and_at_default_versions() {
    let (mut symbols, program) = (symbols(), Program::blocked("-O2"));
    let blocked = program.run("mutex");
    let wanted = ["pthread_mutex_lock", "pthread_mutex_unlock", "pthread_cond_timedwait", "open64"];
    let asked = [&wanted[..], &["open", "cfree", "no_such_function"]].concat();
    let [libc] = &symbols.probe_sites(&blocked.space, &asked)[..] else { panic!("not one module") };
    assert_eq!(libc.name, "libc.so.6");
    assert!(libc.functions.iter().map(|function| &function.name).eq(wanted));
    assert!(libc.functions.iter().all(|function| function.entry.emulated));

    let mapping = blocked.space.mappings.iter().find(|it| (it.device, it.inode) == libc.key);
    let listing = program.shell(&format!("nm -D {}", mapping.unwrap().path));
    for function in &libc.functions {
        let default = format!(" {}@@", function.name);
        let line = listing.lines().find(|line| line.contains(&default)).unwrap();
        let start = u64::from_str_radix(&line[..16], 16).unwrap();
        assert!((start..start + 32).contains(&function.entry.file_offset), "{function:?}");
    }
}
