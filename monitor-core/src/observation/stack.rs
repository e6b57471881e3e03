//! Call stacks, as captured and as named.

use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A named call stack, innermost frame first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stack {
    pub frames: Vec<Frame>,
    /// Unwinding stopped before the thread's outermost frame.
    pub truncated: bool,
    /// A frame pointer was not captured and had to be worked out.
    pub inferred: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// Demangled, without parameters, symbol versions or compiler suffixes.
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The file name of the executable or library; none for anonymous code.
    pub module: Option<String>,
    /// The address as the module's ELF file counts it, which is what `addr2line` takes.
    pub offset: u64,
    /// Where the enclosing machine function starts, counted like `offset`. It identifies a
    /// function that has no name.
    pub function_start: Option<u64>,
    /// Inlined into the frame that follows.
    pub inlined: bool,
    /// The kernel's signal trampoline: a handler before it, the interrupted code after it.
    pub signal: bool,
    /// In glibc: its shared libraries and loader, or a static executable that holds it.
    pub glibc: bool,
    /// A lock wrapper of the workload's, which says nothing about who wants the lock.
    pub wrapper: bool,
    /// A Python function. Its `module` is Python's, and its `function_start` is its first line.
    #[serde(default)]
    pub python: bool,
}

/// The general registers, and the column that DWARF has for the return address.
pub const REGISTERS: usize = if cfg!(target_arch = "x86_64") { 17 } else { 32 };

/// A thread's registers and the bytes above its stack pointer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StackCopy {
    pub registers: Registers,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    /// By DWARF register number; none where the source does not give the register.
    pub general: [Option<u64>; REGISTERS],
}

/// A stack with the place of each frame in the thread's memory.
#[derive(Clone, Debug, Default)]
pub struct Unwound {
    /// Threads that stand in the same calls may share one.
    pub stack: Arc<Stack>,
    /// The stack pointer in each of `stack.frames`.
    pub stack_pointers: Vec<u64>,
    /// A frame was found by searching the stack, which can be misled.
    pub scanned: bool,
}

impl Stack {
    /// The frames from the program's own innermost one outwards, or all if it has none.
    pub fn own_frames(&self) -> &[Frame] {
        let own = self.frames.iter().position(|frame| !frame.is_library_or_wrapper()).unwrap_or(0);
        &self.frames[own..]
    }

    /// Whether Python's interpreter, and no extension, made the innermost call into libc.
    pub fn is_in_interpreter(&self) -> bool {
        let is_interpreter = |module: &str| module.trim_start_matches("lib").starts_with("python");
        let caller = self.frames.iter().find(|it| !it.glibc);
        caller.is_some_and(|it| it.python || it.module.as_deref().is_some_and(is_interpreter))
    }

    /// The innermost function of the program's own.
    pub fn site(&self) -> Option<&Frame> {
        self.own_frames().first()
    }
}

impl Frame {
    /// libc, a language's standard library, or a wrapper that the workload's profile lists.
    pub fn is_library_or_wrapper(&self) -> bool {
        const LIBRARIES: [&str; 7] =
            ["std::", "__gthread_", "core::", "alloc::", "<std::", "<core::", "<alloc::"];
        let name = self.function.as_deref().unwrap_or_default();
        let in_library = self.glibc && self.module.as_ref().is_some_and(|it| it.contains(".so"));
        // In a static executable, only the name tells libc's functions from the program's.
        let libc_like = ["_", "pthread_", "futex_", "sem_"].iter().any(|it| name.starts_with(it));
        self.wrapper
            || in_library
            || self.glibc && libc_like
            || LIBRARIES.iter().any(|library| name.starts_with(library))
    }

    /// In Python's standard library.
    pub fn is_python_library(&self) -> bool {
        let file = self.file.as_deref().filter(|_| self.python).unwrap_or_default();
        let mut folders = file.split('/').skip_while(|it| !it.starts_with("python3."));
        file.starts_with("<frozen ") || folders.nth(1).is_some_and(|it| !it.ends_with("-packages"))
    }

    /// The function, or the place in its module if it has no name.
    pub fn name(&self) -> String {
        match (&self.function, &self.module) {
            _ if self.signal => "<signal>".into(),
            (Some(function), _) => function.clone(),
            (None, Some(module)) => format!("{module}+{:#x}", self.offset),
            (None, None) => format!("{:#x}", self.offset),
        }
    }

    pub fn is_same_function(&self, other: &Frame) -> bool {
        self.module == other.module
            && self.function_start.is_some()
            && self.function_start == other.function_start
    }
}
