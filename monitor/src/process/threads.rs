//! One reading of a thread's state and registers, from the task iterator or from `/proc`.

use super::guarded::guarded;
use super::{clock, field, read_text, table};
use monitor_core::Time;
use monitor_core::observation::ids::ThreadId;
use monitor_core::observation::stack::Registers;
use monitor_core::observation::thread::State;
use monitor_core::primitives::FutexCall;
use monitor_ebpf::futex;
pub use monitor_ebpf::registers::dwarf::FIRST_ARGUMENT;
use monitor_ebpf::registers::{SYS_FUTEX, SYS_RESTART, SavedRegisters, dwarf, is_64_bit};
use monitor_ebpf::tasks::TaskRecord;
use std::time::Duration;

/// Threads that one worker reads within its deadline.
const BATCH: usize = 256;

#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub id: ThreadId,
    /// The ID in the thread's own PID namespace, which is what a lock records.
    pub inner_tid: u32,
    pub name: String,
    pub state: State,
    pub started: Time,
    pub sleeps: u64,
    /// How often it has left a CPU. None while it may be on one.
    pub switches: Option<u64>,
    pub cpu: u32,
    /// By the scheduler's clock of `cpu`.
    pub last_ran: Option<Duration>,
    pub cpu_time: Option<Duration>,
    pub waiting_since: Option<Time>,
    /// As of its latest entry into the kernel.
    pub registers: Option<Registers>,
    /// Only the task iterator shows it.
    pub thread_pointer: Option<u64>,
    /// Only while it sleeps or is stopped in one.
    pub syscall: Option<Syscall>,
    /// The one that it has been woken in, while it waits for a CPU. Only the task iterator shows it.
    pub woken_in: Option<Syscall>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Syscall {
    pub number: i64,
    pub arguments: [u64; 6],
}

impl From<&TaskRecord> for Reading {
    fn from(task: &TaskRecord) -> Self {
        let state = match task.state {
            bits if bits & 0xb0 != 0 => State::Exited,
            _ if task.on_cpu != 0 => State::Running,
            bits if bits & 0x8000 != 0 => State::Frozen,
            bits if bits & 0xc != 0 => State::Stopped,
            bits if bits & 0x2 != 0 => State::Uninterruptible,
            bits if bits & 0x1 != 0 => State::Sleeping,
            _ => State::Running,
        };
        let saved = &task.registers;
        let is_64_bit = is_64_bit(saved.mode as u16);
        let syscall =
            Syscall { number: saved.syscall_number(), arguments: saved.syscall_arguments() };
        Self {
            id: ThreadId { pid: task.pid, tid: task.tid },
            inner_tid: task.inner_tid,
            name: thread_name(&task.name),
            state,
            started: Time::from_nanos(task.started),
            sleeps: task.sleeps,
            switches: (task.on_cpu == 0).then_some(task.sleeps + task.preemptions),
            cpu: task.cpu,
            last_ran: Some(Duration::from_nanos(task.last_ran)).filter(|it| !it.is_zero()),
            cpu_time: Some(Duration::from_nanos(task.cpu_time)),
            waiting_since: Some(Time::from_nanos(task.waiting_since)).filter(|it| !it.is_zero()),
            registers: is_64_bit.then(|| registers(saved)),
            thread_pointer: Some(task.thread_pointer),
            syscall: Some(syscall)
                .filter(|it| is_64_bit && state != State::Running && it.number >= 0),
            woken_in: Some(syscall).filter(|it| {
                is_64_bit && state == State::Running && task.on_cpu == 0 && it.number >= 0
            }),
        }
    }
}

pub fn registers(saved: &SavedRegisters) -> Registers {
    let (sp, by_number) = (saved.sp, saved.by_dwarf_number());
    Registers { pc: saved.ip, sp, general: std::array::from_fn(|it| by_number.get(it).copied()) }
}

pub fn thread_name(bytes: &[u8; 16]) -> String {
    String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).into_owned()
}

/// Without BPF: no frame pointer, and no registers at all for a thread that is runnable.
pub fn from_proc(pid: u32) -> Vec<Reading> {
    some_from_proc(pid, &table::tids(pid))
}

pub fn some_from_proc(pid: u32, tids: &[u32]) -> Vec<Reading> {
    let read_batch = |tids: &[u32]| {
        let all = tids.to_vec();
        let read =
            move |in_call| move |tid: &u32| one_from_proc(ThreadId { pid, tid: *tid }, in_call);
        // Only the system call's file can block, behind an exec that is stuck.
        guarded(pid, move || all.iter().filter_map(read(true)).collect::<Vec<_>>())
            .unwrap_or_else(|_| tids.iter().filter_map(read(false)).collect())
    };
    tids.chunks(BATCH).flat_map(read_batch).collect()
}

/// Whether a thread is still in the sleep that it was in after so many context switches.
pub fn sleeps_on(id: ThreadId, switches: u64) -> bool {
    let Ok(status) = read_text(format!("/proc/{}/task/{}/status", id.pid, id.tid)) else {
        return false;
    };
    field(&status, "State").is_some_and(|state| state.starts_with('S'))
        && switch_counts(&status).is_some_and(|(_, now)| now == switches)
}

/// Those to sleep, and all.
fn switch_counts(status: &str) -> Option<(u64, u64)> {
    let count = |name| field(status, name)?.parse::<u64>().ok();
    let sleeps = count("voluntary_ctxt_switches")?;
    Some((sleeps, sleeps + count("nonvoluntary_ctxt_switches")?))
}

fn one_from_proc(id: ThreadId, with_call: bool) -> Option<Reading> {
    let file = |name: &str| read_text(format!("/proc/{}/task/{}/{name}", id.pid, id.tid)).ok();
    // The counts come first: if the next reading finds them unchanged, all that follows was stable.
    let status = file("status")?;
    let (sleeps, switches) = switch_counts(&status)?;
    let stat = table::stat(id.tid)?;
    let sched = file("sched").unwrap_or_default();
    let call = with_call.then(|| file("syscall")).flatten().unwrap_or_default();
    let state = match stat.state {
        'Z' | 'X' => State::Exited,
        _ if call.starts_with("running") => State::Running,
        'T' | 't' => State::Stopped,
        'D' => State::Uninterruptible,
        'S' | 'I' => State::Sleeping,
        _ => State::Running,
    };
    let (syscall, registers) = parse_call(&call).filter(|_| state != State::Running).unzip();
    Some(Reading {
        id,
        inner_tid: table::inner_id_in(&status).unwrap_or(id.tid),
        name: stat.comm,
        state,
        started: clock::from_ticks(stat.starttime),
        sleeps,
        switches: (state != State::Running).then_some(switches),
        cpu: stat.processor.unwrap_or(0) as u32,
        last_ran: clock::scheduler_time(&sched, "se.exec_start").filter(|it| !it.is_zero()),
        cpu_time: clock::scheduler_time(&sched, "se.sum_exec_runtime"),
        waiting_since: None,
        registers,
        thread_pointer: None,
        syscall: syscall.flatten(),
        woken_in: None,
    })
}

/// "NUMBER ARGUMENTS... SP PC", or "-1 SP PC" outside a system call.
fn parse_call(text: &str) -> Option<(Option<Syscall>, Registers)> {
    let (number, rest) = text.split_once(' ')?;
    let values =
        rest.split_whitespace().map(|it| u64::from_str_radix(it.strip_prefix("0x")?, 16).ok());
    let values: Vec<u64> = values.collect::<Option<_>>()?;
    let (arguments, &[sp, pc]) = values.split_last_chunk()?;
    let mut registers = Registers { pc, sp, ..Registers::default() };
    for (register, value) in dwarf::SYSCALL_ARGUMENTS.iter().zip(arguments) {
        registers.general[*register] = Some(*value);
    }
    let syscall = number.parse().ok().zip(arguments.try_into().ok());
    Some((syscall.map(|(number, arguments)| Syscall { number, arguments }), registers))
}

impl Syscall {
    /// The futex wait that this is, also when it has restarted after a stop.
    pub fn futex_wait(&self) -> Option<FutexCall> {
        let [address, op, value, timeout, _, bitset] = self.arguments;
        // Sleeps and polls restart under the same number, with arguments of their own.
        let restarted = self.number == SYS_RESTART as i64
            && timeout != 0
            && (op == u64::from(futex::PRIVATE)
                || op & !0x180 == u64::from(futex::WAIT_BITSET) && bitset as i32 == -1);
        let call = FutexCall { address, op: op as u32, value: value as u32, timed: timeout != 0 };
        (futex::sleeps(call.op) && (self.number == SYS_FUTEX as i64 || restarted)).then_some(call)
    }
}

#[test]
fn fuzz_thread_files() {
    let files = [
        "202 0x55d0c8a1f2e0 0x80 0x2 0x0 0x0 0xffffffff 0x7ffc10 0x7f3a10\n",
        "-1 0x7ffc10 0x7f3a10\n",
        "Name:\ta\nTgid:\t4117\nNSpid:\t4131\t7\n",
        "a (4131, #threads: 2)\n---\nse.exec_start      :    1234567.890123\n",
    ];
    crate::fuzz::text(2000, &files, |text| {
        let call = parse_call(text).map(|(call, _)| call.and_then(|call| call.futex_wait()));
        call.is_some()
            | table::inner_id_in(text).is_some()
            | clock::scheduler_time(text, "se.exec_start").is_some()
    });
}
