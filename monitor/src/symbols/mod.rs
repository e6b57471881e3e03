//! Stacks, names and probe sites from a process's executable and libraries.
//!
//! Those files belong to users, so only an unprivileged process parses them. `client` opens files
//! and supervises that process, `helper` is the code that runs in it, and `protocol` joins them.

mod client;
mod helper;
mod protocol;

pub use self::client::{Symbols, regular_file};
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) use self::helper::fuzz;
pub use self::helper::{DECODES_FUNCTIONS, serve};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Where separate debug files are, tried under the target's root and then ours. Empty means
    /// `/usr/lib/debug`.
    pub debug_dirs: Vec<PathBuf>,
    /// Fetch missing debug files with `debuginfod-find`.
    pub debuginfod: bool,
    /// A program that calls [`serve`] when given the argument `symbol-helper`; by default this one.
    pub helper: Option<PathBuf>,
}

/// A place in a module's data or bss.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Global {
    pub module: String,
    /// The address as the module's ELF file counts it.
    pub module_offset: u64,
    /// Demangled. Without one, the offset and size are 0.
    pub symbol: Option<String>,
    pub symbol_offset: u64,
    pub symbol_size: u64,
    pub glibc: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Symbol {
    pub address: u64,
    pub size: u64,
}

/// Where to put uprobes in one file.
#[derive(Clone, Debug)]
pub struct ModuleSites {
    pub file: Arc<File>,
    /// Device and inode, as in the mapping.
    pub key: (u64, u64),
    pub name: String,
    pub functions: Vec<FunctionSites>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionSites {
    pub name: String,
    /// The file offset of its first instruction, where every argument is in its register.
    pub start: u64,
    /// Reached once a call, with the first argument still in its register, and the second too if
    /// the function uses one. If the function loops back to its very start, as a spin lock does,
    /// it is reached once for each try.
    pub entry: Site,
    /// Every return instruction; empty if the function may leave by a tail call or could not be
    /// wholly decoded.
    pub exits: Vec<Site>,
    /// The return instructions, even if there are other ways out.
    pub returns: Vec<Site>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub file_offset: u64,
    /// The kernel emulates this instruction, which costs far less than stepping it.
    pub emulated: bool,
    /// How far the stack pointer has moved down since the function's entry.
    pub stack_bytes: u32,
}
