//! What the program calls an object. Only names are read, never the values of variables.

use super::frames::{PythonFrame, Reader};
use itertools::Itertools;

const MAX_FRAMES: usize = 8;

impl Reader<'_> {
    /// A global, or else "Class.attribute", or else a local, in the first of these frames to have one.
    pub fn name_of(&self, object: u64, frames: &[PythonFrame]) -> Option<String> {
        let frames = || frames.iter().take(MAX_FRAMES);
        let local = |frame: &PythonFrame| {
            self.variables(frame).find(|it| it.1 == object).map(|it| it.0.to_string())
        };
        let lasting = frames().find_map(|frame| self.lasting_name(object, frame));
        lasting.or_else(|| frames().find_map(local))
    }

    /// One that other functions know it by too.
    fn lasting_name(&self, object: u64, frame: &PythonFrame) -> Option<String> {
        let globals = self.entries(frame.globals);
        if let Some((key, _)) = globals.iter().find(|(_, value)| *value == object) {
            return Some(self.string(*key)?.to_string());
        }
        let used = self.names_used(&frame.code);
        let used_globals = used.iter().filter_map(|name| self.lookup(&globals, name));
        let owners = self.variables(frame).map(|it| it.1).chain(used_globals).collect_vec();
        // As in `self.store.lock`, and in `self.lock` where the class has the lock.
        let further = owners.iter().flat_map(|owner| {
            let attributes = used.iter().filter_map(|name| self.attribute(*owner, name));
            attributes.chain(self.classes(*owner))
        });
        owners.iter().copied().chain(further).find_map(|owner| {
            let attribute = self.attribute_with(owner, object)?;
            Some(format!("{}.{attribute}", self.owner_name(owner)?))
        })
    }

    fn owner_name(&self, owner: u64) -> Option<String> {
        let kinds = self.classes(owner).filter_map(|it| self.name_of_type(it)).collect_vec();
        let name = match () {
            () if kinds.iter().any(|it| &**it == "module") => {
                self.string(self.attribute(owner, "__name__")?)
            }
            () if kinds.iter().any(|it| &**it == "type") => self.name_of_type(owner),
            () => kinds.into_iter().next(),
        };
        Some(name?.to_string())
    }

    /// Whether a function calls some `acquire`, and refers to this lock.
    pub fn may_acquire(&self, frame: &PythonFrame, lock: u64) -> bool {
        let used = self.names_used(&frame.code);
        let uses = |name: &str| used.iter().any(|it| &**it == name);
        let is_used = |name: String| name.rsplit('.').next().is_some_and(uses);
        uses("acquire")
            && (self.variables(frame).any(|it| it.1 == lock)
                || self.lasting_name(lock, frame).is_some_and(is_used))
    }
}
