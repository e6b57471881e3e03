//! The registers and calling conventions of aarch64.

pub const SYS_FCNTL: u32 = 25;
pub const SYS_FLOCK: u32 = 32;
pub const SYS_FUTEX: u32 = 98;
/// A timed wait that a stop interrupted goes on under this number, with its arguments intact.
pub const SYS_RESTART: u32 = 128;

shared! {
    /// The start of the kernel's `struct pt_regs`.
    pub struct SavedRegisters {
        pub x: [u64; 31],
        pub sp: u64,
        pub ip: u64,
        /// PSTATE.
        pub mode: u64,
        /// x0 as the system call found it.
        pub original_x0: u64,
        pub syscall: SyscallNumber,
        pub unused: u32,
    }
}

/// The type of the kernel's own field for the number, which a direct load must match.
pub type SyscallNumber = u32;

/// Byte offsets in `SavedRegisters`.
pub mod offset {
    pub const RESULT: usize = 0;
    pub const SYSCALL_ARGUMENTS: [usize; 6] =
        [core::mem::offset_of!(super::SavedRegisters, original_x0), 8, 16, 24, 32, 40];
}

/// Registers by their DWARF numbers.
pub mod dwarf {
    pub const FIRST_ARGUMENT: usize = 0;
    pub const SYSCALL_ARGUMENTS: [usize; 6] = [0, 1, 2, 3, 4, 5];
}

/// perf's numbers for x0 to x30, sp and pc.
pub const PERF_MASK: u64 = (1 << 33) - 1;

/// A 32-bit program numbers its system calls differently.
pub const fn is_64_bit(mode: u16) -> bool {
    mode & 0x10 == 0
}

impl SavedRegisters {
    /// From the values that perf gives for `PERF_MASK`.
    pub fn from_perf(values: &[u64]) -> Option<Self> {
        let (&x, &[sp, ip]) = values.split_first_chunk()? else { return None };
        Some(Self { x, sp, ip, ..zerocopy::FromZeros::new_zeroed() })
    }

    pub fn by_dwarf_number(&self) -> [u64; 31] {
        self.x
    }

    /// At the entry of a function.
    #[inline(always)]
    pub fn arguments(&self) -> [u64; 4] {
        [self.x[0], self.x[1], self.x[2], self.x[3]]
    }

    /// At the return from one.
    #[inline(always)]
    pub fn result(&self) -> u64 {
        self.x[0]
    }

    /// At the entry of a function, it is still in the link register.
    #[inline(always)]
    pub fn return_address(&self, _depth: u64, _read: impl Fn(u64) -> u64) -> u64 {
        self.x[30]
    }

    /// Where a first argument that is a structure of more than 16 bytes lies.
    #[inline(always)]
    pub fn large_argument(&self, _depth: u64) -> u64 {
        self.x[0]
    }
}
