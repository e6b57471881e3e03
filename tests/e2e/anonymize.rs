//! `--anonymize`, on processes that have names of their own everywhere.

use lockmon_tests::*;

const PLANTED: [&str; 7] = ["quokka", "Müller", "zanzibar", "s3cret", "wombat", "4242", "10.77"];

/// Holds a lock while it waits for a child, in the one case, or for a remote socket, in the other.
const SCRIPT: &str = r#"
import socket, subprocess, threading
ledger_lock, feed_lock, listener = threading.Lock(), threading.Lock(), socket.create_server(("10.77.0.9", 0))
def post_entry():
    with ledger_lock: subprocess.run(["sh", "-c", "sleep 600; :", "--password=s3cret", "Müller"])
def read_feed():
    with feed_lock: socket.create_connection(listener.getsockname()).recv(1)
for body in 2 * [post_entry, read_feed]:
    threading.Thread(target=body, name="wombat-" + body.__name__).start()
print("ready", flush=True)
"#;

#[test]
fn no_name_is_left_and_the_diagnosis_stays() {
    let lab = Lab::shared();
    let namespace = Namespace::new(&lab);
    lab.run(namespace.command("ip address add 10.77.0.9/32 dev lo"));
    lab.run(namespace.command("hostname zanzibar-07"));
    lab.sh.write_file("Müller data/quokka.py", SCRIPT).unwrap();
    let line =
        format!("{} env SLURM_JOB_ID=9 SLURM_JOB_NAME=wombat {}", as_user(4242), python::DEBIANS);
    let script = lab.start(namespace.command(&line).arg(lab.path("Müller data/quokka.py")));
    script.wait_for_line("ready");
    outlast_long_hold();

    let inspect = |options: &str| {
        lab.report(namespace.monitor(&format!("inspect --pid={} {options}", script.pid())))
    };
    let plain = inspect("--capture=plain.capture");
    assert!(PLANTED.iter().all(|name| plain.to_string().contains(name)), "{plain}");
    lab.sh.write_file("plain.json", plain.to_string()).unwrap();
    let json_of = |line: &str| Report::of(&lab.finish(lab.monitor(line)));
    let reports = [
        inspect("--anonymize --capture=live.capture --html=page.html"),
        json_of("show plain.json --json --anonymize"),
        json_of("replay plain.capture --json --anonymize --capture=later.capture"),
        json_of("replay live.capture --json"),
        json_of("replay later.capture --json"),
    ];
    let mut outputs =
        vec![lab.run(cmd!(
            lab.sh,
            "sh -c 'cat page.html; gunzip <live.capture; gunzip <later.capture'"
        ))];
    for report in reports {
        assert_eq!(
            Vec::from_iter(report.findings.iter().map(|it| &*it.kind)),
            ["long_hold"; 2],
            "{report}"
        );
        for words in [
            ["ledger_lock", "post_entry", "waiting for its child"],
            ["feed_lock", "read_feed", "reading a socket"],
        ] {
            assert!(
                report.findings.iter().any(|it| words.iter().all(|word| it.names(word))),
                "{report}"
            );
        }
        outputs.push(report.to_string());
    }
    for output in outputs {
        // A number may recur by chance within another.
        let words = Vec::from_iter(output.split(|it: char| !it.is_alphanumeric() && it != '.'));
        let is_left = |name: &&&str| {
            if name.starts_with(char::is_numeric) {
                words.iter().any(|it| **name == *it || it.starts_with("10.77.0"))
            } else {
                output.contains(**name)
            }
        };
        assert_eq!(PLANTED.iter().find(is_left), None, "{output}");
    }
}
