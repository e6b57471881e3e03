//! Lets maps take memory only for the entries in use, where the kernel allows that.
//!
//! The scheduler hooks run under the run queue's lock, where only BPF's own allocator is safe. So
//! the object preallocates their maps, and aya has no way to change a map's flags but in the object.

use super::btf::Types;
use anyhow::{Context, Result};
use aya_obj::generated::BPF_F_NO_PREALLOC;
use object::{Object, ObjectSection, ObjectSymbol};

/// Within `struct bpf_map_def`, after the type, the two sizes and the capacity.
const FLAGS_OFFSET: u64 = 16;

/// That allocator came with Linux 6.1.
pub fn are_safe(kernel: &Types) -> bool {
    kernel.structure("bpf_mem_alloc").is_some()
}

pub fn in_object(bytes: &[u8], maps: &[&str]) -> Result<Vec<u8>> {
    let (file, mut changed) = (object::File::parse(bytes)?, bytes.to_vec());
    for name in maps {
        let place = || {
            let symbol = file.symbol_by_name(name)?;
            let (start, _) = file.section_by_index(symbol.section_index()?).ok()?.file_range()?;
            Some((start + symbol.address() + FLAGS_OFFSET) as usize)
        };
        let flags = place().and_then(|at| changed.get_mut(at..)?.first_chunk_mut());
        *flags.with_context(|| format!("no map {name}"))? = BPF_F_NO_PREALLOC.to_ne_bytes();
    }
    Ok(changed)
}

#[test]
fn only_the_named_map_loses_its_preallocation() {
    let flags = |bytes: &[u8]| {
        let maps = aya_obj::Object::parse(bytes).unwrap().maps;
        ["WAITS", "WAIT_TIMES"].map(|name| (maps[name].map_flags(), maps[name].max_entries()))
    };
    let [waits, times] = flags(super::load::OBJECT);
    assert_eq!((waits.0, times.0), (0, 0));
    let changed = in_object(super::load::OBJECT, &["WAITS"]).unwrap();
    assert_eq!(flags(&changed), [(BPF_F_NO_PREALLOC, waits.1), times]);
}
