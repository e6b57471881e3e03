//! The uprobe programs, loaded for links that hold many probes and remove them all at once.
//!
//! The kernel must be told at the load that a program is for such a link, and aya has no way to
//! tell it. So the object is linked a second time here, against the maps that aya has made.

use super::syscalls;
use crate::features::Feature;
use anyhow::{Context, Result, ensure};
use aya::Ebpf;
use aya::maps::Map;
use aya_obj::Object;
use aya_obj::generated::bpf_insn;
use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

pub struct MultiPrograms {
    object: &'static [u8],
    maps: HashMap<String, OwnedFd>,
    loaded: HashMap<String, OwnedFd>,
}

impl MultiPrograms {
    /// Call it before any map is taken out of `programs`.
    pub fn new(object: &'static [u8], programs: &Ebpf) -> Result<Self> {
        let descriptor = |(name, map): (&str, &Map)| {
            let (Map::Array(data)
            | Map::HashMap(data)
            | Map::LruHashMap(data)
            | Map::PerCpuArray(data)
            | Map::RingBuf(data)) = map
            else {
                anyhow::bail!("the map {name} is of an unexpected kind");
            };
            Ok((name.to_owned(), data.fd().as_fd().try_clone_to_owned()?))
        };
        let maps = programs.maps().map(descriptor).collect::<Result<_>>()?;
        Ok(Self { object, maps, loaded: HashMap::new() })
    }

    /// Loaded on first use.
    pub fn get(&mut self, name: &str) -> Result<OwnedFd> {
        if !self.loaded.contains_key(name) {
            self.loaded.insert(name.into(), self.load(name).context(name.to_owned())?);
        }
        Ok(self.loaded[name].try_clone()?)
    }

    fn load(&self, name: &str) -> Result<OwnedFd> {
        let mut object = Object::parse(self.object)?;
        let maps = std::mem::take(&mut object.maps);
        let maps = maps
            .iter()
            .filter_map(|(name, map)| Some((name.as_str(), self.maps.get(name)?.as_raw_fd(), map)));
        let code_sections = object.functions.keys().map(|(section, _)| *section).collect();
        object.relocate_maps(maps, &code_sections)?;
        object.relocate_calls(&code_sections)?;
        let program = object.programs.get(name).context("there is no such program")?;
        let function = object.functions.get(&program.function_key()).context("it has no code")?;
        Ok(syscalls::load_multi(name, &function.instructions, &program.license)?)
    }
}

/// The first kernels with these links probed only the thread that was named. The fix for that also
/// refuses a negative pid before it looks at the file, which tells them apart.
pub fn support() -> Result<()> {
    Feature::UprobeLinks.allowed()?;
    super::support::attach_cookies()?;
    let instruction = |code| bpf_insn {
        code,
        _bitfield_align_1: [],
        _bitfield_1: bpf_insn::new_bitfield_1(0, 0),
        off: 0,
        imm: 0,
    };
    // r0 = 0; exit
    let program = syscalls::load_multi("trial", &[0xb7, 0x95].map(instruction), c"GPL")?;
    let refusal =
        |pid| syscalls::link_multi(program.as_fd(), c"/", &[(0, 0)], pid).err()?.raw_os_error();
    ensure!(refusal(0) == Some(libc::EBADF), "the kernel has none");
    ensure!(refusal(u32::MAX) == Some(libc::EINVAL), "the kernel's probe only one thread");
    Ok(())
}
