//! What the monitor and its helper say to each other.
//!
//! The monitor sends a `Request`. The helper sends `Message`s until one is `Done`, and waits for a
//! `Supply` after each `Need`. So a file is opened only when an answer depends on it.

use super::{FunctionSites, Global, Symbol};
use monitor_core::observation::libc::Libc;
use monitor_core::observation::ranks::Awaited;
use monitor_core::observation::stack::{Frame, Registers, Stack};
use serde::{Deserialize, Serialize};
use std::num::NonZeroUsize;

/// Stack memory beyond a capture is fetched in pieces of this size.
pub const STACK_CHUNK: usize = 32 << 10;
/// How many such pieces one stack may take.
pub const MAX_STACK_CHUNKS: usize = 256;
/// Other memory is fetched a page at a time, so that none is touched that the rank has not used.
pub const PAGE: usize = 4096;
/// How many pages the reading of one MPI call may take.
pub const MAX_PAGES: usize = 2048;
/// Files that each side keeps at once.
pub const MAX_MODULES: NonZeroUsize = NonZeroUsize::new(2048).unwrap();
/// Names, paths and notes are cut to this many bytes.
pub const MAX_TEXT: usize = 512;

/// One version of one file. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ModuleId(pub u64);

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// In order of address.
    pub regions: Vec<Region>,
    pub question: Question,
}

/// An executable mapping.
#[derive(Clone, Serialize, Deserialize)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    /// None for anonymous code.
    pub module: Option<ModuleId>,
    pub name: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Question {
    Unwind {
        threads: Vec<Thread>,
        live: bool,
    },
    Locate(u64),
    Global(u64),
    Lookup(String),
    Libc,
    ProbeSites(Vec<String>),
    LockArray(String),
    ArgumentReads(String),
    ReturnSite(u64),
    MpiImports,
    /// What a thread waits for in the MPI call that will return with this stack pointer.
    MpiCall {
        thread: Box<Thread>,
        call: String,
        caller_sp: u64,
    },
    /// Drop every module but these.
    Keep(Vec<ModuleId>),
}

/// A `StackCopy` whose bytes are encoded as one block.
#[derive(Clone, Serialize, Deserialize)]
pub struct Thread {
    pub registers: Registers,
    #[serde(with = "serde_bytes")]
    pub stack: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Stacks(Stacks),
    Frames(Vec<Frame>),
    Global(Option<Global>),
    Symbol(Option<Symbol>),
    Libc(Libc),
    ProbeSites(Vec<(ModuleId, Vec<FunctionSites>)>),
    Address(Option<u64>),
    Names(Vec<String>),
    /// Offsets and sizes.
    Reads(Vec<(u64, u64)>),
    Awaited(Option<Awaited>),
    Kept,
}

/// The answer for as many of the threads as fit, and at least for the first.
#[derive(Default, Serialize, Deserialize)]
pub struct Stacks {
    pub distinct: Vec<Stack>,
    pub threads: Vec<ThreadStack>,
}

/// An `Unwound` whose stack is an index into `Stacks::distinct`.
#[derive(Serialize, Deserialize)]
pub struct ThreadStack {
    pub stack: usize,
    pub stack_pointers: Vec<u64>,
    pub scanned: bool,
}

/// The helper's first message: it has dropped its privileges, or why it could not.
pub type Greeting = Result<(), String>;

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// The helper is about to parse this module, which is to blame if it dies.
    Parsing(ModuleId),
    /// Part of a module is unreadable.
    Trouble(ModuleId, String),
    Need(Need),
    Done {
        answer: Answer,
        /// The helper has grown large and should be replaced.
        retire: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Need {
    /// Up to `MAX_FILES`. The supply has a byte for each, which is 1 if its file is there.
    Modules(Vec<ModuleId>),
    /// Local files that may hold a module's debug information.
    DebugFiles(ModuleId, DebugLink),
    /// The debug file with this build ID, from debuginfod.
    Download(ModuleId, Vec<u8>),
    /// `STACK_CHUNK` bytes from this address.
    Stack(u64),
    /// `PAGE` bytes from this address.
    Page(u64),
}

/// What a module says about its separate debug file.
#[derive(Clone, Serialize, Deserialize)]
pub struct DebugLink {
    pub build_id: Option<Vec<u8>>,
    pub name: Option<Vec<u8>>,
}

/// Memory that was asked for. Files travel beside it, as descriptors.
pub type Supply = serde_bytes::ByteBuf;
