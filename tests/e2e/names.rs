//! A name is shown whole, and is never taken for an identity.

use lockmon_tests::*;

#[test]
fn two_locks_of_one_name_stay_two() {
    let lab = Lab::shared();
    let built = Program::new("namesakes.c").build(&lab);
    // `objcopy` gives each new name once in a run.
    lab.run(cmd!(lab.sh, "objcopy --redefine-sym=east=guard {built} half"));
    lab.run(cmd!(lab.sh, "objcopy --redefine-sym=west=guard half a_name_of_over_15_bytes"));
    let subject = Subject::launch(&lab, lab.sh.cmd(lab.path("a_name_of_over_15_bytes")));
    subject.play("");
    let report = lab.inspect(subject.pid(), "");
    check(&report, &subject.truth(Mode::Late));

    lab.sh.write_file("saved.json", report.json.to_string()).unwrap();
    let text = lab.finish(lab.monitor("show saved.json")).stdout;
    assert!(text.starts_with("DEADLOCK  a_name_of_over_15_bytes ("), "{text}");
    assert!(
        !text.contains("held by itself") && text.matches("Behind guard").count() == 1,
        "{text}"
    );
    let tree = lab.run(lab.monitor("top saved.json -n1 --ascii --view=waits"));
    let victim = report.json["findings"][0]["victims"][0]["tid"].to_string();
    assert!(tree.contains(&format!("blocks {victim}")), "{tree}");

    // As the first release saved it.
    let old = report.json.to_string().replace("\"lock_id\"", "\"unknown_field\"");
    let mut old: serde_json::Value = serde_json::from_str(&old).unwrap();
    for lock in old["findings"][0]["locks"].as_array_mut().unwrap() {
        lock.as_object_mut().unwrap().remove("id").unwrap();
    }
    lab.sh.write_file("old.json", old.to_string()).unwrap();
    let text = lab.finish(lab.monitor("show old.json")).stdout;
    assert!(text.contains("wants  guard\n") && text.matches("Behind guard").count() == 1, "{text}");
}

#[test]
fn a_users_program_with_a_schedulers_name_is_no_scheduler_to_top() {
    let lab = Lab::shared();
    let namespace = Namespace::with_own_pids(&lab);
    let built = Program::new("at_rest.c").build(&lab);
    let subjects = [("slurmctld", 4242), ("munged", 0)].map(|(name, uid)| {
        let (owner, path) = (format!("--owner={uid}"), lab.path(name));
        lab.run(cmd!(lab.sh, "install {owner} {built} {path}"));
        Subject::launch(&lab, namespace.command(&as_user(uid)).arg(path))
    });
    subjects.iter().for_each(|subject| subject.play(""));
    let frame = lab.run(namespace.command("").arg(lab.monitor_path()).args(["top", "-n1"]));
    assert!(frame.contains("munged") && !frame.contains("slurmctld"), "{frame}");
}
