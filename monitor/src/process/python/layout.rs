//! Where each release of CPython keeps what is read of it, on a 64-bit machine.
//!
//! The offsets come from its headers. `tests/e2e/python` checks them against real interpreters.

use monitor_core::observation::note::UnreadablePython;

pub const OLDEST: u8 = 9;
pub const NEWEST: u8 = 14;

/// Offsets in bytes. A field that a release lacks is 0, and is not read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    /// The N of 3.N.
    pub minor: u8,
    pub runtime: RuntimeLayout,
    pub thread: ThreadLayout,
    pub frame: FrameLayout,
    pub code: CodeLayout,
    /// The sizes of the headers of an ASCII string, and of any other.
    pub string: (u64, u64),
    /// In a class, the keys that its instances share.
    pub cached_keys: u64,
    pub generator_frame: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RuntimeLayout {
    pub first_interpreter: u64,
    pub next_interpreter: u64,
    pub first_thread: u64,
    /// Up to 3.11 the GIL lies in the runtime. After that, an interpreter points to it.
    pub gil: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ThreadLayout {
    /// In 3.11 and 3.12 this points to a record on the C stack, which points to the frame.
    pub frame: u64,
    pub ident: u64,
    pub native_id: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct FrameLayout {
    pub previous: u64,
    pub code: u64,
    pub globals: u64,
    pub instruction: u64,
    /// Up to 3.10, the count of open blocks, which follow it. After that, who owns the frame.
    pub state: u64,
    pub locals: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CodeLayout {
    pub file: u64,
    pub name: u64,
    pub names: u64,
    pub first_line: u64,
    pub line_table: u64,
    pub stack_size: u64,
    /// Up to 3.10 a pointer to a bytes object. After that, the instructions themselves.
    pub instructions: u64,
}

/// From 3.13 the runtime starts with a table of offsets.
const DEBUG_COOKIE: &[u8] = b"xdebugpy";
pub const DEBUG_TABLE_BYTES: usize = 80;

impl Layout {
    /// `runtime` is the start of `_PyRuntime`.
    pub fn new(minor: u8, runtime: &[u8]) -> Result<Self, UnreadablePython> {
        let mut layout = Self::of_release(minor).ok_or(UnreadablePython::Release)?;
        if minor < 13 {
            return Ok(layout);
        }
        let table = runtime.get(..DEBUG_TABLE_BYTES).filter(|it| it.starts_with(DEBUG_COOKIE));
        let words = table.ok_or(UnreadablePython::Layout)?.as_chunks().0;
        let word = |at: usize| u64::from_ne_bytes(words[at / 8]);
        if word(16) != 0 {
            return Err(UnreadablePython::FreeThreaded);
        }
        // These move between patch releases.
        layout.runtime = RuntimeLayout {
            first_interpreter: word(40),
            next_interpreter: word(64),
            first_thread: word(72),
            ..layout.runtime
        };
        Ok(layout)
    }

    fn of_release(minor: u8) -> Option<Self> {
        let column = usize::from(minor.checked_sub(OLDEST).filter(|_| minor <= NEWEST)?);
        // The columns are 3.9, 3.10, 3.11, 3.12, 3.13 and 3.14.
        let of = |offsets: [u64; 6]| offsets[column];
        Some(Self {
            minor,
            runtime: RuntimeLayout {
                first_interpreter: of([32, 32, 40, 40, 0, 0]),
                next_interpreter: 0,
                first_thread: of([8, 8, 16, 72, 0, 0]),
                gil: of([352, 352, 360, 384, 16, 16]),
            },
            thread: ThreadLayout {
                frame: of([24, 24, 56, 56, 72, 72]),
                ident: of([176, 176, 152, 136, 152, 152]),
                native_id: of([0, 0, 160, 144, 160, 160]),
            },
            frame: FrameLayout {
                previous: of([24, 24, 48, 8, 8, 8]),
                code: of([32, 32, 32, 0, 0, 0]),
                globals: of([48, 48, 8, 24, 24, 24]),
                instruction: of([104, 96, 56, 56, 56, 56]),
                state: of([112, 104, 68, 70, 70, 74]),
                locals: of([360, 352, 72, 72, 72, 80]),
            },
            code: CodeLayout {
                file: of([104, 104, 112, 112, 112, 112]),
                name: of([112, 112, 120, 120, 120, 120]),
                names: of([64, 64, 32, 32, 32, 32]),
                first_line: of([40, 40, 72, 68, 68, 68]),
                line_table: of([120, 120, 136, 136, 136, 136]),
                stack_size: of([32, 32, 68, 64, 64, 64]),
                instructions: of([48, 48, 184, 192, 200, 208]),
            },
            string: if minor < 12 { (48, 72) } else { (40, 56) },
            cached_keys: of([0, 0, 872, 880, 880, 880]),
            generator_frame: of([16, 16, 80, 72, 72, 72]),
        })
    }
}
