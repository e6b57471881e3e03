//! What the program calls an object. Only names are read, never the values of variables.

use super::frames::{PythonFrame, Reader};
use itertools::Itertools;

const MAX_FRAMES: usize = 8;

#[derive(Clone, Debug)]
pub struct Name {
    pub text: String,
    /// Other functions may know it by another.
    pub is_local: bool,
}

impl Reader<'_> {
    /// A global, or else "Class.attribute", in the first of these frames to have one. Or else the
    /// outermost local.
    pub fn name_of(&self, object: u64, frames: &[PythonFrame]) -> Option<Name> {
        let frames = || frames.iter().take(MAX_FRAMES);
        let local = |frame: &PythonFrame| self.variables(frame).find(|it| it.1 == object);
        let lasting = frames().find_map(|frame| self.lasting_name(object, frame));
        let lasting = lasting.map(|text| Name { text, is_local: false });
        lasting.or_else(|| {
            Some(Name { text: frames().filter_map(local).last()?.0.to_string(), is_local: true })
        })
    }

    /// One that other functions know it by too.
    fn lasting_name(&self, object: u64, frame: &PythonFrame) -> Option<String> {
        let globals = self.entries(frame.globals);
        if let Some((key, _)) = globals.iter().find(|(_, value)| *value == object) {
            return Some(self.string(*key)?.to_string());
        }
        let used = self.names_used(&frame.code).into_iter().collect();
        let locals = self.variables(frame).map(|it| it.1);
        let owners = locals.chain(self.values_named(&globals, &used)).collect_vec();
        // As in `self.store.lock`, and in `self.lock` where the class has the lock.
        let further = owners.iter().flat_map(|owner| {
            let entries = self.own_entries(*owner).unwrap_or_default();
            self.values_named(&entries, &used).into_iter().chain(self.classes(*owner))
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
