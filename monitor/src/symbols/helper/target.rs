//! The process that a request is about: which module is at which address.

use super::link::Link;
use super::module::Module;
use crate::symbols::protocol::{ModuleId, Region};
use crate::wire::MAX_FILES;
use itertools::Itertools;
use lru::LruCache;
use monitor_core::observation::stack::Frame;
use std::collections::HashSet;
use std::rc::Rc;

/// None for a file that is no usable ELF file.
pub type ModuleCache = LruCache<ModuleId, Option<Rc<Module>>>;

pub struct Target<'a> {
    pub link: &'a Rc<Link>,
    pub regions: &'a [Region],
    modules: &'a mut ModuleCache,
    /// Not remembered beyond this request: another process may give access to the same file.
    unavailable: HashSet<ModuleId>,
}

/// A module at its place in one process.
#[derive(Clone)]
pub struct Loaded {
    pub module: Rc<Module>,
    bias: u64,
}

impl Loaded {
    pub fn to_file(&self, address: u64) -> u64 {
        address.wrapping_sub(self.bias)
    }

    pub fn to_memory(&self, address: u64) -> u64 {
        address.wrapping_add(self.bias)
    }
}

impl<'a> Target<'a> {
    pub fn new(link: &'a Rc<Link>, modules: &'a mut ModuleCache, regions: &'a [Region]) -> Self {
        Self { link, regions, modules, unavailable: HashSet::new() }
    }

    pub fn region(&self, address: u64) -> Option<&'a Region> {
        let index = self.regions.partition_point(|region| region.end <= address);
        self.regions.get(index).filter(|region| region.start <= address)
    }

    pub fn module_at(&mut self, address: u64) -> Option<Loaded> {
        self.load(self.region(address)?)
    }

    pub fn load(&mut self, region: &Region) -> Option<Loaded> {
        let module = self.module(region.module?)?;
        let bias = module.elf.bias(region)?;
        Some(Loaded { module, bias })
    }

    /// The executable, then the libraries from the top down, which is the usual order of loading.
    /// The vDSO is left out: programs reach it only through the C library.
    pub fn search_order(&mut self) -> Vec<Loaded> {
        let files = self.regions.iter().rev().filter(|it| it.name.as_deref() != Some("[vdso]"));
        self.open(files.clone().filter_map(|region| region.module));
        files
            .filter_map(|region| self.load(region))
            .unique_by(|loaded| loaded.module.id)
            .sorted_by_key(|loaded| !loaded.module.identity.executable)
            .collect()
    }

    /// The source frames at a code address, innermost first; never empty.
    pub fn frames(&mut self, address: u64) -> Vec<Frame> {
        let region = self.region(address);
        let mut frames = match (self.module_at(address), region) {
            (Some(loaded), _) => loaded.module.frames(loaded.to_file(address)).to_vec(),
            (None, Some(region)) if region.module.is_some() => {
                let offset = (address - region.start).wrapping_add(region.offset);
                vec![Frame { offset, ..Frame::default() }]
            }
            (None, _) => vec![Frame { offset: address, ..Frame::default() }],
        };
        for frame in &mut frames {
            frame.module = region.and_then(|region| region.name.clone());
        }
        frames
    }

    pub fn keep_only(&mut self, kept: &HashSet<ModuleId>) {
        let known = self.modules.iter().map(|(id, _)| *id);
        for id in known.filter(|id| !kept.contains(id)).collect_vec() {
            self.modules.pop(&id);
        }
    }

    fn module(&mut self, id: ModuleId) -> Option<Rc<Module>> {
        if !self.modules.contains(&id) {
            self.open([id]);
        }
        self.modules.get(&id)?.clone()
    }

    fn open(&mut self, ids: impl IntoIterator<Item = ModuleId>) {
        let is_new = |id: &ModuleId| !self.modules.contains(id) && !self.unavailable.contains(id);
        for ids in ids.into_iter().filter(is_new).unique().collect_vec().chunks(MAX_FILES) {
            for (id, file) in ids.iter().zip(self.link.modules(ids)) {
                match file {
                    Some(file) => {
                        _ = self.modules.put(*id, Module::open(*id, &file, self.link).map(Rc::new))
                    }
                    None => _ = self.unavailable.insert(*id),
                }
            }
        }
    }
}
