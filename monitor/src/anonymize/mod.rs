//! Replaces the names in a report or a capture, so that it can be sent on.
//!
//! A saved report has only sentences, so this works on JSON, and on words. It replaces every word that is
//! not known to be harmless: a number, a word of the monitor's own, or the name of a function or a lock.
//! So a new field or phrase cannot leak a name.

#[cfg(test)]
mod tests;
mod text;

use self::text::Names;
use crate::process::identity::FIRST_ORDINARY_UID;
use anyhow::{Context, Result};
use monitor_core::mpi::standard;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

const FIRST_PSEUDONYM: u64 = 900_001;
/// These hold only what the monitor made up: identities, times and versions.
const OWN_KEYS: [&str; 6] = ["lock_id", "opened", "cleared", "monitor", "device", "cpu_list"];
/// The names of code stay.
const CODE_KEYS: [&str; 4] = ["function", "symbol", "call", "needs_variables"];
const HOST_KEYS: [&str; 4] = ["node", "nodes", "silent_nodes", "server"];

/// Gives each name the same replacement for as long as it or a clone lives.
#[derive(Clone, Default)]
pub struct Anonymizer(Arc<Mutex<Replacements>>);

#[derive(Default)]
struct Replacements {
    names: Names,
    users: HashMap<u64, u64>,
}

impl Anonymizer {
    pub fn apply<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<T> {
        serde_json::from_value(self.to_json(value)?).context("cannot anonymize the report")
    }

    pub fn to_json(&self, value: &impl Serialize) -> serde_json::Result<Value> {
        let mut json = serde_json::to_value(value)?;
        let mut replacements = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        replacements.learn("", &json);
        replacements.replace("", &mut json);
        Ok(json)
    }
}

impl Replacements {
    fn learn(&mut self, key: &str, value: &Value) {
        match value {
            Value::String(name) if CODE_KEYS.contains(&key) => self.names.keep(name),
            Value::String(name) if HOST_KEYS.contains(&key) => self.names.add_host(name),
            Value::String(name) if key == "process" => drop(self.names.program(name)),
            Value::Array(items) => items.iter().for_each(|item| self.learn(key, item)),
            Value::Object(fields) => {
                if let Some(name) =
                    fields.get("name").and_then(Value::as_str).filter(|_| is_process(fields))
                {
                    self.names.program(name);
                }
                variable_name(key, fields).into_iter().for_each(|name| self.names.keep(name));
                fields.iter().for_each(|(key, value)| self.learn(key, value));
            }
            _ => {}
        }
    }

    fn replace(&mut self, key: &str, value: &mut Value) {
        match value {
            Value::String(_) if CODE_KEYS.contains(&key) || OWN_KEYS.contains(&key) => {}
            Value::String(text) => {
                *text = match key {
                    "id" | "finding" | "subject" => self.names.identity(text),
                    "path" | "file" | "paths" | "cgroup" => self.names.path(text),

                    "names" => self.names.thread(text),
                    "module" => self.names.module(text),
                    "message" => self.names.abort_message(text),
                    "process" | "job_name" | "user" => self.names.program(text),
                    _ => self.names.sentence(text),
                }
            }
            Value::Number(uid)
                if key == "uid"
                    && let Some(real) =
                        uid.as_u64().filter(|it| *it >= FIRST_ORDINARY_UID.into()) =>
            {
                let next = FIRST_PSEUDONYM + self.users.len() as u64;
                *uid = (*self.users.entry(real).or_insert(next)).into();
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.replace(key, item)),
            Value::Object(fields) => {
                let is_system = is_system_frame(fields);
                let (is_process, is_thread) = (
                    is_process(fields),
                    fields.contains_key("tid") || fields.contains_key("asleep_since"),
                );
                for (inner, value) in fields {
                    match inner.as_str() {
                        "module" if is_system => {}
                        "name" if key == "named" => self.replace_command(value),
                        "name" if is_process => self.replace("process", value),
                        "name" if is_thread => self.replace("names", value),
                        _ => self.replace(inner, value),
                    }
                }
            }
            _ => {}
        }
    }

    fn replace_command(&mut self, value: &mut Value) {
        if let Value::String(line) = value {
            *line = self.names.command(line);
        }
    }
}

fn is_process(fields: &Map<String, Value>) -> bool {
    fields.contains_key("pid") && !fields.contains_key("tid") && !fields.contains_key("kind")
}

/// The variable that a lock is known by.
fn variable_name<'a>(key: &str, fields: &'a Map<String, Value>) -> Option<&'a str> {
    let is_label = matches!(fields.get("place").and_then(Value::as_str), Some("global" | "heap"));
    let is_python = key == "python" || fields.get("kind").is_some_and(|it| it == "process_lock");
    // These are named by a module.
    let is_import = fields.get("kind").is_some_and(|it| it == "import_lock");
    let name = fields.get("name")?.as_str().filter(|name| !name.contains([' ', '/']))?;
    ((is_label || is_python) && !is_import).then_some(name)
}

/// Its module is glibc, an MPI library or a part of Python's own.
fn is_system_frame(fields: &Map<String, Value>) -> bool {
    let Some(module) = fields.get("module").and_then(Value::as_str) else { return false };
    let is_python_library = || {
        fields
            .get("file")
            .and_then(Value::as_str)
            .is_some_and(|it| text::python_library_part(it).is_some())
    };
    fields.get("glibc").is_some_and(|it| it == true) && module.contains(".so")
        || standard::is_library_file(module)
        || fields.get("python").is_some_and(|it| it == true) && is_python_library()
}
