//! What a scheduler daemon must be able to do.

use super::{Activity, Pattern, Profile, any_match};
use monitor_core::observation::stack::Stack;
use monitor_core::observation::thread::DaemonWork;
use serde::Deserialize;
use std::collections::BTreeMap;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stalls {
    /// Work that must never stay blocked in one call.
    #[serde(default)]
    vital: Vec<Activity>,
    /// Threads that exist only while they serve a request, by name, and how many there can be.
    #[serde(default)]
    request_threads: Vec<Pattern>,
    request_limit: Option<usize>,
    /// The executables of services that it cannot work without.
    #[serde(default)]
    depends_on: Vec<Pattern>,
    /// Those of services that only some of its work waits for.
    #[serde(default)]
    also_calls: Vec<Pattern>,
    /// By a service's executable: the library that its clients load.
    #[serde(default)]
    pub(super) client_libraries: BTreeMap<String, Pattern>,
}

impl Profile {
    /// `is_blocked`: the thread has been in one call for a while.
    pub fn daemon_work(
        &self,
        stack: Option<&Stack>,
        is_blocked: bool,
        thread: &str,
    ) -> Option<DaemonWork> {
        let stalls = self.stalls.as_ref()?;
        let vital = stalls.vital.iter().filter(|_| is_blocked && stack.is_some());
        let vital = vital.filter_map(|it| it.name_for(stack, thread)).map(DaemonWork::Vital).next();
        let by_name = DaemonWork::Request { limit: stalls.request_limit.unwrap_or(usize::MAX) };
        let by_stack = DaemonWork::Request { limit: usize::MAX };
        (vital.or(self.is_request_thread(thread).then_some(by_name)))
            .or(self.is_in_request(stack).then_some(by_stack))
    }

    pub(super) fn is_request_thread(&self, thread: &str) -> bool {
        self.stalls.as_ref().is_some_and(|stalls| any_match(&stalls.request_threads, thread))
    }
}

impl Stalls {
    pub fn has_dependencies(&self) -> bool {
        !self.depends_on.is_empty()
    }

    pub fn depends_on(&self, executable: &str) -> bool {
        any_match(&self.depends_on, executable)
    }

    pub fn calls(&self, executable: &str) -> bool {
        self.depends_on(executable) || any_match(&self.also_calls, executable)
    }

    pub fn is_client_library(&self, service: &str, file: &str) -> bool {
        self.client_libraries.get(service).is_some_and(|library| library.0.matches(file))
    }
}
