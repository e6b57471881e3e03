//! Whether a process runs CPython, and which release.

use crate::process::address_space::AddressSpace;
use crate::process::python::Interpreter;
use crate::process::python::layout::{DEBUG_TABLE_BYTES, Layout};
use crate::process::python::runtime::Runtime;
use crate::symbols::Symbols;
use monitor_core::observation::libc::Libc;
use monitor_core::observation::note::UnreadablePython;
use std::collections::HashSet;
use std::path::Path;

pub struct Python {
    pub interpreter: Interpreter,
    /// The files whose frames are the interpreter's own: itself, and its standard library's.
    pub own_modules: HashSet<String>,
}

/// None if it is no Python process.
pub fn identify(
    symbols: &mut Symbols,
    space: &AddressSpace,
) -> Option<Result<Python, UnreadablePython>> {
    let code = || space.mappings.iter().filter(|it| it.executable);
    // Searching every library for a symbol is costly, and any Python has some file with its name.
    code().find(|it| it.path.contains("python"))?;
    let core = space.mapping(symbols.lookup(space, "Py_Initialize")?.address)?;
    let is_own = |path: &str| {
        path == core.path || path.contains("/lib-dynload/") || path.contains("/libffi.")
    };
    // With a shared libpython, the executable of that name only calls it.
    let executable = space.memory.executable();
    let launcher = code().find(|it| Some(Path::new(&it.path)) == executable.as_deref());
    let launcher =
        launcher.map(|it| it.file_name().to_owned()).filter(|name| name.starts_with("python"));
    let own_modules = code().filter(|it| is_own(&it.path)).map(|it| it.file_name().to_owned());
    Some(locate(symbols, space).map(|interpreter| Python {
        interpreter,
        own_modules: own_modules.chain(launcher).collect(),
    }))
}

pub fn locate(
    symbols: &mut Symbols,
    space: &AddressSpace,
) -> Result<Interpreter, UnreadablePython> {
    let state = symbols.lookup(space, "_PyRuntime").ok_or(UnreadablePython::Release)?;
    let minor = minor_version(symbols, space).ok_or(UnreadablePython::Release)?;
    let has_glibc = symbols.libc(space) != Libc::Other;
    Ok(Interpreter {
        layout: Layout::new(minor, &space.memory.read(state.address, DEBUG_TABLE_BYTES))?,
        runtime: Runtime { address: state.address, size: state.size, has_glibc },
    })
}

fn minor_version(symbols: &mut Symbols, space: &AddressSpace) -> Option<u8> {
    if let Some(version) = symbols.lookup(space, "Py_Version") {
        let bytes = space.memory.read(version.address, 4).try_into().ok()?;
        let [major, minor, ..] = u32::from_ne_bytes(bytes).to_be_bytes();
        return (major == 3).then_some(minor);
    }
    // Before 3.11, a release is known by a function that it added.
    let mut releases = [("Py_NewRef", 10), ("PyFrame_GetCode", 9)].into_iter();
    releases.find(|(function, _)| symbols.lookup(space, function).is_some()).map(|it| it.1)
}
