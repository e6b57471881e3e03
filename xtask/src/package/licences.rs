//! The licences of the crates that end up in the binary: checked, and gathered as notices.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use spdx::{Expression, ParseMode};
use xshell::{Shell, cmd};

/// `deny.toml` lists the licences that are allowed. The kernel programs may use only those of them
/// that are compatible with version 2 of the GPL.
const FOR_THE_KERNEL: &[&str] =
    &["MIT", "0BSD", "BSD-2-Clause", "BSD-3-Clause", "ISC", "Unicode-3.0", "Zlib"];

struct Part {
    package: &'static str,
    target: &'static str,
    features: &'static [&'static str],
    is_in_kernel: bool,
}

const PARTS: [Part; 2] = [
    Part {
        package: "monitor",
        target: crate::build::STATIC_TARGET,
        features: &[],
        is_in_kernel: false,
    },
    Part {
        package: "monitor-ebpf",
        target: "bpfel-unknown-none",
        features: &["--features=monitor-ebpf/programs"],
        is_in_kernel: true,
    },
];

/// Fails if a licence is not allowed. A text that several crates share is given once.
pub fn notices(sh: &Shell) -> Result<String> {
    let mut users = BTreeMap::<String, BTreeSet<String>>::new();
    let listed = listed()?;
    for part in &PARTS {
        let mut allowed = Vec::from_iter(listed.iter().map(String::as_str));
        allowed.retain(|it| !part.is_in_kernel || FOR_THE_KERNEL.contains(it));
        for package in linked(sh, part)? {
            let (name, licence) = (title(&package), package["license"].as_str().unwrap_or("none"));
            ensure!(
                is_allowed(licence, &allowed),
                "the licence of {name}, `{licence}`, is not allowed in {}; \
                 replace the crate, or review the licence and add it to {}",
                part.package,
                if part.is_in_kernel { concat!("deny.toml and ", file!()) } else { "deny.toml" }
            );
            for text in texts(sh, &package, licence)? {
                users.entry(text).or_default().insert(format!("{name} ({licence})\n"));
            }
        }
    }
    users.insert(sh.read_file("/usr/share/doc/musl/copyright")?, ["musl (MIT)\n".into()].into());
    let mut sections = Vec::from_iter(users.iter().map(|(text, users)| {
        format!("{}\n{}\n{}\n\n", "=".repeat(80), String::from_iter(users.clone()), text.trim_end())
    }));
    sections.sort();
    Ok(sections.concat())
}

fn listed() -> Result<Vec<String>> {
    let settings: toml::Table = include_str!("../../../deny.toml").parse()?;
    let list = settings.get("licenses").and_then(|it| it.get("allow"));
    Ok(list.context("deny.toml allows no licence")?.clone().try_into()?)
}

/// Where the toolchain keeps its own notices, and the standard texts.
pub fn rust_docs(sh: &Shell) -> Result<PathBuf> {
    Ok(Path::new(&cmd!(sh, "rustc --print sysroot").read()?).join("share/doc/rust"))
}

/// `cargo tree` resolves features as the build does; `cargo metadata` knows the rest.
fn linked(sh: &Shell, Part { package, target, features, .. }: &Part) -> Result<Vec<Value>> {
    let features = *features;
    let tree = cmd!(sh, "cargo tree --locked -p {package} --target {target} {features...}");
    let tree = tree.args(["--edges=normal,no-proc-macro", "--prefix=none"]).read()?;
    let titles = tree.lines().filter_map(|line| line.split(" (").next());
    let metadata = cmd!(sh, "cargo metadata --locked --format-version=1 {features...}");
    let metadata: Value =
        serde_json::from_str(&metadata.args(["--filter-platform", target]).read()?)?;
    let all = metadata["packages"].as_array().context("cargo metadata lists no packages")?;
    let find = |wanted: &str| {
        let found = all.iter().find(|package| title(package) == wanted).cloned();
        found.with_context(|| format!("cargo metadata does not list {wanted}"))
    };
    let mut linked =
        BTreeSet::from_iter(titles).into_iter().map(find).collect::<Result<Vec<_>>>()?;
    // Our own have no source.
    linked.retain(|package| !package["source"].is_null());
    Ok(linked)
}

fn title(package: &Value) -> String {
    let field = |name: &str| package[name].as_str().unwrap_or_default();
    format!("{} v{}", field("name"), field("version"))
}

fn is_allowed(licence: &str, allowed: &[&str]) -> bool {
    Expression::parse_mode(licence, ParseMode::LAX).is_ok_and(|expression| {
        expression.evaluate(|it| it.license.id().is_some_and(|id| allowed.contains(&id.name)))
    })
}

/// The crate's own files, at any depth, since it may bundle the code of others.
fn texts(sh: &Shell, package: &Value, licence: &str) -> Result<Vec<String>> {
    let manifest = package["manifest_path"].as_str().context("a crate has no manifest")?;
    let folder = Path::new(manifest).with_file_name("");
    let pattern = ".*/(licen[cs]e|copying|copyright|notice)[^/]*";
    let find = cmd!(sh, "find {folder} -type f -regextype posix-extended -iregex {pattern}");
    let files = find.args(["!", "-name", "*.rs"]).read()?;
    if !files.is_empty() {
        return files.lines().map(|file| Ok(sh.read_file(file)?)).collect();
    }
    ensure!(
        is_allowed(licence, &["MIT"]),
        "{} has no licence file, and is not under MIT; add its text in {}",
        title(package),
        file!()
    );
    let authors = package["authors"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let holders = match Vec::from_iter(authors).join(", ") {
        none if none.is_empty() => format!("the authors of {}", title(package)),
        named => named,
    };
    let standard = sh.read_file(rust_docs(sh)?.join("licenses/MIT.txt"))?;
    Ok(vec![standard.replace("<year> <copyright holders>", &holders)])
}

#[test]
fn one_choice_must_be_wholly_allowed() {
    for licence in ["MIT", "MIT/Apache-2.0", "GPL-3.0-only OR ISC", "(MIT OR X11) AND Zlib"] {
        assert!(is_allowed(licence, FOR_THE_KERNEL), "{licence}");
    }
    for licence in ["Apache-2.0", "MIT AND LGPL-2.1-only", "CDDL-1.0", "none", "", "MIT OR"] {
        assert!(!is_allowed(licence, FOR_THE_KERNEL), "{licence}");
    }
}

#[test]
fn the_kernels_licences_are_some_of_those_in_deny_toml() {
    let listed = listed().unwrap();
    assert!(FOR_THE_KERNEL.iter().all(|licence| listed.iter().any(|it| it == licence)));
}
