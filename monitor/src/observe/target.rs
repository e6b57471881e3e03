//! One watched process, and what is remembered about it between looks.

use super::Tools;
use super::calm::Calm;
use super::membership::{self, Origin};
use super::services::Dependence;
use super::sights::Memo;
use super::uprobes::Probing;
use crate::model::Time;
use crate::model::libc::Libc;
use crate::model::lock::{Label, LockKind};
use crate::model::names;
use crate::model::observation::Process;
use crate::model::stack::{Capture, Stack, Unwound};
use crate::model::thread::Work;
use crate::primitives::rwlock::REWRITTEN_IN;
use crate::process::address_space::AddressSpace;
use crate::process::handover::Lineage;
use crate::process::legacy_calls::SYS_pause;
use crate::process::memory::Memory;
use crate::process::threads::Syscall;
use crate::process::{clock, guarded, table, threads};
use crate::symbols::Symbol;
use crate::workloads::Profile;
use anyhow::{Result, anyhow, bail};
use itertools::Itertools;
use monitor_ebpf::events::Remains;
use monitor_ebpf::glibc::rwlock;
use monitor_ebpf::holds::Request;
use monitor_ebpf::registers::RawStack;
use std::collections::HashMap;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

/// The least time between two readings of the memory map, which takes the target's mmap lock.
const MAP_LIFE: Duration = Duration::from_millis(50);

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
    pub memos: HashMap<u32, Memo>,
    pub labels: HashMap<(u64, LockKind), Label>,
    pub calm: Calm,
    pub probing: Probing,
    pub origin: Origin,
    /// It is a rank, and the next look is to take all its stacks.
    pub sampled: bool,
    /// What its threads left behind after a fatal signal.
    pub remains: Vec<Remains>,
    /// These three only for a scheduler daemon.
    pub dependence: Option<Dependence>,
    pub lineage: Option<Lineage>,
    pub had_backlog: bool,
}

/// What follows from the files that a process has mapped.
pub struct Program {
    /// Each executable mapping's start and inode. All the rest is worked out anew when this changes.
    pub code: Vec<(u64, u64)>,
    pub libc: Libc,
    pub profile: Option<Arc<Profile>>,
    pub version: Option<u32>,
    pub lock_arrays: Vec<LockArray>,
    pub spin_function: Option<Symbol>,
}

pub struct LockArray {
    /// Its index among the profile's lock sets.
    pub set: usize,
    pub address: u64,
    pub names: Vec<String>,
}

impl Target {
    /// `id` may also be that of any of the process's threads.
    pub fn open(id: u32) -> Result<Self> {
        let gone =
            || anyhow!("there is no process with pid {id}; find the pid with `pgrep -a NAME`");
        let pid = table::process_of(id).ok_or_else(gone)?;
        let stat = table::stat(pid).ok_or_else(gone)?;
        let Some(tid) = [pid].into_iter().chain(table::tids(pid)).find(|tid| table::is_alive(*tid))
        else {
            bail!(
                "pid {pid} has exited; look at its parent, pid {}, which has not collected it",
                stat.ppid
            );
        };
        let memory = Memory { pid, tid };
        let denied =
            || anyhow!("cannot read the memory of pid {pid}: permission denied; run as root");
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

    /// Whether the kernel's name for its first thread is still that of the process.
    pub fn is_named(&self, comm: &str) -> bool {
        comm == self.process.name || names::is_cut_from(comm, &self.process.name)
    }

    /// A child that exited before it could be read, taken to be a copy of this process.
    pub fn ghost(&self, pid: u32) -> Self {
        let process = Process { pid, ..self.process.clone() };
        Self {
            gone: Some(clock::now()),
            ..Self::new(process, self.space.clone(), self.program.clone())
        }
    }

    fn new(process: Process, space: Arc<AddressSpace>, program: Arc<Program>) -> Self {
        Self {
            process,
            gone: None,
            started: None,
            last_look: None,
            space,
            space_read: clock::now(),
            program,
            memos: HashMap::new(),
            labels: HashMap::new(),
            calm: Calm::default(),
            probing: Probing::default(),
            origin: Origin::default(),
            sampled: false,
            remains: Vec::new(),
            dependence: None,
            lineage: None,
            had_backlog: false,
        }
    }

    pub fn memory(&self) -> Memory {
        self.space.memory
    }

    /// Reads memory through another thread from now on.
    pub fn read_through(&mut self, tid: u32) {
        Arc::make_mut(&mut self.space).memory.tid = tid;
    }

    /// Brings the memory map up to date. If the process has gone, the last one stays.
    pub fn refresh(&mut self, tools: &mut Tools) {
        self.refresh_after(MAP_LIFE, tools);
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
        let executable = table::executable(space.memory.tid).unwrap_or_default();
        let libraries = files().map(|mapping| file_name(&mapping.path)).collect_vec();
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
            && table::system_program(space.memory.tid).is_some();
        self.program = Arc::new(Program {
            libc: symbols.libc(space),
            spin_function: symbols.lookup(space, "pthread_spin_lock"),
            // If its files could not be opened, this is done again.
            code: if guarded::is_blocked(self.process.pid) { Vec::new() } else { code },
            profile,
            version,
            lock_arrays,
        });
        membership::update(tools, self, file_name(&executable.to_string_lossy()));
    }

    /// `live`: the threads are asleep, so more of their stacks may be read.
    pub fn unwind(&self, tools: &mut Tools, captures: &[Capture], live: bool) -> Vec<Unwound> {
        let mut stacks = tools.symbols.unwind(&self.space, captures, live);
        if let Some(profile) = &self.program.profile {
            stacks.iter_mut().for_each(|unwound| profile.mark_wrappers(&mut unwound.stack));
        }
        stacks
    }

    /// Names stacks that a probe copied.
    pub fn unwind_raw(&self, tools: &mut Tools, stacks: &[&RawStack]) -> Vec<Stack> {
        let capture = |raw: &&RawStack| Capture {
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

impl Program {
    pub fn is_spinning_at(&self, pc: u64) -> bool {
        self.spin_function.is_some_and(|spin| pc.wrapping_sub(spin.address) < spin.size)
    }

    /// Whether a long sleep in this call needs a stack, though its arguments are not a lock's.
    pub fn may_hide_lock_wait(&self, syscall: &Syscall) -> bool {
        /// Until then, a mutex that the kernel has refused waits in `pause`.
        const PAUSES_UNTIL: u32 = 31;
        match syscall.futex_wait() {
            // The old rwlock waits on a sequence number.
            Some(call) => !call.timed || self.libc.may_be_glibc_before(REWRITTEN_IN),
            None => syscall.number == SYS_pause && self.libc.may_be_glibc_before(PAUSES_UNTIL),
        }
    }

    fn unknown() -> Self {
        Self {
            code: Vec::new(),
            libc: Libc::Other,
            profile: None,
            version: None,
            lock_arrays: Vec::new(),
            spin_function: None,
        }
    }
}

fn file_name(path: &str) -> &str {
    path.trim_end_matches(" (deleted)").rsplit('/').next().unwrap_or_default()
}
