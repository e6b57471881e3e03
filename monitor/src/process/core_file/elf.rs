//! The program headers of a core, or of a program or library that it names.

use anyhow::{Context, Result, ensure};
use object::elf::{
    self, FileHeader64, FileType, PF_W, PF_X, PT_NOTE, ProgramHeader64, ProgramType,
    SectionHeader64,
};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader};
use object::{LittleEndian as LE, pod};

const MAX_SEGMENTS: usize = 1 << 20;
const MAX_ID_NOTE_BYTES: u64 = 4096;
const MACHINE: elf::Machine =
    if cfg!(target_arch = "aarch64") { elf::EM_AARCH64 } else { elf::EM_X86_64 };

/// Gives the readable prefix of a range.
pub type Read<'a> = &'a dyn Fn(u64, usize) -> Vec<u8>;

#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub kind: ProgramType,
    pub offset: u64,
    pub file_size: u64,
    pub address: u64,
    pub memory_size: u64,
    pub alignment: u64,
    pub is_executable: bool,
    pub is_writable: bool,
}

pub fn segments(read: Read) -> Result<(FileType, Vec<Segment>)> {
    const CUT_SHORT: &str = "it is cut short within its headers; check `ulimit -c` and the free space, or copy it again";
    let start = read(0, size_of::<FileHeader64<LE>>());
    ensure!(
        start.starts_with(&elf::ELFMAG),
        "it is not a core file; take one with `gcore PID` or `coredumpctl dump --output`"
    );
    let (header, _) = pod::from_bytes::<FileHeader64<LE>>(&start).ok().context(CUT_SHORT)?;
    ensure!(
        header.is_class_64() && header.is_little_endian() && header.e_machine(LE) == MACHINE,
        "it is from another architecture than 64-bit {}; open it with a monitor built for its own",
        std::env::consts::ARCH
    );
    let count = match header.e_phnum(LE) {
        // A larger count is in the first section's header.
        elf::PN_XNUM => {
            let first = read(header.e_shoff(LE), size_of::<SectionHeader64<LE>>());
            pod::from_bytes::<SectionHeader64<LE>>(&first)
                .ok()
                .context(CUT_SHORT)?
                .0
                .sh_info
                .get(LE) as usize
        }
        count => count.into(),
    };
    ensure!(count <= MAX_SEGMENTS, "it has over {MAX_SEGMENTS} segments, which is the limit");
    let table = read(header.e_phoff(LE), count * size_of::<ProgramHeader64<LE>>());
    let (headers, _) =
        pod::slice_from_bytes::<ProgramHeader64<LE>>(&table, count).ok().context(CUT_SHORT)?;
    let segment = |it: &ProgramHeader64<LE>| Segment {
        kind: it.p_type(LE),
        offset: it.p_offset(LE),
        file_size: it.p_filesz(LE),
        address: it.p_vaddr(LE),
        memory_size: it.p_memsz(LE),
        alignment: it.p_align(LE),
        is_executable: it.p_flags(LE).contains(PF_X),
        is_writable: it.p_flags(LE).contains(PF_W),
    };
    Ok((header.e_type(LE), headers.iter().map(segment).collect()))
}

pub fn notes(bytes: &[u8], alignment: u64) -> Result<NoteIterator<'_, FileHeader64<LE>>> {
    Ok(NoteIterator::new(LE, alignment, bytes)?)
}

pub fn build_id(segments: &[Segment], read: Read) -> Option<Vec<u8>> {
    segments.iter().filter(|it| it.kind == PT_NOTE).take(8).find_map(|segment| {
        let bytes = read(segment.offset, segment.file_size.min(MAX_ID_NOTE_BYTES) as usize);
        let mut all = notes(&bytes, segment.alignment).ok()?.map_while(Result::ok);
        let id = all.find(|it| it.name() == b"GNU" && it.n_type(LE) == elf::NT_GNU_BUILD_ID)?;
        Some(id.desc().to_vec())
    })
}
