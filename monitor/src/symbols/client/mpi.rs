//! The questions about MPI ranks.

use super::{MAX_CAPTURE, Symbols};
use crate::process::address_space::AddressSpace;
use crate::symbols::protocol::{Answer, Question, Thread};
use monitor_core::observation::ranks::Awaited;
use monitor_core::observation::stack::StackCopy;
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

    /// What a thread waits for in `call`, which will return with the stack pointer `caller_sp`.
    /// The thread runs on meanwhile, so the answer holds only if it stays in that call.
    pub fn mpi_call(
        &mut self,
        space: &AddressSpace,
        capture: &StackCopy,
        call: &str,
        caller_sp: u64,
    ) -> Option<Awaited> {
        let stack = capture.bytes[..capture.bytes.len().min(MAX_CAPTURE)].to_vec();
        let thread = Box::new(Thread { registers: capture.registers, stack });
        match self.ask(space, Question::MpiCall { thread, call: call.into(), caller_sp })? {
            Answer::Awaited(awaited) => awaited,
            _ => None,
        }
    }

    /// The MPI functions that code outside the MPI library imports, in any binding's spelling.
    pub fn mpi_imports(&mut self, space: &AddressSpace) -> Vec<String> {
        match self.ask(space, Question::MpiImports) {
            Some(Answer::Names(names)) => names,
            _ => Vec::new(),
        }
    }
}
