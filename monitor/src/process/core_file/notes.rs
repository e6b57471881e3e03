//! What a core says about its process, threads and files.

use super::elf;
use crate::process::threads::{self, Syscall};
use anyhow::{Context, Result};
use monitor_core::observation::stack::Registers;
use monitor_ebpf::registers::{SYS_FUTEX, SavedRegisters, offset};
use object::LittleEndian as LE;
use object::elf::{NT_AUXV, NT_FILE, NT_PRPSINFO, NT_PRSTATUS, NT_SIGINFO};
use zerocopy::{FromZeros, IntoBytes};

/// In `struct elf_prstatus`.
const SIGNAL: usize = 12;
const TID: usize = 32;
const REGISTERS: usize = 112;
/// The general registers, which begin as the kernel's `pt_regs` does.
const REGISTER_BYTES: usize = if cfg!(target_arch = "aarch64") { 272 } else { 168 };
/// EINTR, and the kernel's codes for a call that is to be restarted.
const INTERRUPTED: [i64; 5] = [-4, -512, -513, -514, -516];

#[derive(Default)]
pub struct Notes {
    pub pid: u32,
    pub uid: u32,
    /// The kernel's name for the process.
    pub name: String,
    /// It was forked, and had not called exec.
    pub is_fork: bool,
    /// The one that took the signal comes first.
    pub threads: Vec<CoreThread>,
    /// In order of address.
    pub files: Vec<MappedFile>,
    /// The auxiliary vector, as it also lies on the first thread's stack.
    pub auxv: Vec<u8>,
}

pub struct CoreThread {
    pub tid: u32,
    pub registers: Registers,
    /// The call that it slept in when it was stopped for the dump.
    pub syscall: Option<Syscall>,
    /// The call that it was returning from, as its time had run out.
    pub timed_out: Option<Syscall>,
    /// Where glibc's descriptor of it is, on x86_64.
    pub descriptor: Option<u64>,
    pub signal: u32,
    /// Its signal's `si_code`, and the address or the sender.
    pub signal_source: Option<(i32, u64)>,
}

pub struct MappedFile {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub path: String,
}

impl Notes {
    pub fn add(&mut self, segment: &[u8]) -> Result<()> {
        const DAMAGED: &str = "its notes are damaged; copy it again";
        for note in elf::notes(segment, 4)? {
            let note = note.ok().context(DAMAGED)?;
            let bytes = note.desc();
            match note.n_type(LE) {
                _ if note.name() != b"CORE" => {}
                NT_PRSTATUS => self.threads.push(thread(bytes).context(DAMAGED)?),
                NT_PRPSINFO => self.set_process(bytes).context(DAMAGED)?,
                NT_AUXV => self.auxv = bytes.to_vec(),
                NT_FILE => self.files = files(bytes).context(DAMAGED)?,
                NT_SIGINFO if let Some(thread) = self.threads.last_mut() => {
                    thread.signal_source = signal_source(bytes)
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// From `struct elf_prpsinfo`.
    fn set_process(&mut self, bytes: &[u8]) -> Option<()> {
        let forked = u64::from(procfs::process::StatFlags::PF_FORKNOEXEC.bits());
        self.is_fork = word(bytes, 8)? & forked != 0;
        (self.uid, self.pid) = (word(bytes, 16)? as u32, word(bytes, 24)? as u32);
        self.name = threads::thread_name(bytes.get(40..)?.first_chunk()?);
        Some(())
    }

    pub fn auxiliary(&self, key: u64) -> Option<u64> {
        self.auxv
            .chunks_exact(16)
            .find(|pair| word(pair, 0) == Some(key))
            .and_then(|it| word(it, 8))
    }

    pub fn vdso(&self) -> Option<u64> {
        self.auxiliary(libc::AT_SYSINFO_EHDR)
    }

    pub fn executable(&self) -> Option<&str> {
        Some(&self.file_at(self.auxiliary(libc::AT_ENTRY)?)?.path)
    }

    pub fn file_at(&self, address: u64) -> Option<&MappedFile> {
        let index = self.files.partition_point(|it| it.start <= address).checked_sub(1)?;
        self.files.get(index).filter(|it| address < it.end)
    }
}

pub fn word(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn thread(status: &[u8]) -> Option<CoreThread> {
    let mut saved = SavedRegisters::new_zeroed();
    saved.as_mut_bytes()[..REGISTER_BYTES]
        .copy_from_slice(status.get(REGISTERS..REGISTERS + REGISTER_BYTES)?);
    let registers = threads::registers(&saved);
    let (syscall, timed_out, descriptor) = if cfg!(target_arch = "aarch64") {
        // The kernel has already set the call up again, so only its registers suggest one.
        let arguments = std::array::from_fn(|index| registers.general[index].unwrap_or(0));
        let is_futex = registers.general[8] == Some(SYS_FUTEX.into());
        (is_futex.then_some(Syscall { number: SYS_FUTEX.into(), arguments }), None, None)
    } else {
        let result = word(status, REGISTERS + offset::RESULT)? as i64;
        let call = Syscall { number: saved.syscall_number(), arguments: saved.syscall_arguments() };
        (
            Some(call).filter(|it| it.number >= 0 && INTERRUPTED.contains(&result)),
            Some(call).filter(|it| it.number >= 0 && result == -i64::from(libc::ETIMEDOUT)),
            word(status, REGISTERS + REGISTER_BYTES),
        )
    };
    Some(CoreThread {
        tid: word(status, TID)? as u32,
        registers,
        syscall,
        timed_out,
        descriptor,
        signal: (word(status, SIGNAL)? as u16).into(),
        signal_source: None,
    })
}

fn signal_source(info: &[u8]) -> Option<(i32, u64)> {
    Some((word(info, 8)? as i32, word(info, 16)?))
}

/// A count and the size of a page, then three words for each file, then all the paths.
fn files(bytes: &[u8]) -> Option<Vec<MappedFile>> {
    let (count, page) = (usize::try_from(word(bytes, 0)?).ok()?, word(bytes, 8)?);
    let (ranges, paths) = bytes.get(16..)?.split_at_checked(count.checked_mul(24)?)?;
    let file = |(range, path): (&[u8], &[u8])| {
        Some(MappedFile {
            start: word(range, 0)?,
            end: word(range, 8)?,
            offset: word(range, 16)?.checked_mul(page)?,
            path: String::from_utf8_lossy(path).into_owned(),
        })
    };
    let all = ranges.chunks(24).zip(paths.split(|byte| *byte == 0)).map(file);
    let mut all = all.collect::<Option<Vec<_>>>()?;
    all.sort_by_key(|file| file.start);
    Some(all)
}
