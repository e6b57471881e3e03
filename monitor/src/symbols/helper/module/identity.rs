//! Whether a module is the executable, and whether it is part of a runtime that we know.

use super::elf::Elf;
use object::elf::{DF_1_PIE, DT_FLAGS_1, DT_SONAME, PT_INTERP};
use object::{Object, ObjectKind, ObjectSection};

pub struct Identity {
    pub executable: bool,
    pub runtime: Runtime,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runtime {
    /// glibc's `libc.so.6`.
    Libc {
        minor: Option<u32>,
    },
    Libpthread,
    /// glibc's loader, or another of its libraries.
    OtherGlibc,
    StaticGlibc,
    Go,
    Unknown,
}

const OTHER_GLIBC_LIBRARIES: &[&str] = &[
    "libanl.so.1",
    "libdl.so.2",
    "libm.so.6",
    "libmvec.so.1",
    "libnss_compat.so.2",
    "libnss_dns.so.2",
    "libnss_files.so.2",
    "libresolv.so.2",
    "librt.so.1",
    "libutil.so.1",
];

impl Identity {
    pub fn of(elf: &Elf) -> Self {
        let (soname, pie) = dynamic_facts(elf).unwrap_or_default();
        let interpreted = elf.segments(PT_INTERP).next().is_some();
        // Some libraries can be run, and old linkers do not flag a position-independent executable.
        let executable =
            pie || elf.file().kind() == ObjectKind::Executable || (interpreted && soname.is_none());
        let runtime = match soname {
            Some("libc.so.6") => Runtime::Libc { minor: glibc_minor(elf) },
            Some("libpthread.so.0") => Runtime::Libpthread,
            Some(name) if name.starts_with("ld-linux") || OTHER_GLIBC_LIBRARIES.contains(&name) => {
                Runtime::OtherGlibc
            }
            _ if elf.has_section(".go.buildinfo") || elf.has_section(".gopclntab") => Runtime::Go,
            _ if executable && !interpreted && elf.has_section(".note.ABI-tag") => {
                Runtime::StaticGlibc
            }
            _ => Runtime::Unknown,
        };
        Self { executable, runtime }
    }

    pub fn is_shared_glibc(&self) -> bool {
        matches!(self.runtime, Runtime::Libc { .. } | Runtime::Libpthread | Runtime::OtherGlibc)
    }

    pub fn holds_glibc(&self) -> bool {
        self.is_shared_glibc() || self.runtime == Runtime::StaticGlibc
    }
}

/// The library's name, and whether the file is flagged as a position-independent executable.
fn dynamic_facts(elf: &Elf) -> Option<(Option<&str>, bool)> {
    let table = elf.file().elf_dynamic_table().ok()?;
    let entry = |tag| table.iter().find(|entry| entry.tag == tag);
    let soname = entry(DT_SONAME).and_then(|entry| str::from_utf8(table.string(entry).ok()?).ok());
    Some((soname, entry(DT_FLAGS_1).is_some_and(|flags| flags.val & DF_1_PIE.0 != 0)))
}

/// From the banner, because not every release adds a symbol version.
fn glibc_minor(elf: &Elf) -> Option<u32> {
    let text = elf.file().section_by_name(".rodata")?.data().ok()?;
    let banner = text.split(|&byte| byte == 0).find(|it| it.starts_with(b"GNU C Library"))?;
    let (_, version) = str::from_utf8(banner).ok()?.split_once("release version 2.")?;
    version.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
