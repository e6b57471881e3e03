//! Call frame information, from `.eh_frame` or `.debug_frame`.

use super::elf::{Contents, Elf};
use crate::symbols::helper::arch;
use crate::symbols::helper::unwind_rule::{Cfa, Rule, Saved};
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, LittleEndian,
    ParsedEhFrameHdr, RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
};
use object::elf::PT_GNU_EH_FRAME;
use object::read::elf::ProgramHeader;
use object::{Object, ObjectSection};
use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::rc::Rc;

type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// A function's extent, and the offset of its entry.
type Entry = (Range<u64>, usize);

pub struct UnwindTable {
    elf: Rc<Elf>,
    contents: Contents,
    is_eh_frame: bool,
    bases: BaseAddresses,
    /// By address. Built only for an address that the linker's own index lacks.
    index: OnceCell<Vec<Entry>>,
    /// Why some entries are missing from the index, until that has been told.
    pub damage: Cell<Option<gimli::Error>>,
}

impl UnwindTable {
    pub fn eh_frame(elf: &Rc<Elf>) -> Option<Self> {
        let (address, contents) = match elf.file().section_by_name(".eh_frame") {
            Some(section) => (section.address(), elf.section(".eh_frame").ok()?),
            None => {
                // The file has no section headers.
                let address = header(elf)?.0.eh_frame_ptr().direct().ok()?;
                (address, Contents::Mapped(Rc::clone(elf), elf.file_range(address)?))
            }
        };
        Some(Self::new(elf, contents, true, BaseAddresses::default().set_eh_frame(address)))
    }

    pub fn debug_frame(elf: &Rc<Elf>) -> Option<Self> {
        let contents = elf.section(".debug_frame").ok().filter(|it| !it.is_empty())?;
        Some(Self::new(elf, contents, false, BaseAddresses::default()))
    }

    fn new(elf: &Rc<Elf>, contents: Contents, is_eh_frame: bool, bases: BaseAddresses) -> Self {
        let (index, damage) = Default::default();
        Self { elf: Rc::clone(elf), contents, is_eh_frame, bases, index, damage }
    }

    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        self.entry(address).map(|(function, _)| function)
    }

    pub fn rule(&self, address: u64) -> gimli::Result<Rule> {
        if self.is_eh_frame {
            let mut section = EhFrame::new(&self.contents, LittleEndian);
            section.set_vendor(arch::DWARF_VENDOR);
            self.rule_in(&section, address)
        } else {
            let mut section = DebugFrame::new(&self.contents, LittleEndian);
            section.set_vendor(arch::DWARF_VENDOR);
            self.rule_in(&section, address)
        }
    }

    fn entry(&self, address: u64) -> Option<Entry> {
        self.entry_by_header(address).or_else(|| {
            let index = self.index.get_or_init(|| {
                let (index, damage) = match self.is_eh_frame {
                    true => index(&EhFrame::new(&self.contents, LittleEndian), &self.bases),
                    false => index(&DebugFrame::new(&self.contents, LittleEndian), &self.bases),
                };
                self.damage.set(damage);
                index
            });
            let end = index.partition_point(|(function, _)| function.start <= address);
            index[..end].last().filter(|(function, _)| function.contains(&address)).cloned()
        })
    }

    fn entry_by_header(&self, address: u64) -> Option<Entry> {
        let (header, bases) = header(&self.elf).filter(|_| self.is_eh_frame)?;
        let pointer = header.table()?.lookup(address, &bases).ok()?.direct().ok()?;
        let offset = pointer.checked_sub(self.bases.eh_frame.section?)? as usize;
        let section = EhFrame::new(&self.contents, LittleEndian);
        let entry =
            section.fde_from_offset(&self.bases, offset.into(), EhFrame::cie_from_offset).ok()?;
        let function = entry.initial_address()..entry.end_address();
        (function.start != 0 && function.contains(&address)).then_some((function, offset))
    }

    fn rule_in<'a, S: UnwindSection<Slice<'a>>>(
        &self,
        section: &S,
        address: u64,
    ) -> gimli::Result<Rule> {
        let (_, offset) = self.entry(address).ok_or(gimli::Error::NoUnwindInfoForAddress)?;
        let entry = section.fde_from_offset(&self.bases, offset.into(), S::cie_from_offset)?;
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(section, &self.bases, &mut context, address)?;
        let bytes = |it: &UnwindExpression<usize>| it.get(section).map(|it| it.0.slice().to_vec());
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Cfa::Register(register.0, *offset),
            CfaRule::Expression(expression) => Cfa::Expression(bytes(expression)?),
        };
        let mut registers = Vec::new();
        for (register, rule) in row.registers() {
            let saved = match rule {
                RegisterRule::SameValue => Saved::InRegister(register.0),
                RegisterRule::Offset(offset) => Saved::AtOffset(*offset),
                RegisterRule::ValOffset(offset) => Saved::IsOffset(*offset),
                RegisterRule::Register(other) => Saved::InRegister(other.0),
                RegisterRule::Expression(expression) => Saved::AtExpression(bytes(expression)?),
                RegisterRule::ValExpression(expression) => Saved::IsExpression(bytes(expression)?),
                _ => Saved::Undefined,
            };
            registers.push((register.0, saved));
        }
        // An unwind table has no rule for a link register that has not been saved yet.
        if arch::RETURN_ADDRESS != arch::PROGRAM_COUNTER
            && row.register(gimli::Register(arch::RETURN_ADDRESS)).is_none()
        {
            registers.push((arch::RETURN_ADDRESS, Saved::InRegister(arch::RETURN_ADDRESS)));
        }
        Ok(Rule { cfa, registers, signal: entry.is_signal_trampoline() })
    }
}

fn index<'a, S: UnwindSection<Slice<'a>>>(
    section: &S,
    bases: &BaseAddresses,
) -> (Vec<Entry>, Option<gimli::Error>) {
    let (mut index, mut damage) = (Vec::new(), None);
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next().inspect_err(|error| damage = Some(*error)) {
        let CieOrFde::Fde(partial) = entry else { continue };
        match partial.parse(S::cie_from_offset) {
            // The linker leaves the entries of discarded functions at address 0.
            Ok(entry) if entry.initial_address() == 0 || entry.len() == 0 => {}
            Ok(entry) => index.push((entry.initial_address()..entry.end_address(), entry.offset())),
            Err(error) => damage = Some(error),
        }
    }
    index.sort_unstable_by_key(|(function, _)| function.start);
    (index, damage)
}

/// The linker's `.eh_frame_hdr`.
fn header(elf: &Elf) -> Option<(ParsedEhFrameHdr<Slice<'_>>, BaseAddresses)> {
    let address = elf.segments(PT_GNU_EH_FRAME).next()?.p_vaddr(object::LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame_hdr(address);
    let header = EhFrameHdr::new(elf.bytes_from(address)?, LittleEndian).parse(&bases, 8).ok()?;
    Some((header, bases))
}
