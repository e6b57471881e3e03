//! Checks that imports point one way, and that the core cannot do I/O or read a clock.
//!
//! Among the modules of any one folder, none may import itself through the others. A folder's
//! `mod.rs` may share types with the files beside it. Tests may import anything.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, bail};

const CRATES: [&str; 2] = ["monitor-core", "monitor"];
/// All that the core may use of the standard library.
const PURE: [&str; 11] = [
    "array",
    "cmp",
    "collections",
    "fmt",
    "hash",
    "iter",
    "marker",
    "mem",
    "ops",
    "sync::Arc",
    "time::Duration",
];

/// A module or an item, by the names that lead to it.
type Name = Vec<String>;
/// The source of each module.
type Sources = BTreeMap<Name, String>;

pub fn check(root: &Path) -> Result<()> {
    let mut faults = Vec::new();
    for name in CRATES {
        let mut sources = Sources::new();
        read(&root.join(name).join("src"), &[], &mut sources)?;
        faults.extend(circles(&sources).iter().map(|it| format!("{name}: import circle: {it}")));
        if name == "monitor-core" {
            faults.extend(impure(&sources).iter().map(|it| format!("{name}: {it}")));
        }
    }
    if !faults.is_empty() {
        bail!("{}\nSee the code map in docs/architecture.md.", faults.join("\n"));
    }
    Ok(())
}

fn read(folder: &Path, module: &[String], sources: &mut Sources) -> Result<()> {
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        let stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let child = [module, std::slice::from_ref(&stem)].concat();
        if stem == "tests" || stem == "fuzz" {
            continue;
        } else if path.is_dir() {
            read(&path, &child, sources)?;
        } else if path.extension().is_some_and(|it| it == "rs") {
            let is_parent = stem == "mod" || stem == "lib";
            sources.insert(
                if is_parent { module.into() } else { child },
                std::fs::read_to_string(path)?,
            );
        }
    }
    Ok(())
}

/// Each as "a -> b -> a".
fn circles(sources: &Sources) -> Vec<String> {
    let mut imports = BTreeMap::<Name, BTreeSet<Name>>::new();
    for (module, source) in sources {
        for target in paths(source).iter().filter_map(|path| resolve(module, path)) {
            let shared = module.iter().zip(&target).take_while(|(a, b)| a == b).count();
            if let (Some(from), Some(to)) = (module.get(..=shared), target.get(..=shared))
                && sources.contains_key(to)
            {
                imports.entry(from.into()).or_default().insert(to.into());
            }
        }
    }
    let circles = imports.keys().filter_map(|start| shortest_circle(start, &imports));
    let once = circles.filter(|circle| circle.iter().min() == circle.first());
    once.map(|circle| Vec::from_iter(circle.iter().map(|it| it.join("::"))).join(" -> ")).collect()
}

fn shortest_circle<'a>(
    start: &'a Name,
    imports: &'a BTreeMap<Name, BTreeSet<Name>>,
) -> Option<Vec<&'a Name>> {
    let (mut paths, mut reached) =
        (std::collections::VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(path) = paths.pop_front() {
        for next in imports.get(*path.last()?).into_iter().flatten() {
            let longer = [&path[..], &[next]].concat();
            if next == start {
                return Some(longer);
            }
            paths.extend(reached.insert(next).then_some(longer));
        }
    }
    None
}

fn impure(sources: &Sources) -> Vec<String> {
    let is_pure = |path: &[String]| {
        let path = path.join("::") + "::";
        PURE.iter().any(|pure| path.starts_with(&format!("{pure}::")))
    };
    let uses = sources.iter().flat_map(|(module, source)| {
        let impure = paths(source).into_iter().filter(|it| it[0] == "std" && !is_pure(&it[1..]));
        impure.map(move |path| format!("{} uses {}", module.join("::"), path.join("::")))
    });
    uses.collect()
}

/// From the crate's root, if it is within the crate.
fn resolve(module: &[String], path: &[String]) -> Option<Name> {
    let ups = path.iter().take_while(|name| *name == "super").count();
    match path[0].as_str() {
        "crate" => Some(path[1..].into()),
        "super" => Some([module.get(..module.len().checked_sub(ups)?)?, &path[ups..]].concat()),
        _ => None,
    }
}

/// Every path in the code before the file's tests, with `a::{b, c}` spelt out.
fn paths(source: &str) -> Vec<Name> {
    let code = ["\n#[test]", "\n#[cfg(test)]\nmod tests {"]
        .iter()
        .fold(source, |code, tests| code.split(tests).next().unwrap_or_default());
    let lines = code.lines().map(|line| line.split("//").next().unwrap_or_default());
    // Every other piece is a string.
    let code: String = lines.flat_map(|line| line.split('"').step_by(2).chain([" "])).collect();
    let (mut paths, mut groups, mut path) = (Vec::new(), Vec::<Name>::new(), Name::new());
    let is_in_name = |it: char| it.is_alphanumeric() || it == '_' || it == ':';
    for piece in code.split_inclusive(|it| !is_in_name(it)) {
        let word = piece.trim_end_matches(|it| !is_in_name(it));
        path.extend(word.split("::").filter(|name| !name.is_empty()).map(String::from));
        if piece.ends_with("::{") {
            groups.push(path.clone());
            continue;
        }
        paths.extend((!word.is_empty() && path.len() > 1).then(|| path.clone()));
        if piece.ends_with('}') {
            groups.pop();
        }
        path = groups.last().cloned().unwrap_or_default();
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sources(files: &[(&str, &str)]) -> Sources {
        let name = |module: &str| module.split('/').map(String::from).collect();
        files.iter().map(|(module, source)| (name(module), source.to_string())).collect()
    }

    #[test]
    fn a_circle_is_found_at_any_depth_and_in_any_spelling() {
        let files = [
            ("a", "use crate::{b::{x, y}, d};"),
            ("b", ""),
            ("b/x", "fn f() { super::y::g() }"),
            ("b/y", "use super::{x as z};\nuse super::super::c::T;"),
            ("c", "struct T(crate::a::U);"),
            ("d", "// crate::a\n#[test]\nfn f() { crate::a::g() }"),
        ];
        assert_eq!(circles(&sources(&files)), ["a -> b -> c -> a", "b::x -> b::y -> b::x"]);
    }

    #[test]
    fn the_core_may_have_durations_and_no_clock() {
        let files = [("a", "use std::time::{Duration, Instant};\nuse std::{fs, mem, time};")];
        let expected = ["a uses std::time::Instant", "a uses std::fs", "a uses std::time"];
        assert_eq!(impure(&sources(&files)), expected);
    }
}
