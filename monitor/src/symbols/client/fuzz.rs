//! A helper that is a thread, so that the fuzzer sees its coverage and its panics.

use super::helper_process::HelperProcess;
use super::modules::Modules;
use super::notes::Notes;
use super::{Debuginfod, Options, Symbols};
use crate::symbols::fuzz::serve;
use crate::wire::Wire;
use std::os::unix::net::UnixStream;

impl Symbols {
    pub(crate) fn in_this_process() -> Self {
        let (ours, theirs) = UnixStream::pair().unwrap();
        std::thread::spawn(move || serve(Wire(theirs)));
        Self {
            // Should the thread fail, nothing takes its place.
            options: Options { helper: Some("/bin/false".into()), ..Options::default() },
            helper: Some(HelperProcess { wire: Wire(ours), child: None }),
            modules: Modules::new(),
            debuginfod: Debuginfod::default(),
            notes: Notes::new(),
        }
    }

    pub(crate) fn has_helper(&self) -> bool {
        self.helper.is_some()
    }
}
