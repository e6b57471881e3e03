//! A substitute for BPF attach cookies on kernels before Linux 5.15.
//!
//! Wherever a file is mapped, a probed instruction keeps its offset in its page, and that is the
//! key to its cookie. Probes with the same offset and different cookies go to different copies of
//! the program, called lanes.

pub const LANES: u32 = 4;

/// `place` is the instruction's address, or its offset in its file.
pub const fn key(lane: u32, place: u64) -> u32 {
    lane << 12 | place as u32 & 0xfff
}
