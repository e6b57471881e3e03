//! The process that a request is about: which module is at which address.

use super::link::Link;
use super::module::Module;
use crate::symbols::protocol::{ModuleId, Need, Region};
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
        if let Some(known) = self.modules.get(&id) {
            return known.clone();
        }
        if self.unavailable.contains(&id) {
            return None;
        }
        let Some(file) = self.link.files(Need::Module(id)).pop() else {
            self.unavailable.insert(id);
            return None;
        };
        let module = Module::open(id, &file, self.link).map(Rc::new);
        self.modules.put(id, module.clone());
        module
    }
}
