//! Source lines and inlined functions.

use super::demangle::{demangle, shortened};
use super::elf::{Contents, Elf};
use gimli::{DwarfSections, EndianSlice, LittleEndian};
use monitor_core::observation::stack::Frame;
use std::rc::Rc;

const MAX_INLINED: usize = 64;

type Context<'a> = addr2line::Context<EndianSlice<'a, LittleEndian>>;

pub struct Sections {
    own: DwarfSections<Contents>,
    supplement: Option<DwarfSections<Contents>>,
}

self_cell::self_cell!(
    pub struct Dwarf {
        owner: Sections,
        #[not_covariant]
        dependent: Context,
    }
);

impl Dwarf {
    pub fn read(file: &Rc<Elf>, supplement: Option<&Rc<Elf>>) -> anyhow::Result<Self> {
        let sections = Sections { own: load(file)?, supplement: supplement.map(load).transpose()? };
        Ok(Self::try_new(sections, |Sections { own, supplement }| {
            Context::from_dwarf(
                own.borrow_with_sup(supplement.as_ref(), |it| EndianSlice::new(it, LittleEndian)),
            )
        })?)
    }

    /// A copy of `machine` for each source function at its address, innermost first, all marked as
    /// inlined. Empty if the address is not described.
    pub fn frames(&self, machine: &Frame) -> Vec<Frame> {
        self.with_dependent(|_, context| {
            let Ok(mut found) = context.find_frames(machine.offset).skip_all_loads() else {
                return Vec::new();
            };
            let frames = std::iter::from_fn(|| found.next().ok()?).map(|frame| Frame {
                function: frame.function.and_then(|it| Some(demangle(&it.raw_name().ok()?))),
                file: frame.location.as_ref().and_then(|location| location.file.map(shortened)),
                line: frame.location.and_then(|location| location.line),
                inlined: true,
                ..machine.clone()
            });
            frames.take(MAX_INLINED).collect()
        })
    }
}

fn load(file: &Rc<Elf>) -> anyhow::Result<DwarfSections<Contents>> {
    use gimli::SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugTypes};
    DwarfSections::load(|id| match id {
        // Large, and not needed for names and lines.
        DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugTypes => {
            Ok(Contents::Owned(Vec::new()))
        }
        _ => file.section(id.name()),
    })
}
