//! What could end a sleep, as far as the system call and its arguments say.

use crate::process::memory::Memory;
use crate::process::threads::Syscall;
use crate::process::{descriptors, legacy_calls as legacy};
use monitor_core::observation::resource::Direction;
use monitor_ebpf::registers::SYS_RESTART;

/// A larger set is an event loop's, and is taken to have a way out.
const MAX_POLLED: usize = 256;
const MAX_SELECTED: u64 = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Sleep {
    /// A timeout, a signal or a new connection ends it.
    Outside,
    /// A futex or a file lock, with no timeout.
    Lock,
    /// The child's ID as the parent knows it, or none for any.
    Child(Option<i32>),
    Descriptor(i32, Direction),
    Poll {
        array: u64,
        count: u64,
    },
    Select {
        count: u64,
        read: u64,
        write: u64,
    },
    Epoll(i32),
    Connect(i32),
    /// Such as a call on a file, or a page fault.
    Other,
}

impl Sleep {
    pub fn of(syscall: Option<Syscall>) -> Self {
        let Some(call) = syscall else { return Self::Other };
        let [first, second, third, fourth, fifth, _] = call.arguments;
        let unless_timed = |is_timed: bool, sleep| if is_timed { Self::Outside } else { sleep };
        let (fd, poll) =
            (first as i32, Self::Poll { array: first, count: u64::from(second as u32) });
        match call.number {
            _ if let Some(wait) = call.futex_wait() => unless_timed(wait.timed, Self::Lock),
            libc::SYS_flock | libc::SYS_fcntl => Self::Lock,
            libc::SYS_wait4 => Self::Child(Some(fd).filter(|pid| *pid > 0)),
            libc::SYS_waitid => Self::Child((first as u32 == libc::P_PID).then_some(second as i32)),
            libc::SYS_read | libc::SYS_readv | libc::SYS_recvfrom | libc::SYS_recvmsg => {
                Self::Descriptor(fd, Direction::Read)
            }
            libc::SYS_write
            | libc::SYS_writev
            | libc::SYS_sendto
            | libc::SYS_sendmsg
            | libc::SYS_sendfile => Self::Descriptor(fd, Direction::Write),
            legacy::SYS_poll => unless_timed(third as i32 >= 0, poll),
            libc::SYS_ppoll => unless_timed(third != 0, poll),
            legacy::SYS_select | libc::SYS_pselect6 => unless_timed(
                fifth != 0,
                Self::Select { count: u64::from(first as u32), read: second, write: third },
            ),
            legacy::SYS_epoll_wait | libc::SYS_epoll_pwait => {
                unless_timed(fourth as i32 >= 0, Self::Epoll(fd))
            }
            libc::SYS_epoll_pwait2 => unless_timed(fourth != 0, Self::Epoll(fd)),
            libc::SYS_connect => Self::Connect(fd),
            libc::SYS_accept
            | libc::SYS_accept4
            | libc::SYS_nanosleep
            | libc::SYS_clock_nanosleep
            | legacy::SYS_pause
            | libc::SYS_rt_sigsuspend
            | libc::SYS_rt_sigtimedwait => Self::Outside,
            // Apart from `poll`, only calls with a timeout restart this way.
            number if number == i64::from(SYS_RESTART) => unless_timed(third as i32 != -1, poll),
            _ => Self::Other,
        }
    }

    /// Any of these would end it. None if they cannot be read; empty if there are too many, or none.
    pub fn descriptors(self, memory: Memory) -> Option<Vec<(i32, Direction)>> {
        let read = |address, size: usize| {
            Some(memory.read(address, size)).filter(|bytes| bytes.len() == size)
        };
        // The bit for writing is the same in `poll` and `epoll`. A wait for a hang-up needs the other end, as a read does.
        let directions = |(fd, events): (i32, u32)| {
            // An edge-triggered set sleeps beside a buffer that has room.
            let writes = events & libc::POLLOUT as u32 != 0 && events & libc::EPOLLET as u32 == 0;
            let reads = !writes || events & libc::POLLIN as u32 != 0;
            [reads.then_some((fd, Direction::Read)), writes.then_some((fd, Direction::Write))]
                .into_iter()
                .flatten()
        };
        let all: Vec<_> = match self {
            Self::Descriptor(fd, direction) => vec![(fd, direction)],
            Self::Poll { array, count } if count <= MAX_POLLED as u64 => {
                let bytes = read(array, count as usize * 8)?;
                let entries = bytes.as_chunks().0.iter().map(|entry| u64::from_le_bytes(*entry));
                entries
                    .map(|it| (it as i32, u32::from((it >> 32) as u16)))
                    .filter(|(fd, _)| *fd >= 0)
                    .flat_map(directions)
                    .collect()
            }
            Self::Select { count, read: readable, write } if count <= MAX_SELECTED => {
                let mut all = Vec::new();
                for (set, direction) in [(readable, Direction::Read), (write, Direction::Write)]
                    .into_iter()
                    .filter(|it| it.0 != 0)
                {
                    let bits = read(set, count.div_ceil(8) as usize)?;
                    all.extend(
                        (0..count as usize)
                            .filter(|fd| bits[fd / 8] >> (fd % 8) & 1 != 0)
                            .map(|fd| (fd as i32, direction)),
                    );
                }
                all
            }
            Self::Epoll(fd) => {
                descriptors::epoll_set(memory.tid, fd)?.into_iter().flat_map(directions).collect()
            }
            _ => Vec::new(),
        };
        Some(if all.len() > MAX_POLLED { Vec::new() } else { all })
    }

    pub fn is_on_descriptors(self) -> bool {
        matches!(
            self,
            Self::Descriptor(..) | Self::Poll { .. } | Self::Select { .. } | Self::Epoll(_)
        )
    }
}
