//! The Python that the tests run, and py-spy as an oracle for its frames.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;
use xshell::{Cmd, cmd};

use crate::{Component, Lab, Program, Report};

pub const DEBIANS: &str = "/usr/bin/python3";

/// `PYTHON_RELEASE` is "debian", or a version from conda-forge such as "3.13".
fn release() -> Option<String> {
    std::env::var("PYTHON_RELEASE").ok()
}

pub fn interpreter() -> PathBuf {
    match release().as_deref().and_then(|it| it.strip_prefix("3.")) {
        Some(minor) => in_component(Component::Python(minor.parse().expect("a minor version"))),
        None => DEBIANS.into(),
    }
}

pub fn in_component(component: Component) -> PathBuf {
    component.require().join("bin/python")
}

/// Runs a script of `programs/python`, from a copy that any user can read.
pub fn script<'lab>(lab: &'lab Lab, python: &Path, file: &str) -> Cmd<'lab> {
    lab.sh.cmd(python).arg("-B").arg(copy(lab, file))
}

pub fn copy(lab: &Lab, file: &str) -> PathBuf {
    let folder = Program::source("python");
    lab.run(cmd!(lab.sh, "cp -r {folder} ."));
    lab.path("python").join(file)
}

/// Only the matrix, which names a release, has py-spy.
pub fn has_oracle() -> bool {
    release().is_some()
}

/// Every thread that has slept for a second must have the frames that py-spy finds.
#[track_caller]
pub fn assert_frames_equal_py_spys(lab: &Lab, pid: u32, report: &Report) {
    let (py_spy, pid_text) = (Component::PySpy.require().join("bin/py-spy"), pid.to_string());
    let dump = lab.run(cmd!(lab.sh, "{py_spy} dump --json --full-filenames --pid={pid_text}"));
    let dump: Vec<Value> = serde_json::from_str(&dump).unwrap();
    let frames = |all: &Value, keys: [&str; 3]| {
        let all = all.as_array().unwrap().iter().filter(|it| it["python"] != false);
        // py-spy lists the frame that stands in for a class's call.
        let all = all.filter(|it| it[keys[1]] != "__init__");
        Vec::from_iter(all.map(|frame| keys.map(|key| frame[key].to_string())))
    };
    let theirs = dump.iter().map(|it| {
        (it["os_thread_id"].as_u64().unwrap(), frames(&it["frames"], ["name", "filename", "line"]))
    });
    let (theirs, mut compared) = (BTreeMap::from_iter(theirs), 0);
    let groups = report.json["threads"].as_array().unwrap().iter();
    for group in groups.filter(|it| it["pid"] == pid && it["seconds"][0].as_f64() >= Some(1.0)) {
        let ours = frames(&group["stack"]["frames"], ["function", "file", "line"]);
        for tid in group["tids"].as_array().unwrap() {
            assert_eq!(ours, theirs[&tid.as_u64().unwrap()], "thread {tid}");
            compared += 1;
        }
    }
    assert!(compared > 0, "no thread has slept: {report}");
}
