//! The host that looks at a core file, once.

use super::Host;
use crate::collect::detail::Detail;
use crate::collect::tools::Tools;
use crate::process::core_file::{Core, Handle, Search};
use crate::{collect, symbols};
use anyhow::{Result, ensure};
use monitor_core::observation::Observation;
use monitor_core::plan::Plan;
use std::cell::RefCell;
use std::path::{Path, PathBuf};

/// Where the core's programs and libraries are.
#[derive(clap::Args, Default)]
pub struct Files {
    /// The core's program, if it is not where the process had it
    #[arg(long, value_name = "FILE", requires = "core")]
    exe: Option<PathBuf>,
    /// A copy of the root folder of the core's machine, or a folder with its libraries
    #[arg(long, value_name = "FOLDER", requires = "core")]
    pub sysroot: Option<PathBuf>,
}

pub struct CoreHost<'a> {
    tools: &'a mut Tools,
    core: Handle,
    is_over: bool,
}

impl<'a> CoreHost<'a> {
    pub fn open(path: &Path, files: &Files, tools: &'a mut Tools) -> Result<Self> {
        if let Some(root) = &files.sysroot {
            ensure!(root.is_dir(), "{} is not a folder; check --sysroot", root.display());
        }
        let symbols = RefCell::new(&mut tools.symbols);
        let search = Search {
            executable: files.exe.as_deref(),
            sysroot: files.sysroot.as_deref(),
            open: &symbols::regular_file,
            fetch: &|build_id| symbols.borrow_mut().fetch_executable(build_id),
        };
        let core = Handle::new(Core::open(path, &search)?);
        Ok(Self { tools, core, is_over: false })
    }
}

impl Host for CoreHost<'_> {
    fn observe(&mut self, _: Detail) -> Result<Observation> {
        self.is_over = true;
        collect::core_file::look(self.tools, &self.core)
    }

    fn follow(&mut self, _: Plan) {}

    fn is_over(&self) -> bool {
        self.is_over
    }
}
