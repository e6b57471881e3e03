//! Core files, through all of `monitor inspect --core`.

use super::elf::{self, Segment};
use super::{Core, Handle, Search};
use crate::collect::{self, tools::Tools};
use crate::fuzz::mutator::Format;
use crate::fuzz::{Target, assert_harmless, memory_file, programs};
use crate::render::convert::ToText;
use crate::render::{locks, text};
use crate::symbols::Symbols;
use crate::workloads::Profiles;
use itertools::Itertools;
use monitor_core::engine::{Engine, EngineSettings};
use monitor_core::thresholds::Thresholds;
use object::LittleEndian as LE;
use object::elf::{ELFMAG, NT_FPREGSET, PT_LOAD, PT_NOTE};
use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;
use zerocopy::IntoBytes;

pub const TARGET: Target = Target { name: "cores", format: Format::Binary, seeds, parse };

const RUNS: [&str; 3] = [
    "stop reader join deadlock",
    "crash robust next_writer",
    "stop inheriting stdio barrier condition",
];
/// Enough of a module's first page to have its build ID.
const BLOCK: usize = 1024;
const FILE_HEADER: usize = 64;
const PROGRAM_HEADER: usize = 56;

thread_local! {
    /// Kept, so that the C library is parsed once.
    static TOOLS: RefCell<Tools> =
        RefCell::new(Tools::new(Symbols::in_this_process(), Profiles::load(&[]).unwrap()));
}

fn parse(input: &[u8]) -> bool {
    let (_file, path) = memory_file(input);
    let search = Search { executable: None, sysroot: None, open: &open_module, fetch: &|_| None };
    let Ok(core) = Core::open(&path, &search) else { return false };
    let seen = TOOLS.with_borrow_mut(|tools| {
        let seen = collect::core_file::look(tools, &Handle::new(core));
        assert!(tools.symbols.has_helper(), "the helper has failed");
        seen
    });
    let Ok(seen) = seen else { return false };
    let has_locks = !seen.locks.is_empty();
    let thresholds = Thresholds { long_hold: Duration::ZERO, stall: Duration::ZERO };
    let settings = EngineSettings { thresholds, suppress: Vec::new(), samples_ranks: false };
    let mut engine = Engine::new(settings, locks::name);
    engine.step(seen);
    assert_harmless(&text::render(&engine.inspection().to_text(), true));
    has_locks
}

/// Whatever paths an input has, only the seeds' program and the C library are opened.
fn open_module(path: &Path) -> std::io::Result<File> {
    static PROGRAM: LazyLock<File> = LazyLock::new(|| File::open(programs::waiters()).unwrap());
    match path.file_name().and_then(|it| it.to_str()) {
        Some("waiters") => PROGRAM.try_clone(),
        Some("libc.so.6") => {
            File::open(format!("/lib/{}-linux-gnu/libc.so.6", std::env::consts::ARCH))
        }
        _ => Err(ErrorKind::NotFound.into()),
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(programs::waiters(), folder.path().join("waiters")).unwrap();
    let dump = |arguments: &str| {
        let mut gdb = Command::new("/usr/bin/gdb");
        gdb.args(["-nx", "-batch", "--readnever", "-ex", "run", "-ex", "gcore core", "--args"]);
        gdb.arg("./waiters").args(arguments.split(' ')).current_dir(&folder).env_clear();
        let output = gdb.envs([("SLURM_JOB_ID", "7"), ("SLURM_PROCID", "0")]).output();
        assert!(output.as_ref().is_ok_and(|it| it.status.success()), "gdb failed: {output:?}");
        shrunk(&fs::read(folder.path().join("core")).unwrap())
    };
    let (mut seeds, mut packed) = (RUNS.map(dump).to_vec(), Vec::new());
    let mut encoder = flate2::read::GzEncoder::new(&seeds[0][..], flate2::Compression::fast());
    encoder.read_to_end(&mut packed).unwrap();
    seeds.push(packed);
    seeds
}

/// Leaves out what the monitor does not read, and puts the notes first.
fn shrunk(core: &[u8]) -> Vec<u8> {
    let (_, segments) = elf::segments(&|at, length| core[at as usize..][..length].into()).unwrap();
    let mut parts = Vec::new();
    for segment in segments.into_iter().sorted_by_key(|it| it.kind != PT_NOTE) {
        let bytes = &core[segment.offset as usize..][..segment.file_size as usize];
        if segment.kind == PT_NOTE {
            parts.push((segment, needed_notes(bytes)));
        } else if segment.is_writable {
            parts.extend(without_zeros(segment, bytes));
        } else {
            let kept = if bytes.starts_with(&ELFMAG) { BLOCK } else { 0 };
            parts.push((segment, bytes[..kept].into()));
        }
    }
    let mut headers = core[..FILE_HEADER].to_vec();
    headers[56..58].copy_from_slice(&(parts.len() as u16).to_le_bytes());
    let mut offset = (FILE_HEADER + PROGRAM_HEADER * parts.len()) as u64;
    for (it, bytes) in &parts {
        let kind = if it.kind == PT_LOAD { 1 } else { 4 };
        let flags = u64::from(it.is_executable) | u64::from(it.is_writable) << 1;
        let size = bytes.len() as u64;
        let header = [flags << 32 | kind, offset, it.address, 0, size, it.memory_size, 1];
        headers.extend(header.as_bytes());
        offset += size;
    }
    headers.into_iter().chain(parts.into_iter().flat_map(|(_, bytes)| bytes)).collect()
}

fn needed_notes(segment: &[u8]) -> Vec<u8> {
    let mut kept = Vec::new();
    for note in elf::notes(segment, 4).unwrap().map(Result::unwrap) {
        if note.name() == b"CORE" && note.n_type(LE) != NT_FPREGSET {
            let size = note.desc().len().next_multiple_of(4);
            kept.extend([5, size as u32, note.n_type(LE).0].as_bytes());
            kept.extend(b"CORE\0\0\0\0".iter().chain(note.desc()));
            kept.resize(kept.len() + size - note.desc().len(), 0);
        }
    }
    // The memory after them stays aligned. An empty note takes 12 bytes.
    kept.resize(kept.len() + kept.len() % 8 * 3, 0);
    kept
}

/// Parts it into runs, of which those that are all zeros are not dumped.
fn without_zeros(segment: Segment, bytes: &[u8]) -> Vec<(Segment, Vec<u8>)> {
    let (mut address, mut runs) = (segment.address, Vec::new());
    for (is_zero, blocks) in &bytes.chunks(BLOCK).chunk_by(|block| **block == [0; BLOCK]) {
        let run = Vec::from_iter(blocks).concat();
        let memory_size = run.len() as u64;
        runs.push((
            Segment { address, memory_size, ..segment },
            if is_zero { vec![] } else { run },
        ));
        address += memory_size;
    }
    runs
}
