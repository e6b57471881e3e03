//! Which lock an address is, and what to call it.

use super::Tools;
use super::target::Target;
use crate::model::lock::{Label, LockId, LockKind, Place};
use crate::primitives::Meaning;
use crate::symbols::Global;
use monitor_ebpf::glibc::rwlock;

const MOST_LABELS: usize = 20_000;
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
            Meaning::Libc(what) if label.place == Place::Global => format!("libc's {what} lock"),
            Meaning::Libc(what) => format!("libc's {what} lock {address:#x}"),
            Meaning::Foreign(what) => {
                format!("{what} {}", label.name.trim_start_matches("foreign "))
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
        if self.labels.len() >= MOST_LABELS {
            self.labels.clear();
        }
        self.labels.insert((address, kind), label.clone());
        label
    }

    fn name(&self, tools: &mut Tools, address: u64, kind: LockKind) -> Label {
        let word = kind.word();
        let label = |name, place, well_known| Label {
            id: Some(self.known_lock_id(address).key()),
            name,
            kind,
            place,
            address: Some(address),
            well_known,
        };
        if let Some(mapping) = self.space.mapping(address).filter(|mapping| mapping.shared) {
            let offset = address - mapping.start + mapping.offset;
            let anonymous = mapping.path.starts_with("/dev/zero") || mapping.path.is_empty();
            let file = if anonymous { "anonymous shared memory" } else { &mapping.path };
            return label(format!("{word} at {offset:#x} in {file}"), Place::Shared, false);
        }
        let global = tools.symbols.global(&self.space, address);
        if let Some(name) = self.name_in_profile(address, global.as_ref()) {
            return label(format!("{name} lock"), Place::Global, true);
        }
        if kind == LockKind::Stdio
            && let Some(stream) = self.standard_stream(tools, address)
        {
            return label(format!("stdio lock of {stream}"), Place::Global, false);
        }
        let Some(global) = global else {
            return label(format!("{word} {address:#x}"), Place::Heap, false);
        };
        let name = match (global.symbol, global.symbol_offset) {
            (Some(symbol), offset) if symbol == "_rtld_global" || symbol == "_rtld_local" => {
                format!("loader lock _rtld_global+{offset:#x}")
            }
            (Some(symbol), 0) => symbol,
            (Some(symbol), offset) => format!("{symbol}+{offset:#x}"),
            (None, _) => format!("{word} {}+{:#x}", global.module, global.module_offset),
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
