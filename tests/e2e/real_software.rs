//! Servers and pipelines that people really run, whose idle threads look much like hung ones.

use lockmon_tests::*;

const WEB_SERVER: &str = "require('http').createServer((_, reply) => require('crypto')\
    .pbkdf2('a', 'b', 500, 32, 'sha256', () => reply.end('ok'))).listen(8080, '127.0.0.1')";
const MAKEFILE: &str = "all: 1 2 3 4 5 6\n%:\n\t@while :; do sleep $(PAUSE); echo $@ | cat; done";

/// Each is a name, a server, and a client that keeps it busy. They run in `sh`.
const PROGRAMS: [(&str, &str, &str); 7] = [
    (
        "postgres",
        "bin=$(echo /usr/lib/postgresql/*/bin); as='setpriv --reuid=postgres --regid=postgres --clear-groups'; \
         install -d -o postgres data && $as $bin/initdb --no-sync data && exec $as $bin/postgres -D data -k '' -c fsync=off",
        "export PGHOST=127.0.0.1 PGUSER=postgres; pgbench -i postgres && pgbench -c 4 -R 100 -T 900 postgres",
    ),
    (
        "redis",
        "exec redis-server --bind 127.0.0.1 --appendonly yes",
        "redis-cli -r -1 -i 0.002 incr count",
    ),
    ("node", "exec node -e \"$WEB_SERVER\"", "curl -s --rate 100/s '127.0.0.1:8080/[1-99999]'"),
    (
        "prometheus",
        "exec prometheus --config.file=/dev/null --storage.tsdb.path=series --web.listen-address=127.0.0.1:9090",
        "curl -s --rate 20/s '127.0.0.1:9090/metrics?[1-99999]'",
    ),
    ("java", "exec java -Xmx64m -XX:-UsePerfData \"$WORKERS\" ${LOAD:-idle}", "sleep 900"),
    ("make", "exec make -j3 PAUSE=${LOAD:+0.0}60", "sleep 900"),
    (
        "xz",
        "if [ $LOAD ]; then tar c /usr; else tar c /etc; sleep 900; fi | nice xz -T2 -1 >/dev/null",
        "sleep 900",
    ),
];

#[test]
fn nothing_is_raised_idle_or_loaded() {
    let lab = Lab::exclusive();
    let namespace = Namespace::with_own_pids(&lab);
    lab.sh.write_file("Makefile", MAKEFILE).unwrap();
    lab.sh.set_var("WEB_SERVER", WEB_SERVER);
    lab.sh.set_var("WORKERS", Program::source("Workers.java"));
    let start = |script: &str| lab.start(namespace.command("sh -c").arg(script));
    let mut servers =
        Vec::from(PROGRAMS.map(|(name, server, _)| (name, start(&format!("LOAD=; {server}")))));
    lab.run(cmd!(lab.sh, "ssh-keygen -q -t ed25519 -f key -N").arg(""));
    let sshd = "mkdir /run/sshd; exec /usr/sbin/sshd -D -e -f /dev/null -h $PWD/key -o ListenAddress=127.0.0.1 \
        -o StrictModes=no -o AuthorizedKeysFile=$PWD/key.pub";
    let ssh =
        "ssh -F none -i key -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null 127.0.0.1";
    servers.push(("sshd", start(sshd)));
    servers[0].1.wait_for_line("ready to accept connections");
    servers[4].1.wait_for_line("ready");

    // An idle session of each kind, which keeps a process of the server's waiting.
    let _sessions = [
        &format!("{ssh} 'echo open; cat'"),
        "(echo \"select 'open';\"; cat) | psql -h 127.0.0.1 -U postgres",
    ]
    .map(|it| {
        let session = start(it);
        session.wait_for_line("open");
        session
    });
    let terminal = Terminal::start(&lab, cmd!(lab.sh, "bash --norc"));
    terminal.press("seq 9999999 | less\n");
    terminal.wait_for_screen(&["42"]);
    let tmux = ("tmux", terminal.variable("pid").parse().unwrap());
    let pids = |all: &[(&'static str, Process)]| {
        Vec::from_iter(all.iter().map(|(name, it)| (*name, namespace.outer_pid(it))))
    };
    assert_healthy(&lab, &[pids(&servers), vec![tmux]].concat(), || ());

    let mut load = Vec::from(PROGRAMS.map(|(_, _, client)| start(client)));
    load.push(start(&format!(
        "{ssh} 'while :; do head -c 99999 /dev/zero; sleep 0.01; done' | cat >/dev/null"
    )));
    for (index, (name, server, _)) in PROGRAMS.into_iter().enumerate().skip(4) {
        servers[index] = (name, start(&format!("LOAD=1; {server}")));
    }
    servers[4].1.wait_for_line("ready");
    assert_healthy(&lab, &[pids(&servers), vec![tmux]].concat(), || terminal.press("Space"));
    load.iter().for_each(|client| assert!(client.is_running(), "{client}"));
}

/// Looks at each process tree `LOOKS` times, 3 by default, while a recording watches them all.
pub fn assert_healthy(lab: &Lab, roots: &[(&str, u32)], act: impl Fn()) {
    let looks = std::env::var("LOOKS").map_or(3, |looks| looks.parse().expect("LOOKS is a number"));
    let others = Vec::from_iter(roots[1..].iter().map(|(_, pid)| format!("--pid={pid}")));
    let recording = lab.record(roots[0].1, &format!("--probes=waits {}", others.join(" ")));
    outlast_long_hold();
    for (look, (name, pid)) in
        (0..looks).flat_map(|look| roots.iter().map(move |root| (look, root)))
    {
        act();
        let report = lab.inspect(
            *pid,
            &format!("--tree {}", if look % 2 == 0 { lab.no_debug_files() } else { String::new() }),
        );
        assert!(report.findings.is_empty() && !report.threads.is_empty(), "{name}: {report}");
    }
    recording.stop().assert_no_finding();
}
