//! Python's part of a look: its frames, its locks and its GIL.

pub mod contention;
pub mod gil;
pub mod locks;

pub mod shared_locks;
pub mod stacks;
pub mod tasks;

use super::target::Target;
use crate::process::python::frames::Reader;
use crate::process::python::runtime::Runtime;
use monitor_core::observation::ids::{LockId, LockKind};
use monitor_core::observation::lock::{Label, Place};
use monitor_core::observation::lock_name::LockName;

impl Target {
    /// None if it is no Python process, or cannot be read.
    fn read_python<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Reader, Runtime) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        self.program.python.as_ref()?.interpreter.read(self.memory(), job)
    }

    /// For a lock that is private to the process.
    fn python_label(&self, kind: LockKind, address: u64, name: Option<String>) -> Label {
        let pid = self.process.pid;
        let shown = if kind == LockKind::Gil { 0 } else { address };
        Label {
            id: LockId::Private { pid, address },
            name: LockName::Python { kind, name, address: shown, seen_by: pid },
            kind,
            place: if kind == LockKind::Gil { Place::Global } else { Place::Heap },
            address: Some(address),
            well_known: false,
        }
    }
}
