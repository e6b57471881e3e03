//! One watched process, and what is remembered about it between looks.

use super::interpreter;
use super::membership::{self, Launch};
use super::probing::Probing;
use super::program::{LockArray, Program};
use super::python_state::Turn;
use super::thread_state::ThreadState;
use super::tools::Tools;
use crate::error::with_remedy;
use crate::process::address_space::AddressSpace;
use crate::process::handover::Lineage;
use crate::process::identity::{self, FIRST_ORDINARY_UID};
use crate::process::mapping::Mapping;
use crate::process::memory::Memory;
use crate::process::python::script;
use crate::process::{clock, guarded, table, threads};
use crate::symbols::Symbol;
use anyhow::{Result, anyhow, bail};
use itertools::Itertools;
use monitor_core::Time;
use monitor_core::observation::activity::ProcessRef;
use monitor_core::observation::ids::LockKind;
use monitor_core::observation::lock::Label;
use monitor_core::observation::names;
use monitor_core::observation::note::Note;
use monitor_core::observation::process::Process;
use monitor_core::observation::stack::{Stack, StackCopy, Unwound};
use monitor_core::observation::thread::Work;
use monitor_ebpf::events::CrashRecord;
use monitor_ebpf::glibc::rwlock;
use monitor_ebpf::holds::Request;
use monitor_ebpf::registers::RawStack;
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

/// The least time between two readings of the memory map, which takes the target's mmap lock.
const MAP_TTL: Duration = Duration::from_millis(50);

/// How soon a task is noticed to have loaded MPI, as Python does long after it starts.
const TASK_MAP_TTL: Duration = Duration::from_secs(2);

pub struct Target {
    pub process: Process,
    /// When it was found to have exited.
    pub gone: Option<Time>,
    /// The start of its first thread, as the looks read it.
    pub started: Option<Time>,
    pub last_look: Option<Time>,
    pub space: Arc<AddressSpace>,
    space_read: Time,
    pub program: Arc<Program>,
    pub threads: HashMap<u32, ThreadState>,
    pub labels: HashMap<(u64, LockKind), Label>,
    pub screening: Screening,
    pub probing: Probing,
    pub launch: Launch,
    /// It is a rank, and the next look is to take all its stacks.
    pub sampled: bool,
    /// When some of its sleeping threads were last checked for being in an exit handler, and the last of them.
    pub last_ending_check: (Time, u32),
    /// What its threads left behind after a fatal signal.
    pub crash_records: Vec<CrashRecord>,
    /// These three only for a scheduler daemon.
    pub dependence: Option<Dependence>,
    pub lineage: Option<Lineage>,
    pub had_backlog: bool,
    /// The kernel's name for it, where `process.name` is that of a Python script.
    kernel_name: String,
    pub gil_turn: Option<Turn>,
    pub last_python_sample: Option<Time>,
}

/// What is remembered of a process from one screening to the next.
#[derive(Default)]
pub struct Screening {
    /// The latest look that took in its threads found no wait that could be part of a cycle.
    pub was_idle: bool,
    /// The unexamined sleeps, by thread and count of context switches.
    pub sleeps: HashSet<(u32, Option<u64>)>,
}

/// For one daemon: how it was last found to use a stopped service, if at all.
pub struct Dependence {
    pub at: Time,
    pub service: u32,
    pub link: Option<Link>,
}

#[derive(Clone)]
pub enum Link {
    Connection,
    /// This client is connected to both.
    Client(ProcessRef),
    Library,
}

impl Target {
    /// `id` may also be that of any of the process's threads.
    pub fn open(id: u32) -> Result<Self> {
        let gone =
            || anyhow!("there is no process with pid {id}; find the pid with `pgrep -a NAME`");
        let pid = table::process_of(id).ok_or_else(gone)?;
        let stat = table::stat(pid).ok_or_else(gone)?;
        let others = std::iter::once_with(|| table::tids(pid)).flatten();
        let Some(tid) = [pid].into_iter().chain(others).find(|tid| table::is_alive(*tid)) else {
            bail!(
                "pid {pid} has exited; look at its parent, pid {}, which has not collected it",
                stat.ppid
            );
        };
        let memory = Memory { pid, tid };
        let denied = || {
            with_remedy(
                format!("cannot read the memory of pid {pid}: permission denied"),
                "run as root",
            )
        };
        let space = match AddressSpace::read(memory) {
            Ok(space) if space.mappings.is_empty() && table::is_alive(tid) => {
                bail!("pid {pid} is a kernel thread or is exiting; name a running program")
            }
            Ok(space) => space,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(denied()),
            // Its threads' states can still be seen, and may be the whole story.
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                AddressSpace { memory, mappings: Vec::new() }
            }
            Err(_) => return Err(gone()),
        };
        // Yama lets the map be read, and then refuses the memory.
        if memory.is_forbidden() {
            return Err(denied());
        }
        let process = Process {
            pid,
            name: table::whole_name(pid, &stat.comm),
            start_ticks: stat.starttime,
            ..Process::default()
        };
        Ok(Self::new(process, Arc::new(space), Arc::new(Program::unknown())))
    }

    /// A process in a core file. `space` is read through the core's own ID.
    pub fn of_core(process: Process, space: AddressSpace) -> Self {
        Self::new(process, Arc::new(space), Arc::new(Program::unknown()))
    }

    pub fn is_core(&self) -> bool {
        self.memory().core().is_some()
    }

    /// Whether the kernel's name for its first thread is still that of the process.
    pub fn is_named(&self, comm: &str) -> bool {
        comm == self.kernel_name || names::is_cut_from(comm, &self.kernel_name)
    }

    /// After an exec, or if the process has named itself.
    pub fn rename(&mut self, comm: &str) {
        self.kernel_name = table::whole_name(self.process.pid, comm);
        self.process.name.clone_from(&self.kernel_name);
    }

    /// A child that exited before it could be read, taken to be a copy of this process.
    pub fn exited_child(&self, pid: u32) -> Self {
        let process = Process { pid, ..self.process.clone() };
        Self {
            gone: Some(clock::now()),
            ..Self::new(process, self.space.clone(), self.program.clone())
        }
    }

    fn new(process: Process, space: Arc<AddressSpace>, program: Arc<Program>) -> Self {
        Self {
            kernel_name: process.name.clone(),
            gil_turn: None,
            last_python_sample: None,
            process,
            gone: None,
            started: None,
            last_look: None,
            space,
            space_read: clock::now(),
            program,
            threads: HashMap::new(),
            labels: HashMap::new(),
            screening: Screening::default(),
            probing: Probing::default(),
            launch: Launch::default(),
            sampled: false,
            last_ending_check: (clock::now(), 0),
            crash_records: Vec::new(),
            dependence: None,
            lineage: None,
            had_backlog: false,
        }
    }

    pub fn memory(&self) -> Memory {
        self.space.memory
    }

    /// Whether another process could still open the file that is mapped at an address. The process that
    /// made a named semaphore has it mapped under a temporary name that is gone, so the links are counted.
    pub fn is_linked(&self, address: u64) -> bool {
        let Some(mapping) = self.space.mapping(address) else { return false };
        let path =
            format!("/proc/{}/map_files/{:x}-{:x}", self.memory().tid, mapping.start, mapping.end);
        let count = move || statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::NLINK);
        mapping.path.starts_with("/SYSV")
            || !matches!(guarded::guarded(self.process.pid, count), Ok(Ok(it)) if it.stx_nlink == 0)
    }

    /// Reads memory through another thread from now on.
    pub fn read_through(&mut self, tid: u32) {
        Arc::make_mut(&mut self.space).memory.tid = tid;
    }

    /// Brings the memory map up to date. If the process has gone, the last one stays.
    pub fn refresh(&mut self, tools: &mut Tools) {
        self.refresh_after(MAP_TTL, tools);
    }

    pub fn refresh_after(&mut self, life: Duration, tools: &mut Tools) {
        if self.gone.is_some() || clock::now() - self.space_read < life {
            return;
        }
        self.space_read = clock::now();
        if let Ok(space) = AddressSpace::read(self.memory())
            && !space.mappings.is_empty()
        {
            self.space = Arc::new(space);
            self.identify(tools);
        }
    }

    /// Works out what program this is, if its code has changed.
    pub fn identify(&mut self, tools: &mut Tools) {
        let files = || self.space.mappings.iter().filter(|it| it.executable && it.inode != 0);
        let code = files().map(|mapping| (mapping.start, mapping.inode)).collect_vec();
        if code == self.program.code {
            return;
        }
        let (symbols, space) = (&mut tools.symbols, &*self.space);
        symbols.pin(space);
        let executable = space.memory.executable().unwrap_or_default();
        let libraries = files().map(Mapping::file_name).collect_vec();
        let profile = tools.profiles.matching(file_name(&executable.to_string_lossy()), &libraries);
        let version = profile.as_ref().and_then(|profile| {
            let symbol = symbols.lookup(space, profile.version_symbol.as_ref()?)?;
            Some(u32::from_ne_bytes(space.memory.read(symbol.address, 4).try_into().ok()?))
        });
        let sets = profile.iter().flat_map(|profile| &profile.lock_sets).enumerate();
        let lock_arrays = sets.filter_map(|(index, set)| {
            let address = symbols.lock_array(space, &set.lock);
            let global = address.and_then(|address| symbols.global(space, address));
            let named = match global.filter(|global| global.symbol.as_ref() == Some(&set.symbol)) {
                Some(global) => Some(Symbol {
                    address: address? - global.symbol_offset,
                    size: global.symbol_size,
                }),
                None if address.is_none() => symbols
                    .lookup(space, &set.lock)
                    .and_then(|_| symbols.lookup(space, &set.symbol)),
                None => None,
            };
            let names =
                set.names(version, named.map(|it| (it.size / rwlock::SIZE) as usize)).to_vec();
            Some(LockArray { set: index, address: named.map(|it| it.address).or(address)?, names })
        });
        let lock_arrays = lock_arrays.collect();
        self.process.profile = profile.as_ref().map(|profile| profile.name.clone());
        self.labels.clear();
        self.process.daemon = profile.as_ref().is_some_and(|profile| profile.stalls.is_some())
            && identity::may_be_daemon(space.memory.tid, |uid| uid < FIRST_ORDINARY_UID);
        let python = interpreter::identify(symbols, space).transpose();
        let unreadable = python
            .as_ref()
            .err()
            .map(|why| Note::UnreadablePython { pid: self.process.pid, why: *why });
        let python = python.unwrap_or_default();
        self.process.name = script::name_of_process(space.memory.pid, self.kernel_name.clone());
        self.program = Arc::new(Program {
            python,
            libc: symbols.libc(space),
            spin_function: symbols.lookup(space, "pthread_spin_lock"),
            // If its files could not be opened, this is done again.
            code: if guarded::is_blocked(self.process.pid) { Vec::new() } else { code },
            profile,
            version,
            lock_arrays,
        });
        unreadable.into_iter().for_each(|note| tools.note(note));
        if let Some(read) = membership::read(&mut tools.symbols, &self.space, &self.process.name) {
            (self.launch, self.process.job) = read;
        }
    }

    /// A fork is first seen as a copy of its launcher, and becomes a rank later.
    pub fn refresh_membership(&mut self, tools: &mut Tools) {
        if self.launch.name != self.process.name {
            self.launch.name.clone_from(&self.process.name);
            self.refresh_after(Duration::ZERO, tools);
        } else if self.process.job.as_ref().is_some_and(|it| it.rank.is_some() && !it.mpi) {
            self.refresh_after(TASK_MAP_TTL, tools);
        }
    }

    /// `live`: the threads are asleep, so more of their stacks may be read.
    pub fn unwind(&self, tools: &mut Tools, captures: &[StackCopy], live: bool) -> Vec<Unwound> {
        let mut stacks = tools.symbols.unwind(&self.space, captures, live);
        if let Some(profile) = &self.program.profile {
            let mut marked = HashMap::new();
            for Unwound { stack, .. } in &mut stacks {
                let shared = marked.entry(stack.clone()).or_insert_with(|| {
                    profile.mark_wrappers(Arc::make_mut(stack));
                    stack.clone()
                });
                *stack = shared.clone();
            }
        }
        stacks
    }

    /// Names stacks that a probe copied.
    pub fn unwind_raw(&self, tools: &mut Tools, stacks: &[&RawStack]) -> Vec<Arc<Stack>> {
        let capture = |raw: &&RawStack| StackCopy {
            registers: threads::registers(&raw.registers),
            bytes: raw.bytes.get(..raw.len as usize).unwrap_or_default().to_vec(),
        };
        let unwound = self.unwind(tools, &stacks.iter().map(capture).collect_vec(), false);
        unwound.into_iter().map(|unwound| unwound.stack).collect()
    }

    pub fn work(&self, request: Option<Request>, stack: Option<&Stack>, thread: &str) -> Work {
        let profile = self.program.profile.as_ref();
        profile.map(|profile| profile.work(request, stack, thread)).unwrap_or_default()
    }
}

fn file_name(path: &str) -> &str {
    path.trim_end_matches(" (deleted)").rsplit('/').next().unwrap_or_default()
}
