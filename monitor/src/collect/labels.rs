//! Which lock an address is, and what to call it.

use super::target::Target;
use super::tools::Tools;
use crate::symbols::Global;
use monitor_core::observation::ids::{LockId, LockKind};
use monitor_core::observation::lock::{Label, Place};
use monitor_core::observation::lock_name::LockName;
use monitor_core::primitives::Meaning;
use monitor_core::primitives::runtimes::{self, MUTEX_BYTES};
use monitor_ebpf::glibc::rwlock;
use monitor_ebpf::holds::mode;

const MAX_LABELS: usize = 20_000;
/// Where a `FILE` points to its lock.
const FILE_LOCK: u64 = 136;

impl Target {
    pub fn lock_id(&mut self, tools: &mut Tools, address: u64) -> LockId {
        if self.space.mapping(address).is_none() {
            self.refresh(tools);
        }
        self.known_lock_id(address)
    }

    fn known_lock_id(&self, address: u64) -> LockId {
        match self.space.mapping(address).filter(|mapping| mapping.shared) {
            Some(it) => LockId::Shared {
                device: it.device,
                inode: it.inode,
                offset: address - it.start + it.offset,
            },
            None => LockId::Private { pid: self.process.pid, address },
        }
    }

    pub fn label_of(&mut self, tools: &mut Tools, address: u64, meaning: &Meaning) -> Label {
        let kind = match meaning {
            Meaning::Rwlock(_) => LockKind::Rwlock,
            Meaning::Once => LockKind::Once,
            Meaning::Stdio { .. } => LockKind::Stdio,
            Meaning::Libc(_) => LockKind::Libc,
            Meaning::Foreign(_) => LockKind::Foreign,
            _ => LockKind::Mutex,
        };
        let label = self.label(tools, address, kind);
        let name = match meaning {
            Meaning::Libc(lock) => LockName::Libc {
                lock: *lock,
                address: (label.place != Place::Global).then_some(address),
            },
            Meaning::Foreign(lock) => {
                LockName::Foreign { lock: *lock, name: label.name.clone().into() }
            }
            _ => return label,
        };
        Label { name, ..label }
    }

    pub fn label(&mut self, tools: &mut Tools, address: u64, kind: LockKind) -> Label {
        if let Some(label) = self.labels.get(&(address, kind)) {
            return label.clone();
        }
        let label = self.name(tools, address, kind);
        if self.labels.len() >= MAX_LABELS {
            self.labels.clear();
        }
        self.labels.insert((address, kind), label.clone());
        label
    }

    fn name(&self, tools: &mut Tools, address: u64, kind: LockKind) -> Label {
        let label = |name, place, well_known| Label {
            id: self.known_lock_id(address),
            name,
            kind,
            place,
            address: Some(address),
            well_known,
        };
        if let Some(mapping) = self.space.mapping(address).filter(|mapping| mapping.shared) {
            let offset = address - mapping.start + mapping.offset;
            let anonymous = mapping.path.starts_with("/dev/zero") || mapping.path.is_empty();
            let file = (!anonymous).then(|| mapping.path.clone());
            let name = LockName::SharedMemory { kind, offset, file, seen_by: self.process.pid };
            return label(name, Place::Shared, false);
        }
        let global = tools.symbols.global(&self.space, address);
        if let Some(name) = self.name_in_profile(address, global.as_ref()) {
            return label(LockName::Profile(name.clone()), Place::Global, true);
        }
        if kind == LockKind::Stdio
            && let Some(stream) = self.standard_stream(tools, address)
        {
            return label(LockName::Stream(stream.into()), Place::Global, false);
        }
        let Some(global) = global else {
            return label(LockName::Address { kind, address }, Place::Heap, false);
        };
        let name = match (global.symbol, global.symbol_offset) {
            (Some(symbol), offset) if symbol == "_rtld_global" || symbol == "_rtld_local" => {
                let around = self
                    .memory()
                    .read(address.wrapping_sub(2 * MUTEX_BYTES as u64), 4 * MUTEX_BYTES);
                LockName::Loader { offset, lock: runtimes::loader_lock(&around) }
            }

            (Some(symbol), offset) => LockName::Symbol { symbol, offset },
            (None, _) => {
                LockName::InModule { kind, module: global.module, offset: global.module_offset }
            }
        };
        label(name, Place::Global, false)
    }

    fn name_in_profile(&self, address: u64, global: Option<&Global>) -> Option<&String> {
        let in_array = self.program.lock_arrays.iter().find_map(|array| {
            let offset = address.checked_sub(array.address).filter(|it| it % rwlock::SIZE == 0)?;
            array.names.get(usize::try_from(offset / rwlock::SIZE).ok()?)
        });
        in_array.or_else(|| self.program.profile.as_ref()?.locks.get(global?.symbol.as_ref()?))
    }

    fn standard_stream(&self, tools: &mut Tools, lock: u64) -> Option<&'static str> {
        ["stdin", "stdout", "stderr"].into_iter().find(|stream| {
            let file = tools.symbols.lookup(&self.space, &format!("_IO_2_1_{stream}_"));
            let pointer =
                file.map(|file| self.memory().read(file.address.wrapping_add(FILE_LOCK), 8));
            pointer.is_some_and(|pointer| pointer == lock.to_ne_bytes())
        })
    }
}

pub fn kind_of(held_as: u8) -> LockKind {
    match held_as {
        mode::MUTEX => LockKind::Mutex,
        mode::SPIN => LockKind::Spinlock,
        _ => LockKind::Rwlock,
    }
}
