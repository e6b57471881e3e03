//! Finds the files that hold what was stripped from a module.

use super::elf::Elf;
use crate::symbols::helper::link::Link;
use crate::symbols::protocol::{DebugLink, ModuleId, Need};
use object::{Object, ObjectSection};

/// The file named by the module's build ID or `.gnu_debuglink`, if it is from the same build.
pub fn separate(id: ModuleId, module: &Elf, link: &Link) -> Option<Elf> {
    if module.has_dwarf() && module.has_section(".symtab") {
        return None;
    }
    let (name, checksum) = module.file().gnu_debuglink().ok().flatten().unzip();
    find(id, link, module.build_id(), name, |candidate| {
        // The link may lead back to the stripped file itself.
        let is_useful = candidate.has_dwarf() || candidate.has_section(".symtab");
        is_useful
            && match (module.build_id(), candidate.build_id()) {
                (Some(ours), Some(theirs)) => ours == theirs,
                _ => checksum.is_some_and(|sum| sum == crc32fast::hash(candidate.bytes())),
            }
    })
}

/// The file into which `dwz` moved what several debug files have in common.
pub fn supplement(id: ModuleId, debug_file: &Elf, link: &Link) -> Option<Elf> {
    let (path, build_id) = debug_file.file().gnu_debugaltlink().ok()??;
    find(id, link, Some(build_id), Some(path), |candidate| candidate.build_id() == Some(build_id))
}

/// MiniDebugInfo: a compressed ELF file with the names of functions that are not exported.
pub fn embedded(module: &Elf) -> anyhow::Result<Option<Elf>> {
    let Some(section) = module.file().section_by_name(".gnu_debugdata") else { return Ok(None) };
    let mut bytes = Vec::new();
    std::io::copy(&mut lzma_rust2::XzReader::new(section.data()?, true), &mut bytes)?;
    Elf::parse(Box::new(bytes)).map(Some)
}

fn find(
    id: ModuleId,
    link: &Link,
    build_id: Option<&[u8]>,
    name: Option<&[u8]>,
    matches: impl Fn(&Elf) -> bool,
) -> Option<Elf> {
    build_id.or(name)?;
    let first_match =
        |need| link.files(need).iter().filter_map(|file| Elf::map(file).ok()).find(&matches);
    let wanted = DebugLink { build_id: build_id.map(Vec::from), name: name.map(Vec::from) };
    first_match(Need::DebugFiles(id, wanted))
        .or_else(|| first_match(Need::Download(id, build_id?.to_vec())))
}
