//! Safe wrappers for the helpers. A read of a bad address gives zeros, never a fault.

use aya_ebpf::helpers::generated as helper;
use core::intrinsics::{AtomicOrdering, atomic_xadd};
use zerocopy::FromBytes;

pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { helper::bpf_ktime_get_ns() }
}

pub fn random() -> u32 {
    // SAFETY: the helper takes no arguments.
    unsafe { helper::bpf_get_prandom_u32() }
}

pub fn kernel<T: FromBytes>(address: u64) -> T {
    let mut value = T::new_zeroed();
    read_kernel(&mut value, address);
    value
}

pub fn read_kernel<T: FromBytes>(into: &mut T, address: u64) {
    // SAFETY: the helper checks the source and writes only `into`, for which any bytes are valid.
    unsafe {
        helper::bpf_probe_read_kernel((into as *mut T).cast(), size_of::<T>() as u32, address as _)
    };
}

/// Copies a value through a BPF helper, for types too large for the compiler to copy inline.
pub fn copy<T: FromBytes>(into: &mut T, from: &T) {
    read_kernel(into, from as *const T as u64);
}

pub fn user<T: FromBytes>(address: u64) -> T {
    let mut value = T::new_zeroed();
    read_user(&mut value, address);
    value
}

pub fn read_user<T: FromBytes>(into: &mut T, address: u64) {
    // SAFETY: the helper checks the source and writes only `into`, for which any bytes are valid.
    unsafe {
        helper::bpf_probe_read_user((into as *mut T).cast(), size_of::<T>() as u32, address as _)
    };
}

/// Fills the first `len` bytes, and says whether all of them could be read.
pub fn read_user_prefix<const N: usize>(into: &mut [u8; N], len: u64, address: u64) -> bool {
    let len = opaque(len);
    // SAFETY: the helper checks the source, and `len` is within `into`.
    len <= N as u64
        && unsafe {
            helper::bpf_probe_read_user(into.as_mut_ptr().cast(), len as u32, address as _)
        } == 0
}

/// Hides a value's range from the compiler and the verifier, so that the compiler keeps the next
/// bounds check and an old verifier explores no impossible branch of it. The value is stored as two
/// halves because the verifier tracks a whole register through the stack.
pub fn opaque(value: u64) -> u64 {
    let mut slot = core::mem::MaybeUninit::<u64>::uninit();
    let halves = slot.as_mut_ptr().cast::<u32>();
    // SAFETY: both halves lie within the slot, and fill it before it is read.
    unsafe {
        halves.write_volatile(value as u32);
        halves.add(1).write_volatile((value >> 32) as u32);
        slot.as_ptr().read_volatile()
    }
}

pub fn add<T: Copy>(counter: &mut T, amount: T) {
    // SAFETY: the pointer comes from a reference, and the compiler refuses any `T` but an integer.
    unsafe { atomic_xadd::<T, T, { AtomicOrdering::Relaxed }>(counter, amount) };
}
