//! Seeing uprobes from outside.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

/// The C library's code in a process's memory, which has any breakpoints in it.
pub fn libc_code(pid: u32) -> Vec<u8> {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let text =
        maps.lines().find(|line| line.contains("r-xp") && line.contains("/libc.so")).unwrap();
    let mut bounds = text.split(['-', ' ']).map(|hex| u64::from_str_radix(hex, 16).unwrap());
    let (start, end) = (bounds.next().unwrap(), bounds.next().unwrap());
    let mut code = vec![0; (end - start) as usize];
    File::open(format!("/proc/{pid}/mem")).unwrap().read_exact_at(&mut code, start).unwrap();
    code
}
