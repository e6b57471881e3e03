//! The fields of a report. They are read from the types, since no one report has them all.

use crate::page::{Names, Page, assert_in_step, spans, words};
use std::collections::BTreeMap;

#[test]
fn each_field_has_a_row_and_each_value_is_mentioned() {
    let mut types = serialised_types();
    let (mut fields, mut values) = (Names::new(), Names::new());
    let mut pending = vec!["Incident".to_owned()];
    while let Some(name) = pending.pop() {
        let mut attributes = String::new();
        for line in types.remove(&name).unwrap_or_default() {
            if line.starts_with("#[") {
                attributes += &line;
                continue;
            }
            let attributes = std::mem::take(&mut attributes);
            match line.strip_prefix("pub ").and_then(|field| field.split_once(':')) {
                None => _ = values.insert(snake_case(line.trim_end_matches(','))),
                Some(_) if attributes.contains("(skip)") => {}
                Some((field, kind)) => {
                    pending.extend(types_in_json(kind));
                    let renamed = attributes.split_once("rename = \"");
                    let field = renamed.and_then(|it| words(it.1).next()).unwrap_or(field);
                    fields.extend((!attributes.contains("flatten")).then(|| field.to_owned()));
                }
            }
        }
    }
    let page = Page::read("docs/report.md");
    assert_in_step(&fields, &page.defined());

    let pages = ["report", "findings", "mpi"].map(|it| Page::read(format!("docs/{it}.md")).prose());
    let mut mentioned: Names = pages.iter().flat_map(|it| spans(it)).map(String::from).collect();
    mentioned.extend(Page::read("docs/findings.md").headings("###"));
    assert!(values.contains("in_fork_parent"));
    assert_eq!(&values - &mentioned, Names::new(), "the manual lacks these values");
}

/// In JSON, a phrase or an ID is a string, and a verdict is its wording.
fn types_in_json(kind: &str) -> Vec<String> {
    match kind {
        _ if kind.contains("F::Sentences") => vec!["Wording".into()],
        _ if kind.contains("F::") => Vec::new(),
        _ => words(kind).map(String::from).collect(),
    }
}

/// The lines of each, as rustfmt lays them out, without comments.
fn serialised_types() -> BTreeMap<String, Vec<String>> {
    let folders =
        ["monitor-core/src/observation", "monitor-core/src/report", "monitor/src/daemon/incidents"];
    let files = ["monitor-core/src/form.rs", "monitor/src/daemon/role.rs"].map(Page::read);
    let sources = folders.iter().flat_map(|folder| Page::under(folder, ".rs"));
    let mut types = BTreeMap::new();
    for source in sources.chain(files) {
        for item in source.text.split("\n#[derive(").skip(1) {
            let (head, body) = item.split_once(['{', ';']).unwrap();
            if words(head).any(|word| word == "Serialize") {
                let lines = body.lines().skip(1).take_while(|line| *line != "}").map(str::trim);
                let lines = lines
                    .filter(|line| !line.is_empty() && !line.starts_with("//"))
                    .map(String::from);
                let name = words(head).skip_while(|word| !["struct", "enum"].contains(word)).nth(1);
                types.insert(name.unwrap().to_owned(), lines.collect());
            }
        }
    }
    types
}

fn snake_case(name: &str) -> String {
    let parts = name.chars().map(|it| if it.is_uppercase() { format!("_{it}") } else { it.into() });
    parts.collect::<String>()[1..].to_lowercase()
}
