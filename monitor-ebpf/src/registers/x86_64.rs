//! The registers and calling conventions of x86_64.

pub const SYS_FCNTL: u32 = 72;
pub const SYS_FLOCK: u32 = 73;
pub const SYS_FUTEX: u32 = 202;
/// A timed wait that a stop interrupted goes on under this number, with its arguments intact.
pub const SYS_RESTART: u32 = 219;

shared! {
    /// The kernel's `struct pt_regs`.
    pub struct SavedRegisters {
        pub r15: u64,
        pub r14: u64,
        pub r13: u64,
        pub r12: u64,
        pub bp: u64,
        pub bx: u64,
        pub r11: u64,
        pub r10: u64,
        pub r9: u64,
        pub r8: u64,
        pub ax: u64,
        pub cx: u64,
        pub dx: u64,
        pub si: u64,
        pub di: u64,
        pub syscall: u64,
        pub ip: u64,
        /// The code segment.
        pub mode: u64,
        pub flags: u64,
        pub sp: u64,
        pub ss: u64,
    }
}

/// The type of the kernel's own field for the number, which a direct load must match.
pub type SyscallNumber = u64;

/// Byte offsets in `SavedRegisters`.
pub mod offset {
    use super::SavedRegisters as Saved;
    use core::mem::offset_of;

    pub const RESULT: usize = offset_of!(Saved, ax);
    pub const SYSCALL_ARGUMENTS: [usize; 6] = [
        offset_of!(Saved, di),
        offset_of!(Saved, si),
        offset_of!(Saved, dx),
        offset_of!(Saved, r10),
        offset_of!(Saved, r8),
        offset_of!(Saved, r9),
    ];
}

/// Registers by their DWARF numbers.
pub mod dwarf {
    pub const FIRST_ARGUMENT: usize = 5;
    pub const SYSCALL_ARGUMENTS: [usize; 6] = [5, 4, 1, 10, 8, 9];
}

/// perf's numbers for ax to ip, then r8 to r15.
pub const PERF_MASK: u64 = 0xff_01ff;

/// A 32-bit program numbers its system calls differently.
pub const fn is_64_bit(mode: u16) -> bool {
    mode == 0x33
}

impl SavedRegisters {
    /// From the values that perf gives for `PERF_MASK`.
    pub fn from_perf(values: &[u64]) -> Option<Self> {
        let mut it: Self = zerocopy::FromZeros::new_zeroed();
        let (old, new) = values.split_first_chunk()?;
        [it.ax, it.bx, it.cx, it.dx, it.si, it.di, it.bp, it.sp, it.ip] = *old;
        [it.r8, it.r9, it.r10, it.r11, it.r12, it.r13, it.r14, it.r15] = new.try_into().ok()?;
        Some(it)
    }

    pub fn by_dwarf_number(&self) -> [u64; 16] {
        let Self { ax, dx, cx, bx, si, di, bp, sp, r8, r9, r10, r11, r12, r13, r14, r15, .. } =
            *self;
        [ax, dx, cx, bx, si, di, bp, sp, r8, r9, r10, r11, r12, r13, r14, r15]
    }

    /// At the entry of a function.
    #[inline(always)]
    pub fn arguments(&self) -> [u64; 4] {
        [self.di, self.si, self.dx, self.cx]
    }

    /// At the return from one.
    #[inline(always)]
    pub fn result(&self) -> u64 {
        self.ax
    }

    /// In a function that has pushed `depth` bytes since its entry.
    #[inline(always)]
    pub fn return_address(&self, depth: u64, read: impl Fn(u64) -> u64) -> u64 {
        read(self.sp + depth)
    }

    /// Where a first argument that is a structure of more than 16 bytes lies.
    #[inline(always)]
    pub fn large_argument(&self, depth: u64) -> u64 {
        self.sp + depth + 8
    }
}
