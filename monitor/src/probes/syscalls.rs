//! The `bpf` commands that aya lacks, or offers only to the process that loaded the programs.

use aya_obj::generated::{bpf_attach_type, bpf_cmd, bpf_insn, bpf_prog_type};
use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const MULTI: u32 = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
/// `PERF_EVENT_IOC_SET_BPF`
const SET_BPF: u32 = 0x4004_2408;

/// Far more than one bucket holds, which the kernel does not split.
const ENTRIES_PER_BATCH: usize = 32;

// Each is the start of one member of the kernel's `union bpf_attr`. The kernel takes the rest as zeros.

#[repr(C)]
#[derive(Default, Immutable, IntoBytes)]
struct ProgramLoad {
    kind: u32,
    count: u32,
    instructions: u64,
    licence: u64,
    log: [u64; 2],
    kernel_version_and_flags: u64,
    name: [u8; 16],
    interface: u32,
    attach_type: u32,
}

#[repr(C)]
#[derive(Default, Immutable, IntoBytes)]
struct MultiLink {
    program: i32,
    target: i32,
    attach_type: u32,
    flags: u32,
    path: u64,
    offsets: u64,
    reference_counters: u64,
    cookies: u64,
    count: u32,
    probe_flags: u32,
    pid: u32,
    unused: u32,
}

#[repr(C)]
#[derive(Immutable, IntoBytes)]
struct EventLink {
    program: i32,
    event: i32,
    attach_type: u32,
    flags: u32,
    cookie: u64,
}

#[repr(C)]
#[derive(Default, Immutable, IntoBytes)]
struct IteratorLink {
    program: i32,
    target: i32,
    attach_type: u32,
    flags: u32,
    scope: u64,
    scope_size: u64,
}

#[repr(C)]
#[derive(Immutable, IntoBytes)]
struct MapKey {
    map: i32,
    unused: u32,
    key: u64,
}

#[repr(C)]
#[derive(Default)]
struct Batch {
    from: u64,
    next: u64,
    keys: u64,
    values: u64,
    count: u32,
    map: i32,
    flags: [u64; 2],
}

/// Loads a uprobe program for `link_multi`, which takes no other.
pub fn load_multi(name: &str, instructions: &[bpf_insn], licence: &CStr) -> io::Result<OwnedFd> {
    let mut load = ProgramLoad {
        kind: bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32,
        count: instructions.len() as u32,
        instructions: instructions.as_ptr() as u64,
        licence: licence.as_ptr() as u64,
        attach_type: MULTI,
        ..ProgramLoad::default()
    };
    load.name[..15].iter_mut().zip(name.bytes()).for_each(|(slot, byte)| *slot = byte);
    // SAFETY: the command makes a descriptor, and reads the instructions and the licence in full.
    unsafe { create(bpf_cmd::BPF_PROG_LOAD, &load) }
}

/// Probes a process at offsets in one file, each with its cookie.
pub fn link_multi(
    program: BorrowedFd,
    file: &CStr,
    probes: &[(u64, u64)],
    pid: u32,
) -> io::Result<OwnedFd> {
    let (offsets, cookies): (Vec<u64>, Vec<u64>) = probes.iter().copied().unzip();
    let link = MultiLink {
        program: program.as_raw_fd(),
        attach_type: MULTI,
        path: file.as_ptr() as u64,
        offsets: offsets.as_ptr() as u64,
        cookies: cookies.as_ptr() as u64,
        count: probes.len() as u32,
        pid,
        ..MultiLink::default()
    };
    // SAFETY: the command makes a descriptor, and reads the path and `count` of each list.
    unsafe { create(bpf_cmd::BPF_LINK_CREATE, &link) }
}

/// Runs a program at a perf event's probe, for as long as the result is open.
pub fn link_event(program: BorrowedFd, event: &impl AsRawFd, cookie: u64) -> io::Result<OwnedFd> {
    let (program, event) = (program.as_raw_fd(), event.as_raw_fd());
    let attach_type = bpf_attach_type::BPF_PERF_EVENT as u32;
    // SAFETY: the command makes a descriptor, and has no pointer.
    unsafe {
        create(
            bpf_cmd::BPF_LINK_CREATE,
            &EventLink { program, event, attach_type, flags: 0, cookie },
        )
    }
}

/// Starts a task iterator, for one process or for all. Before Linux 6.1, the former is refused.
pub fn iterate_tasks(program: BorrowedFd, pid: Option<u32>) -> io::Result<File> {
    let attach_type = bpf_attach_type::BPF_TRACE_ITER as u32;
    let mut link = IteratorLink { program: program.as_raw_fd(), attach_type, ..Default::default() };
    // A thread, a process and a pidfd, of which at most one is set.
    let scope = [0, pid.unwrap_or(0), 0];
    if pid.is_some() {
        (link.scope, link.scope_size) = (scope.as_ptr() as u64, size_of_val(&scope) as u64);
    }
    // SAFETY: each command makes a descriptor. The first reads the scope, and the second no pointer.
    unsafe {
        let link = create(bpf_cmd::BPF_LINK_CREATE, &link)?;
        create(bpf_cmd::BPF_ITER_CREATE, &[link.as_raw_fd(), 0]).map(File::from)
    }
}

/// As `link_event` without a cookie, for as long as the event is open.
pub fn set_event_program(program: BorrowedFd, event: &impl AsRawFd) -> io::Result<()> {
    // SAFETY: this request takes a descriptor, and no pointer.
    let result = unsafe { libc::ioctl(event.as_raw_fd(), SET_BPF as _, program.as_raw_fd()) };
    checked(result.into()).map(drop)
}

/// For a map whose keys are process IDs.
pub fn remove_entry(map: BorrowedFd, pid: u32) -> io::Result<()> {
    let key = MapKey { map: map.as_raw_fd(), unused: 0, key: &raw const pid as u64 };
    // SAFETY: the command only reads the key, and the kernel checks that it can.
    unsafe { call(bpf_cmd::BPF_MAP_DELETE_ELEM, &key) }.map(drop)
}

/// Every entry of a hash map.
///
/// # Safety
/// `K` and `V` must have the sizes of the map's keys and values.
pub unsafe fn entries<K: FromBytes + Copy, V: FromBytes + Copy>(map: BorrowedFd) -> Vec<(K, V)> {
    let mut keys = vec![K::new_zeroed(); ENTRIES_PER_BATCH];
    let mut values = vec![V::new_zeroed(); ENTRIES_PER_BATCH];
    let (mut entries, mut bucket) = (Vec::new(), 0u32);
    loop {
        let place = &raw mut bucket as u64;
        let mut batch = Batch {
            from: place,
            next: place,
            keys: keys.as_mut_ptr() as u64,
            values: values.as_mut_ptr() as u64,
            count: ENTRIES_PER_BATCH as u32,
            map: map.as_raw_fd(),
            ..Batch::default()
        };
        let command = bpf_cmd::BPF_MAP_LOOKUP_BATCH as u32;
        // SAFETY: the kernel writes up to `count` keys and values, for which any bytes are valid, a
        // bucket's 32-bit index, and the count.
        let result = checked(unsafe {
            libc::syscall(libc::SYS_bpf, command, &raw mut batch, size_of::<Batch>())
        });
        // The last batch comes with this error.
        if result.as_ref().err().is_none_or(|error| error.kind() == io::ErrorKind::NotFound) {
            entries.extend(
                keys.iter().copied().zip(values.iter().copied()).take(batch.count as usize),
            );
        }
        if result.is_err() {
            return entries;
        }
    }
}

/// # Safety
/// As for `call`, and the command must return a new descriptor.
unsafe fn create(
    command: bpf_cmd,
    attributes: &(impl IntoBytes + Immutable),
) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the pointers, and nothing else owns a new descriptor.
    unsafe { call(command, attributes).map(|descriptor| OwnedFd::from_raw_fd(descriptor)) }
}

/// # Safety
/// The command must write through no pointer, and those that it reads through must be valid.
unsafe fn call(command: bpf_cmd, attributes: &(impl IntoBytes + Immutable)) -> io::Result<i32> {
    let bytes = attributes.as_bytes();
    // SAFETY: the length is that of the attributes, and the caller vouches for the rest.
    checked(unsafe { libc::syscall(libc::SYS_bpf, command as u32, bytes.as_ptr(), bytes.len()) })
}

fn checked(result: i64) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
}
