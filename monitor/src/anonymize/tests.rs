//! Plants names in every stored capture, and looks for them in what comes out.

use super::Anonymizer;
use crate::collect::detail::Detail;
use crate::host::Host;
use crate::host::capture::{Replay, Writer};
use crate::render::convert::ToText;
use crate::render::html;
use crate::render::types::Report;
use crate::session::Session;
use itertools::Itertools;
use monitor_core::engine::Engine;
use monitor_core::observation::Observation;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;
use std::path::{Path, PathBuf};

fn captures() -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../monitor-core/tests/captures");
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).sorted().collect()
}

/// Replaces every string that a site or a user chooses.
fn plant(key: &str, value: &mut Value, [user, host, job]: &[String; 3]) {
    match value {
        Value::String(text) => {
            *text = match key {
                "node" => format!("{host}-017"),
                "server" => format!("{host}.example.org:/export/{user}"),
                "address" => "192.0.2.44:6817".into(),
                "path" | "file" if !text.starts_with("/usr/") => {
                    format!("/home/{user}/my {job} run/{job}.dat")
                }
                "name" | "process" => format!("{job} --user {user}"),
                "run" | "cause" => format!("{host}:{job}"),
                _ => return,
            }
        }
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| plant(key, item, &[user, host, job].map(String::clone))),
        Value::Object(fields) => fields
            .iter_mut()
            .for_each(|(key, value)| plant(key, value, &[user, host, job].map(String::clone))),
        _ => {}
    }
}

fn observations(path: &Path, names: &[String; 3]) -> (Replay, Vec<Observation>) {
    let (mut replay, mut all) = (Replay::open(path).unwrap(), Vec::new());
    fn planted<T: serde::Serialize + serde::de::DeserializeOwned>(
        value: &T,
        names: &[String; 3],
    ) -> T {
        let mut json = serde_json::to_value(value).unwrap();
        plant("", &mut json, names);
        serde_json::from_value(json).unwrap()
    }
    while !replay.is_over() {
        let seen = replay.observe(Detail::AllThreads).unwrap();
        let threads = seen.threads.iter().map(|(id, it)| (*id, planted(it, names))).collect();
        let locks = seen.locks.iter().map(|(id, it)| (*id, planted(it, names))).collect();
        all.push(Observation { threads, locks, ..planted(&seen, names) });
    }
    (replay, all)
}

/// The kinds, threads and functions of the findings.
fn diagnosis(report: &Report) -> String {
    let findings = report.findings.iter().map(|finding| {
        let threads = finding.culprits.iter().chain(&finding.victims);
        let functions = |it: &crate::render::types::ThreadFacts| {
            it.stack.iter().flat_map(|it| it.frames.clone()).map(|it| it.function).collect_vec()
        };
        (
            finding.kind,
            &finding.batch.outliers,
            threads.map(|it| (it.id, functions(it))).collect_vec(),
        )
    });
    format!("{:?}", findings.collect_vec())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2, max_shrink_iters: 0, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_planted_name_is_left(names in ["[A-Zé][a-z]{6}[äж]", "[g-z]{7}[0-9]", "[g-z]{4}_[G-Z]{4}"]) {
        for path in captures() {
            let (replay, observations) = observations(&path, &names);
            let (file, header) = (tempfile::NamedTempFile::new().unwrap(), &replay.header);
            let mut writer = Writer::create(file.path(), header.command, &header.settings, Some(Default::default())).unwrap();
            let mut engine = Engine::new(header.settings.clone(), crate::render::locks::name);
            for seen in observations {
                writer.add(&seen);
                engine.step(seen);
            }
            writer.finish().unwrap();
            let plain = header.command.report(&engine).to_text();
            prop_assert!(serde_json::to_string(&plain).unwrap().contains(&names[2]));

            let anonymous = Anonymizer::default().apply(&plain).unwrap();
            let replayed = Session::replay(file.path()).unwrap().finish().unwrap().to_text();
            let capture = std::io::read_to_string(flate2::read::GzDecoder::new(std::fs::File::open(file.path()).unwrap())).unwrap();
            let output = [serde_json::to_string(&anonymous).unwrap(), html::page(&[(&anonymous).into()]), capture].concat();
            for name in names.iter().map(String::as_str).chain(["192.0.2", "example"]) {
                let place = output.find(name).map(|at| &output[output.floor_char_boundary(at.saturating_sub(80))..at]);
                prop_assert!(place.is_none(), "{name} after {place:?} in {path:?}");
            }
            prop_assert_eq!([diagnosis(&anonymous), diagnosis(&replayed)], [diagnosis(&plain), diagnosis(&plain)], "{:?}", path);
        }
    }
}

#[test]
fn a_name_gets_one_replacement_and_system_paths_stay() {
    let anonymizer = Anonymizer::default();
    let before = serde_json::json!({
        "node": "gpu-07",
        "file": "/home/mark/run/solver.c",
        "function": "solve",
        "doing": [
            "opening /home/mark/input (mount /home, nfs4 from gpu-07:/export), for 12m 3s",
            "solve is reading /etc/slurm/slurm.conf, /usr/../home/mark",
            "reading a socket to [2001:db8::1]:80, 192.0.2.4:6817 and 127.0.0.1:80",
            "waiting for its child `sh -c lock 1234` (77)",
        ],
    });
    let after = anonymizer.to_json(&before).unwrap();
    assert_eq!(
        after["doing"][0],
        "opening /home/name1/name2 (mount /home, nfs4 from host1:/name3), for 12m 3s"
    );
    assert_eq!(after["doing"][1], "solve is reading /etc/slurm/slurm.conf, /name4/../home/name1");
    assert_eq!(
        after["doing"][2],
        "reading a socket to address2:80, address3:6817 and 127.0.0.1:80"
    );
    assert_eq!(after["doing"][3], "waiting for its child `sh -name5 name6 name7` (77)");
    assert_eq!([&after["node"], &after["file"]], ["host1", "/home/name1/run/name8.c"]);
}

#[test]
fn a_program_that_is_called_by_a_common_word_is_replaced_and_its_code_stays() {
    let before = serde_json::json!({
        "node": "",
        "culprit": {"tid": 7, "name": "pipes", "process": "pipes", "needs_variables": ["work_done"]},
        "message": "pipes: /home/mark/a.c:10: void mark(int): Assertion `node < count' failed.",
        "summary": "pipes (7) waits on work_done, and for 2 pipes; double free or corruption",
    });
    let after = Anonymizer::default().to_json(&before).unwrap();
    assert_eq!(
        after["summary"],
        "name1 (7) waits on work_done, and for 2 pipes; double free or corruption"
    );
    assert_eq!(
        after["message"],
        "name1: /home/name2/name3.c:10: void mark(int): Assertion `node < count' failed."
    );
    assert_eq!(after["culprit"]["name"], "name1");
}
