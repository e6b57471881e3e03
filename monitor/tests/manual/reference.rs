//! Findings, metrics, alerts, configuration and profiles.

use crate::page::{Names, Page, assert_in_step, spans, words};
use monitor::daemon::config::{Config, Overrides};
use monitor::workloads::Profiles;
use monitor_core::report::finding::Kind;

#[test]
fn each_kind_of_finding_has_a_section() {
    let kinds = Kind::ALL.map(|kind| kind.word().to_owned()).into();
    assert_in_step(&kinds, &Page::read("docs/findings.md").headings("###"));
}

#[test]
fn each_metric_has_a_row_and_no_other_is_mentioned() {
    let metrics = |text: &str| -> Names {
        let names = words(text).filter(|word| word.starts_with("lockmon_"));
        // The .deb's name has a version here.
        names.filter(|name| name[8..].starts_with(char::is_lowercase)).map(String::from).collect()
    };
    let sources = Page::under("monitor/src/daemon/metrics", ".rs");
    let exported: Names = sources.iter().flat_map(|it| metrics(&it.text)).collect();
    let rows = Page::read("docs/metrics.md").defined();
    assert_in_step(&exported, &rows.iter().flat_map(|row| metrics(row)).collect());

    let others = [Page::under("dashboards", ".json"), Page::under("dashboards", ".yml")];
    for page in Page::manual().into_iter().chain(others.into_iter().flatten()) {
        // That one is the first key of a capture.
        for name in metrics(&page.text.replace("lockmon_capture", "")) {
            let family = ["_bucket", "_sum", "_count"].iter().find_map(|it| name.strip_suffix(it));
            assert!(exported.contains(family.unwrap_or(&name)), "{name} in {:?}", page.path);
        }
    }
}

#[test]
fn each_alert_is_tested_and_points_to_its_section_of_the_runbook() {
    let mut alerts = Names::new();
    for rules in Page::under("dashboards", "alerts.yml") {
        let tests = Page::read(rules.path.with_extension("test.yml")).text;
        for rule in rules.text.split("- alert: ").skip(1) {
            let name = words(rule).next().unwrap();
            assert!(words(&tests).any(|word| word == name), "{name} has no test");
            assert!(rule.contains(&format!("docs/runbook.md#{}\n", name.to_lowercase())), "{name}");
            alerts.insert(name.into());
        }
    }
    assert_in_step(&alerts, &Page::read("docs/runbook.md").headings("##"));
}

#[test]
fn each_configuration_key_has_a_row() {
    let tables = ["", "[defaults]", "[[target]]", "[incidents]", "[alertmanager]", "[jobs]"];
    check_format("docs/configuration.md", &tables, |text| {
        Config::parse(text, &Overrides::default()).map(drop)
    });
}

#[test]
fn each_profile_key_has_a_row() {
    let tables =
        ["", "[[lock_sets]]", "[[activities]]", "[stalls]", "[requests]", "[[requests.layouts]]"];
    check_format("docs/profiles.md", &tables, |text| {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, text)?;
        Profiles::load(&[file.path().into()]).map(drop)
    });
}

#[test]
fn each_shipped_profile_is_listed() {
    let page = Page::read("docs/profiles.md").text;
    for profile in Page::under("monitor/profiles", ".toml") {
        let name = profile.path.file_stem().unwrap().to_str().unwrap();
        assert!(page.contains(&format!("\n| {name} |")), "{name}");
    }
}

/// The parser lists the keys of a table when it meets one that is like none of them.
#[track_caller]
fn check_format(page: &str, tables: &[&str], parse: impl Fn(&str) -> anyhow::Result<()>) {
    let mut keys = Names::new();
    for table in tables {
        let complaint = format!("{:#}", parse(&format!("{table}\n0 = 0")).unwrap_err());
        keys.extend(spans(complaint.split_once("expected").unwrap().1).map(String::from));
    }
    let page = Page::read(page);
    let rows = page.defined();
    assert_in_step(&keys, &rows.iter().flat_map(|row| words(row)).map(String::from).collect());
    for example in page.blocks().filter_map(|block| block.strip_prefix("toml")) {
        parse(example).unwrap();
    }
}
