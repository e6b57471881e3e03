//! Lists the words that the monitor itself puts into reports and captures, for `--anonymize` to keep.

use anyhow::Result;
use heck::ToSnakeCase;
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

const SOURCES: [&str; 4] = ["src/render", "src/daemon/role.rs", "profiles", "../monitor-core/src"];

pub fn write(list: &Path) -> Result<()> {
    let mut words = BTreeSet::new();
    for source in SOURCES {
        println!("cargo:rerun-if-changed={source}");
        collect(Path::new(source), &mut words)?;
    }
    Ok(fs::write(list, Vec::from_iter(words).join("\n"))?)
}

fn collect(path: &Path, words: &mut BTreeSet<String>) -> Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| collect(&entry?.path(), words));
    }
    let is_source = path.extension().is_some_and(|it| it == "rs" || it == "toml");
    if !is_source || path.ends_with("tests.rs") || path.ends_with("scene.rs") {
        return Ok(());
    }
    let text = fs::read_to_string(path)?;
    let lines = text.lines().map(str::trim);
    // Tests are full of names that are made up.
    let lines = lines.take_while(|line| *line != "#[test]" && *line != "mod tests {");
    let code =
        Vec::from_iter(lines.filter(|line| !line.starts_with("//") && !line.starts_with("# ")))
            .join("\n");
    let code = code.replace("'\"'", "").replace("\\\"", " ");
    for (index, piece) in code.split('"').enumerate() {
        let all = piece.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
        match index % 2 {
            1 => words.extend(all.flat_map(|it| [it.to_lowercase(), it.to_lowercase() + "s"])),
            // JSON has the variants of enums by their names.
            _ => words.extend(
                all.filter(|it| it.starts_with(char::is_uppercase)).map(|it| it.to_snake_case()),
            ),
        }
    }
    Ok(())
}
