//! What a thread is doing.

use super::look::Look;
use super::peers::{Children, Files};
use super::thread_state::{SleepDetails, StackSample, ThreadState};
use super::{file_locks, peers, waits};
use crate::process::memory::Memory;
use crate::process::open_files::OpenFiles;
use crate::process::threads::{self, Reading, Syscall};
use crate::process::{legacy_calls as legacy, table};
use monitor_core::Time;
use monitor_core::observation::activity::{Activity, DescriptorOperation, IdleWait, PathOperation};
use monitor_core::observation::ids::ThreadId;
use monitor_core::observation::libc::Libc;
use monitor_core::observation::lock_name::LockName;
use monitor_core::observation::thread::{State, Thread, Wait};
use monitor_core::primitives::{FutexCall, Meaning, classify};
use std::time::Duration;

/// A runnable thread's share of a CPU is judged over at least this long.
const SHARE_PERIOD: Duration = Duration::from_millis(200);
const STARVED_SHARE: f64 = 1.0 / 3.0;

/// `thorough`: also search the machine for a socket's or pipe's peer, as a holder deserves.
pub fn describe(look: &mut Look, id: ThreadId, thorough: bool) {
    let (Some(thread), Some(state)) = (look.seen.threads.get(&id), look.state(id)) else {
        return;
    };
    if thread.doing.is_some() {
        return;
    }
    let sample = state.sample.as_deref();
    let doing = match (
        doing_by_wait(look, thread),
        sample.map_or(&state.reading, |it| &it.reading).state,
    ) {
        _ if thread.state == State::Frozen => Activity::Frozen,
        (_, State::Stopped) => match table::tracer(id.tid) {
            Some(pid) => Activity::Debugged { debugger: peers::reference(pid) },
            None => Activity::Stopped,
        },
        (Some(doing), _) => doing,
        (None, _) if let Some(gil) = awaited_gil(look, id) => Activity::WaitingForLock(gil),
        (None, State::Running) => running(state, look.seen.at),
        (None, _) => doing_asleep(look, id, thorough),
    };
    if let Some(thread) = look.seen.threads.get_mut(&id) {
        thread.doing = Some(doing);
    }
}

/// For a thread of a process that is not being looked at.
pub fn of_reading(memory: Memory, reading: &Reading) -> Activity {
    match reading.syscall {
        _ if reading.state == State::Running => Activity::Running,
        Some(call) => {
            Call { memory, libc: Libc::Other, sample: None, search: None }.describe(&call).0
        }
        None => Activity::Asleep,
    }
}

/// For a thread that waits for its ordinary turn.
fn awaited_gil(look: &Look, id: ThreadId) -> Option<LockName> {
    let (target, state) = (look.targets.get(&id.pid)?, look.state(id)?);
    let reading = state.sample.as_ref().map_or(&state.reading, |it| &it.reading);
    target.is_waiting_for_gil(reading).then(|| target.gil_name())
}

fn doing_by_wait(look: &Look, thread: &Thread) -> Option<Activity> {
    Some(match thread.wait.as_ref()? {
        Wait::Lock(wait) => {
            let lock = look.seen.locks.get(&wait.lock)?.label.name.clone();
            if thread.state == State::Running && !wait.polled {
                Activity::Spinning(lock)
            } else {
                Activity::WaitingForLock(lock)
            }
        }
        Wait::End { thread, .. } => Activity::Joining { tid: thread.tid },
        Wait::Idle(wait) => Activity::OnFutex(*wait),
    })
}

fn doing_asleep(look: &mut Look, id: ThreadId, thorough: bool) -> Activity {
    let Some(target) = look.targets.get_mut(&id.pid) else { return Activity::Asleep };
    let (memory, libc) = (target.memory(), target.program.libc);
    let Some(state) = target.threads.get_mut(&id.tid) else { return Activity::Asleep };
    let reading = state.sample.as_ref().map_or(&state.reading, |sample| &sample.reading).clone();
    let details = match state.details.clone().filter(|details| details.thorough >= thorough) {
        Some(details) => details,
        None => {
            let call = Call {
                memory: if memory.core().is_some() {
                    memory
                } else {
                    Memory { tid: id.tid, ..memory }
                },
                sample: state.sample.as_deref(),
                search: thorough.then_some((&look.tools.open_files, look.seen.at)),
                libc,
            };
            let (mut doing, child) = match reading.syscall {
                Some(syscall) => call.describe(&syscall),
                None if reading.registers.is_some() => (Activity::PageFault, None),
                None => (Activity::Asleep, None),
            };
            if reading.state == State::Uninterruptible {
                doing = Activity::Uninterruptible {
                    channel: table::wait_channel(id.tid),
                    call: doing.into(),
                };
            }
            SleepDetails { doing, child, thorough }
        }
    };
    let is_current = reading.switches == state.reading.switches;
    state.details = Some(details.clone());
    if let Some(child) = details.child.filter(|child| is_current && is_blocked_alone(*child)) {
        look.needed.insert(child);
        look.set_wait(
            id,
            Wait::End { thread: ThreadId { pid: child, tid: child }, timed: false, joins: false },
        );
    }
    details.doing
}

/// Whether a process has one thread, which may be waiting for a lock.
fn is_blocked_alone(pid: u32) -> bool {
    let blocked = |syscall: Syscall| {
        syscall.futex_wait().is_some() || file_locks::request(&syscall).is_some()
    };
    table::tids(pid).len() == 1
        && threads::from_proc(pid).iter().any(|it| it.syscall.is_some_and(blocked))
}

fn running(state: &ThreadState, now: Time) -> Activity {
    let share =
        state.runnable_since.zip(state.reading.cpu_time).and_then(|((since, used_then), used)| {
            let period = now.checked_sub(since).filter(|period| *period >= SHARE_PERIOD)?;
            Some(used.saturating_sub(used_then).div_duration_f64(period))
        });
    match share {
        Some(share) if share < STARVED_SHARE => {
            Activity::WaitingForCpu { percent_on_cpu: (share * 100.0).round() as u8 }
        }
        _ => Activity::Running,
    }
}

/// A system call that a thread sleeps in.
struct Call<'a> {
    memory: Memory,
    libc: Libc,
    sample: Option<&'a StackSample>,
    search: Option<(&'a OpenFiles, Time)>,
}

impl Call<'_> {
    /// Also gives the one child that it waits for.
    fn describe(&self, syscall: &Syscall) -> (Activity, Option<u32>) {
        let files = Files { memory: self.memory, search: self.search };
        let children = Children { parent: self.memory.pid };
        let [first, second, ..] = syscall.arguments;
        let fd = first as i32;
        let doing = match syscall.number {
            _ if let Some(call) = syscall.futex_wait() => self.on_futex(&call),
            libc::SYS_wait4 => return children.awaited(Some(first as i32).filter(|pid| *pid > 0)),
            libc::SYS_waitid => {
                return children
                    .awaited((first == u64::from(libc::P_PID)).then_some(second as i32));
            }
            legacy::SYS_vfork | libc::SYS_clone | libc::SYS_clone3 => {
                return (children.awaited(None).0, None);
            }
            legacy::SYS_open | legacy::SYS_creat => {
                files.at_path(PathOperation::Open, libc::AT_FDCWD, first)
            }
            libc::SYS_openat | libc::SYS_openat2 => files.at_path(PathOperation::Open, fd, second),
            legacy::SYS_stat
            | legacy::SYS_lstat
            | legacy::SYS_access
            | libc::SYS_statfs
            | legacy::SYS_readlink
            | libc::SYS_chdir => files.at_path(PathOperation::LookUp, libc::AT_FDCWD, first),
            libc::SYS_newfstatat
            | libc::SYS_statx
            | libc::SYS_faccessat
            | libc::SYS_faccessat2
            | libc::SYS_readlinkat => files.at_path(PathOperation::LookUp, fd, second),
            legacy::SYS_rename
            | legacy::SYS_link
            | legacy::SYS_unlink
            | legacy::SYS_mkdir
            | legacy::SYS_rmdir
            | legacy::SYS_chmod
            | legacy::SYS_chown => files.at_path(PathOperation::Change, libc::AT_FDCWD, first),
            legacy::SYS_renameat
            | libc::SYS_renameat2
            | libc::SYS_linkat
            | libc::SYS_unlinkat
            | libc::SYS_mkdirat => files.at_path(PathOperation::Change, fd, second),
            libc::SYS_read
            | libc::SYS_pread64
            | libc::SYS_readv
            | libc::SYS_preadv
            | libc::SYS_recvfrom
            | libc::SYS_recvmsg
            | libc::SYS_getdents64 => files.on_descriptor(DescriptorOperation::Read, fd),
            libc::SYS_write
            | libc::SYS_pwrite64
            | libc::SYS_writev
            | libc::SYS_pwritev
            | libc::SYS_sendto
            | libc::SYS_sendmsg
            | libc::SYS_sendfile => files.on_descriptor(DescriptorOperation::Write, fd),
            libc::SYS_fsync | libc::SYS_fdatasync | libc::SYS_syncfs => {
                files.on_descriptor(DescriptorOperation::Sync, fd)
            }
            libc::SYS_close => files.on_descriptor(DescriptorOperation::Close, fd),
            libc::SYS_ioctl | libc::SYS_fstat | libc::SYS_ftruncate | libc::SYS_fallocate => {
                files.on_descriptor(DescriptorOperation::Other, fd)
            }
            libc::SYS_flock | libc::SYS_fcntl => files.on_descriptor(DescriptorOperation::Lock, fd),
            libc::SYS_connect => files.on_descriptor(DescriptorOperation::Connect, fd),
            legacy::SYS_poll | libc::SYS_ppoll => files.polled(first, second),
            libc::SYS_accept | libc::SYS_accept4 => Activity::WaitingForConnection,
            legacy::SYS_select | libc::SYS_pselect6 if first == 0 => Activity::Sleeping,
            legacy::SYS_select
            | libc::SYS_pselect6
            | legacy::SYS_epoll_wait
            | libc::SYS_epoll_pwait
            | libc::SYS_epoll_pwait2 => Activity::WaitingForEvents,
            legacy::SYS_pause | libc::SYS_rt_sigsuspend | libc::SYS_rt_sigtimedwait => {
                Activity::WaitingForSignal
            }
            libc::SYS_nanosleep | libc::SYS_clock_nanosleep => Activity::Sleeping,
            number => {
                let function =
                    self.sample.and_then(|sample| sample.stack.frames.first()?.function.clone());
                Activity::InSystemCall { number, function }
            }
        };
        (doing, None)
    }

    /// A futex wait that was too fresh to have been decoded with the others.
    fn on_futex(&self, call: &FutexCall) -> Activity {
        let memory = waits::futex_memories(self.memory, &[call.address]).pop().flatten();
        match memory
            .zip(self.sample)
            .map(|(memory, sample)| classify(call, &memory, &sample.stack, self.libc))
        {
            // In Python, it may be a lock.
            Some(Meaning::Idle(IdleWait::Semaphore))
                if self.sample.is_some_and(|it| it.stack.is_in_interpreter()) =>
            {
                Activity::OnFutex(IdleWait::Futex)
            }
            Some(Meaning::Idle(wait)) => Activity::OnFutex(wait),
            Some(Meaning::Join(_)) => Activity::OnFutex(IdleWait::Join),
            Some(_) => Activity::WaitingForUnknownLock,
            None => Activity::OnFutex(IdleWait::Futex),
        }
    }
}
