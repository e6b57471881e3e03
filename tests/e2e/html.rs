//! The HTML report, in headless Chromium. With `SCREENSHOTS=FOLDER`, each page is also saved there.

use lockmon_tests::*;
use serde_json::json;

const TAB: char = '\u{e004}';
const ENTER: char = '\u{e007}';
const ESCAPE: char = '\u{e00c}';
const PAGE: &str = "--html=page.html";

/// What every page must do. Leaves it open.
#[track_caller]
fn assert_readable(browser: &Browser, name: &str, kind: &str, stack_words: &str) {
    browser.emulate("Emulation.setScriptExecutionDisabled", json!({"value": true}));
    browser.open("page.html");
    let text = browser.text("body");
    assert!(text.trim_start().starts_with(kind) && text.contains(stack_words), "{text}");
    assert_eq!(browser.count("#toolbar"), 0, "controls that need a script are hidden without one");
    browser.emulate("Emulation.setScriptExecutionDisabled", json!({"value": false}));

    browser.set_width(360);
    browser.open("page.html");
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), true);
    browser.screenshot(&format!("{name}-narrow"));
    browser.set_width(1100);
    assert_eq!(browser.evaluate("performance.getEntriesByType('resource').length"), 0);
    let next = browser.evaluate("document.querySelector('.next').getBoundingClientRect().bottom");
    assert!(next.as_f64() < Some(400.0), "the next step is not at the top: {next}");
    browser.screenshot(name);
}

#[test]
fn a_deadlock() {
    let lab = Lab::shared();
    let subject = Subject::ready(&lab, "batch_server.c", "");
    outlast_long_hold();
    lab.inspect(subject.pid(), PAGE).only_finding("deadlock");
    let browser = Browser::start(&lab);
    assert_readable(&browser, "deadlock", "DEADLOCK", "find_array (batch_server.c:");
    assert_eq!((browser.count(".node.culprit"), browser.count(".edge.cycle")), (2, 4));
    assert!(browser.count(".node.victim") <= 2, "victims are grouped");

    browser.evaluate("document.querySelectorAll('details').forEach(it => it.open = false)");
    browser.click("a.node.culprit .name");
    assert!(browser.text("details:target .stack").contains("pthread_mutex_lock"));

    let all = browser.count("details");
    browser.press("/COMMIT_JOB");
    assert!((1..all).contains(&browser.count("details")), "{}", browser.text("#matches"));
    assert!(browser.text("details .stack").contains("commit_job"));
    browser.press(&ESCAPE.to_string());
    assert_eq!(browser.count("details"), all);

    // From the search box, Tab leads to the button for the theme, and then into the graph.
    let background = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
    let light = background();
    browser.press(&format!("{TAB}{ENTER}"));
    assert_ne!(background(), light);
    browser.screenshot("deadlock-dark");
    browser.press(&format!("{TAB}{TAB}{ENTER}"));
    assert_eq!(
        browser.evaluate("document.activeElement.parentElement.matches('details[open]:target')"),
        true
    );

    browser.emulate("Emulation.setEmulatedMedia", json!({"media": "print"}));
    assert_eq!((background(), browser.count("#toolbar")), (light, 0));
    browser.screenshot("deadlock-print");
}

#[test]
fn a_convoy_in_a_recording() {
    let lab = Lab::shared();
    let subject = Subject::start(&lab, &Program::new("convoy.c"));
    let recording = lab.record(subject.pid(), "--output=saved.json");
    subject.play("");
    (0..2).for_each(|_| watch_past_long_hold());
    let report = recording.stop();
    report.only_finding("convoy");
    lab.finish(lab.monitor(&format!("show saved.json {PAGE}")));
    let browser = Browser::start(&lab);
    assert_readable(&browser, "convoy", "CONVOY", "convoy.c:");
    assert!(browser.count(".chart rect") > 2);
    assert!(browser.text(".bar.lock").contains(&report.contention().locks[0].name));
    assert!(browser.count(".bar:not(.lock)") > 0);
}

#[test]
fn a_python_hang_whose_names_stay_text() {
    let lab = Lab::shared();
    let subject = Subject::launch(&lab, python::script(&lab, &python::interpreter(), "locks.py"));
    subject.play("cycle");
    outlast_long_hold();
    let report = lab.inspect(subject.pid(), &format!("{PAGE} {CAPTURE}"));
    let browser = Browser::start(&lab);
    assert_readable(&browser, "python", "DEADLOCK", "save (locks.py:");
    assert!(
        browser.text(".node").contains("cache_lock") && browser.text(".node").contains("saver")
    );

    let markup = r#"</title></script></style>'"><img src=//127.0.0.1/x onerror=alert(1)>"#;
    let quoted = json!(markup).to_string();
    let hostile = ["saver", "cache_lock", "locks.py", "load"]
        .into_iter()
        .fold(report.to_string(), |json, name| json.replace(name, &quoted[1..quoted.len() - 1]));
    lab.sh.write_file("hostile.json", hostile).unwrap();
    lab.finish(lab.monitor(&format!("show hostile.json {PAGE}")));
    browser.open("page.html");
    assert_eq!(browser.evaluate("document.querySelectorAll('img, script, style').length"), 2);
    assert!(browser.text("h1").contains(markup));

    lab.sh.remove_path("page.html").unwrap();
    lab.finish(lab.monitor(&format!("replay capture {PAGE}")));
    browser.open("page.html");
    assert!(browser.text("h1").contains("cache_lock"));
}

#[test]
fn an_mpi_job_and_one_of_ten_thousand_ranks() {
    let lab = Lab::exclusive();
    let job = Mpi::Mpich4.start(&lab, 3, "hook");
    let mut report = lab.inspect(job.launcher.pid(), &format!("--tree {STALL} {PAGE}")).json;
    drop(job);
    let browser = Browser::start(&lab);
    assert_readable(&browser, "mpi", "MPI HANG", "flush_statistics");
    assert_eq!([".grid a", ".grid .g0", ".grid .outlier"].map(|it| browser.count(it)), [3, 1, 1]);
    assert!(browser.count(".edge") > 0);

    let run = &mut report["findings"][0]["mpi"];
    let model = run["ranks"][2].clone();
    let ranks = (3..10_000).map(|rank| {
        let mut copy = model.clone();
        (copy["rank"], copy["node"]) = (rank.into(), format!("node{}", rank / 64).into());
        copy
    });
    run["ranks"].as_array_mut().unwrap().extend(ranks);
    run["size"] = 10_000.into();
    let model = report["threads"][0].clone();
    report["threads"] = (0..10_000).map(|_| model.clone()).collect();
    lab.sh.write_file("large.json", report.to_string()).unwrap();
    lab.finish(lab.monitor(&format!("show large.json {PAGE}")));
    assert!(lab.path("page.html").metadata().unwrap().len() < 5_000_000);
    browser.open("page.html");
    assert_eq!(browser.count(".grid a"), 10_000);
    browser.screenshot("mpi-large");
}

#[test]
fn an_incident() {
    let lab = Lab::shared();
    let subject = Subject::ready(&lab, "cycle.c", "");
    let daemon = Daemon::start(&lab, subject.pid(), "--state-dir=state");
    daemon.wait_for_findings("deadlock", 1);
    let line = format!("incidents last --state-dir=state {PAGE}");
    wait_for("the incident", || {
        Some(lab.finish(lab.monitor(&line))).filter(|it| it.status.success()).ok_or(String::new())
    });
    let page = lab.sh.read_file("page.html").unwrap();
    assert!(page.contains("Incident 2") && page.contains("north_lock"), "{page}");
}
