//! The questions that progress probes need answered.

use super::Symbols;
use crate::process::address_space::AddressSpace;
use crate::symbols::protocol::{Answer, Question};
use std::fs::File;
use std::sync::Arc;

impl Symbols {
    /// The file and offset of a return address, if decoding its function shows that an instruction
    /// starts there. A probe in the middle of one would corrupt it.
    pub fn return_site(&mut self, space: &AddressSpace, address: u64) -> Option<(Arc<File>, u64)> {
        let Answer::Address(Some(_)) = self.ask(space, Question::ReturnSite(address))? else {
            return None;
        };
        let mapping = space.mapping(address).filter(|it| it.executable && !it.shared)?;
        let file = self.modules.open(space.memory, mapping, &mut self.notes)?;
        Some((file, address - mapping.start + mapping.offset))
    }

    /// The MPI functions that code outside the MPI library imports, in any binding's spelling.
    pub fn mpi_imports(&mut self, space: &AddressSpace) -> Vec<String> {
        match self.ask(space, Question::MpiImports) {
            Some(Answer::Names(names)) => names,
            _ => Vec::new(),
        }
    }
}
