//! The files that processes run code from, kept open and numbered.

use super::notes::Notes;
use super::{open, printable};
use crate::process::address_space::AddressSpace;
use crate::process::mapping::Mapping;
use crate::process::memory::Memory;
use crate::symbols::protocol::{MAX_MODULES, ModuleId, Region};
use itertools::Itertools;
use lru::LruCache;
use rustix::fs::{AtFlags, StatxFlags, statx};
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Pieces of code that come from no file.
const MAX_ANONYMOUS: usize = 16 << 10;

/// Limits the descriptors that are open beyond those of known modules.
const OPENED_AT_ONCE: usize = 16;
/// A burst of questions checks each file for a change only once.
const VERSION_TTL: Duration = Duration::from_millis(20);

pub struct Modules {
    known: LruCache<Key, Module>,
    last_id: u64,
}

/// A process's code, ready to be described to the helper.
pub struct CodeMap<'a> {
    pub regions: Vec<Region>,
    pub mappings: HashMap<ModuleId, &'a Mapping>,
    /// It has more code than fits.
    pub is_partial: bool,
}

/// An open file's inode number cannot be reused. The path tells btrfs subvolumes apart, which
/// share a device number in `maps`.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    device: u64,
    inode: u64,
    path: String,
}

struct Module {
    id: ModuleId,
    file: Option<Arc<File>>,
    version: Option<Version>,
    /// The helper crashed or hung while parsing this module.
    banned: bool,
    /// When its version was last checked.
    used: Instant,
}

/// Size and modification time.
type Version = (u64, i64, u32);

impl Modules {
    pub fn new() -> Self {
        Self { known: LruCache::new(MAX_MODULES), last_id: 0 }
    }

    pub fn code_map<'a>(&mut self, space: &'a AddressSpace) -> CodeMap<'a> {
        // Shared executable memory is a JIT compiler's; no loader maps a file that way.
        let is_module = |it: &Mapping| (it.inode != 0 && !it.shared) || it.path == open::VDSO;
        let code = space.mappings.iter().filter(|mapping| mapping.executable);
        let (mut files, mut rest): (Vec<_>, Vec<_>) = code.partition(|it| is_module(it));
        let is_partial = files.len() > MAX_MODULES.get() || rest.len() > MAX_ANONYMOUS;
        // The program and the libraries that were loaded first lie at the two ends.
        let excess = files.len().saturating_sub(MAX_MODULES.get());
        let middle = (files.len() - excess) / 2;
        files.drain(middle..middle + excess);
        rest.truncate(MAX_ANONYMOUS);

        let mut code_map = CodeMap { regions: Vec::new(), mappings: HashMap::new(), is_partial };
        for mapping in files.into_iter().merge_by(rest, |a, b| a.start <= b.start) {
            let is_module = is_module(mapping);
            let module = is_module.then(|| self.current(mapping).id);
            if let Some(module) = module {
                code_map.mappings.entry(module).or_insert(mapping);
            }
            let Mapping { start, end, offset, .. } = *mapping;
            let name = is_module.then(|| name(mapping));
            code_map.regions.push(Region { start, end, offset, module, name });
        }
        code_map
    }

    /// Closes the files that none of these processes maps and that have been unused for `grace`.
    /// If there were any, returns the modules that are left.
    pub fn release<'a>(
        &mut self,
        spaces: impl Iterator<Item = &'a AddressSpace>,
        grace: Duration,
    ) -> Option<Vec<ModuleId>> {
        let code = spaces.flat_map(|space| &space.mappings).filter(|mapping| mapping.executable);
        let mapped: HashSet<_> = code.map(|it| (it.device, it.inode)).collect();
        let unused = self.known.iter().filter(|(key, module)| {
            !mapped.contains(&(key.device, key.inode)) && module.used.elapsed() >= grace
        });
        let unused = Vec::from_iter(unused.map(|(key, _)| key.clone()));
        for key in &unused {
            self.known.pop(key);
        }
        (!unused.is_empty()).then(|| self.known.iter().map(|(_, module)| module.id).collect())
    }

    pub fn open(
        &mut self,
        memory: Memory,
        mapping: &Mapping,
        notes: &mut Notes,
    ) -> Option<Arc<File>> {
        self.open_all(memory, &[mapping], notes).pop()?
    }

    pub fn open_all(
        &mut self,
        memory: Memory,
        mappings: &[&Mapping],
        notes: &mut Notes,
    ) -> Vec<Option<Arc<File>>> {
        let is_missing = |module: &Module| module.file.is_none() && !module.banned;
        let missing = mappings.iter().filter(|it| is_missing(self.current(it)));
        for missing in missing.map(|it| Mapping::clone(it)).collect_vec().chunks(OPENED_AT_ONCE) {
            for (mapping, opened) in missing.iter().zip(open::modules(memory, missing)) {
                let module = self.current(mapping);
                match opened {
                    Ok(file) => {
                        (module.version, module.file) = (version(&file), Some(Arc::new(file)))
                    }
                    Err(error) => notes.add(format!(
                        "cannot open {}: {error}; its code is left unnamed",
                        mapping.path
                    )),
                }
            }
        }
        let usable = |module: &Module| module.file.clone().filter(|_| !module.banned);
        mappings.iter().map(|mapping| usable(self.current(mapping))).collect()
    }

    pub fn ban(&mut self, mapping: &Mapping) {
        self.current(mapping).banned = true;
    }

    /// A file that has been overwritten in place becomes a new module.
    fn current(&mut self, mapping: &Mapping) -> &mut Module {
        let key = Key { device: mapping.device, inode: mapping.inode, path: path(mapping).into() };
        let mut next_id = || {
            self.last_id += 1;
            ModuleId(self.last_id)
        };
        let used = Instant::now();
        let new = || Module { id: next_id(), file: None, version: None, banned: false, used };
        let module = self.known.get_or_insert_mut(key, new);
        if used - module.used < VERSION_TTL {
            return module;
        }
        module.used = used;
        let version = module.file.as_deref().and_then(version);
        if version != module.version {
            (module.id, module.version, module.banned) = (next_id(), version, false);
        }
        module
    }
}

/// Uses cached attributes only, so a dead file server cannot block it.
fn version(file: &File) -> Option<Version> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    let status = statx(file, "", flags, StatxFlags::MTIME | StatxFlags::SIZE).ok()?;
    Some((status.stx_size, status.stx_mtime.tv_sec, status.stx_mtime.tv_nsec))
}

pub fn path(mapping: &Mapping) -> &str {
    mapping.path.strip_suffix(" (deleted)").unwrap_or(&mapping.path)
}

pub fn name(mapping: &Mapping) -> String {
    let mut name = path(mapping).rsplit('/').next().unwrap_or_default().to_owned();
    printable::clean(&mut name);
    name
}
