//! The system calls that the helper may make. With these it can use only the descriptors that it is
//! handed: it can open no file or socket, start no program, and signal no process.

use anyhow::{Result, ensure};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use std::collections::BTreeMap;

const ALLOWED: &[i64] = &[
    // Its socket to the monitor, and the files that arrive on it.
    libc::SYS_recvmsg,
    libc::SYS_sendmsg,
    libc::SYS_ppoll,
    libc::SYS_fstat,
    libc::SYS_pread64,
    libc::SYS_close,
    // Memory. `mmap` and `mprotect` have a condition.
    libc::SYS_brk,
    libc::SYS_madvise,
    libc::SYS_mremap,
    libc::SYS_munmap,
    // What Rust's runtime and the C library call.
    libc::SYS_clock_gettime,
    libc::SYS_futex,
    libc::SYS_getrandom,
    libc::SYS_restart_syscall,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sched_yield,
    libc::SYS_sigaltstack,
    libc::SYS_exit,
    libc::SYS_exit_group,
];

/// Confines the calling thread for good. Any other call then fails with `EPERM`.
pub fn confine_thread() -> Result<()> {
    let program = filter()?;
    let program =
        libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr() as *mut _ };
    rustix::thread::set_no_new_privs(true)?;
    // Not by the `seccomp` call, which the filter of an older systemd refuses.
    // SAFETY: the kernel only reads the program, which has the layout of `sock_filter`s.
    let result = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
    ensure!(result == 0, std::io::Error::last_os_error());
    Ok(())
}

fn filter() -> Result<BpfProgram> {
    let only_if = |argument, test, value| -> Result<_> {
        let condition = SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, value)?;
        Ok(vec![SeccompRule::new(vec![condition])?])
    };
    let makes_no_code = only_if(2, SeccompCmpOp::MaskedEq(libc::PROT_EXEC as u64), 0)?;
    let mut rules = BTreeMap::from_iter(ALLOWED.iter().map(|call| (*call, Vec::new())));
    rules.extend([libc::SYS_mmap, libc::SYS_mprotect].map(|call| (call, makes_no_code.clone())));
    // A debug build checks each descriptor before it closes it.
    rules.insert(libc::SYS_fcntl, only_if(1, SeccompCmpOp::Eq, libc::F_GETFD as u64)?);
    let (refuse, architecture) =
        (SeccompAction::Errno(libc::EPERM as u32), std::env::consts::ARCH.try_into()?);
    Ok(SeccompFilter::new(rules, refuse, SeccompAction::Allow, architecture)?.try_into()?)
}

#[test]
fn a_confined_thread_can_use_what_it_has_and_reach_nothing_else() {
    use std::fs::File;
    use std::os::unix::fs::FileExt;
    let own = std::env::current_exe().unwrap();
    let handed = File::open(&own).unwrap();
    let attempts = |handed: &File| {
        // SAFETY: the mapping is never read or run.
        let code = unsafe { memmap2::MmapOptions::new().len(1).map_exec(handed) };
        [
            File::open(&own).err(),
            std::fs::metadata(&own).err(),
            std::net::UdpSocket::bind("127.0.0.1:0").err(),
            std::os::unix::net::UnixDatagram::unbound().err(),
            std::process::Command::new("/bin/true").status().err(),
            rustix::process::test_kill_current_process_group().err().map(Into::into),
            code.err(),
        ]
        .map(|error| error.and_then(|it| it.raw_os_error()))
    };
    assert_eq!(attempts(&handed), [None; 7]);
    let confined = || {
        confine_thread().unwrap();
        (attempts(&handed), handed.read_at(&mut [0; 4], 0).ok())
    };
    let outcome = std::thread::scope(|scope| scope.spawn(confined).join().unwrap());
    assert_eq!(outcome, ([Some(libc::EPERM); 7], Some(4)));
}
