//! The examples under `--help` and in the manual pages. A test parses each of them.

use itertools::Itertools;

/// What it does, and the command line.
pub type Example = (&'static str, &'static str);

pub fn of(command: &str) -> &'static [Example] {
    match command {
        "monitor" => &[
            ("See what is slow or stuck on this node", "sudo monitor top"),
            ("Explain a process that hangs", "sudo monitor inspect --pid 4117"),
            ("Explain a Slurm job that hangs", "sudo monitor job 4711"),
            ("Find the contention in a program", "sudo monitor record -- ./server"),
        ],
        "inspect" => &[
            ("Explain a process that hangs", "sudo monitor inspect --pid 4117"),
            ("Explain an MPI run, by its launcher", "sudo monitor inspect --pid 9020 --tree"),
            ("List every thread's stack", "sudo monitor inspect --pid 4117 --threads"),
            ("Keep the evidence", "sudo monitor inspect --pid 4117 --json > hang.json"),
            ("Keep every observation", "sudo monitor inspect --pid 4117 --capture hang.capture"),
            ("Explain a core file", "monitor inspect --core core.4117"),
            (
                "The same on another machine",
                "monitor inspect --core core.4117 --sysroot ./node-root",
            ),
            (
                "Make a page for a ticket",
                "sudo monitor inspect --pid 4117 --html hang.html --anonymize",
            ),
        ],
        "record" => &[
            ("Watch a daemon for a minute", "sudo monitor record --pid 4117 --duration 1m"),
            ("Check a program's lock order", "sudo monitor record --deep --budget off -- ./server"),
            ("Save the report", "sudo monitor record --pid 4117 --output busy.json"),
            ("Save a flame graph's input", "sudo monitor record --pid 4117 --folded busy.folded"),
            (
                "Draw waiting over time, and blame",
                "sudo monitor record --pid 4117 --html busy.html",
            ),
        ],
        "top" => &[
            ("List this node's daemons and jobs, worst first", "sudo monitor top"),
            ("Watch a process by its name", "sudo monitor top slurmctld"),
            ("Watch a job's processes on this node", "sudo monitor top 4711"),
            ("See where each lock is taken", "sudo monitor top --pid 4117 --deep"),
            ("Open the latest incident", "sudo monitor top last"),
            ("Open a saved report", "monitor top hang.json"),
            ("Log a minute of blame", "sudo monitor top slurmctld -n 60 --view blame > blame.log"),
        ],
        "daemon" => &[
            ("Watch the scheduler daemons on this node", "sudo monitor daemon"),
            ("Export the metrics of one process", "sudo monitor daemon --pid 4117"),
            ("Serve other hosts", "sudo monitor daemon --web.listen-address 0.0.0.0:10147"),
            ("Check a configuration", "monitor daemon --config lockmon.toml --check-config"),
        ],
        "job" => &[
            ("Find out whether a job hangs, and where", "sudo monitor job 4711"),
            ("The same for an element of a PBS array", "sudo monitor job 4711[2].server"),
            ("With no scheduler", "sudo monitor job --hosts n[01-16] --launcher pdsh"),
            ("Allow for a job with long exchanges", "sudo monitor job 4711 --stall 2m"),
            ("Read what the daemons saved of your job", "monitor job 4711 --saved"),
            ("Keep the evidence", "sudo monitor job 4711 --json > job.json"),
            ("Draw the ranks", "sudo monitor job 4711 --html job.html"),
        ],
        "incidents" => &[
            ("List them", "sudo monitor incidents"),
            ("Show the latest", "sudo monitor incidents last"),
            ("Make a page of it", "sudo monitor incidents last --html incident.html"),
            ("Read a copy from another host", "monitor incidents --state-dir ./lockmon"),
        ],
        "show" => &[
            ("Print a saved report", "monitor show hang.json"),
            ("Give one verdict from several nodes' reports", "monitor show n1.json n2.json"),
        ],
        "replay" => &[
            ("Diagnose again from a capture", "monitor replay hang.capture"),
            ("Turn a capture into a report", "monitor replay hang.capture --json > hang.json"),
            (
                "Make a copy to send on",
                "monitor replay hang.capture --anonymize --capture sent.capture",
            ),
        ],
        "doctor" => &[("See what works on this machine", "sudo monitor doctor")],
        _ => &[],
    }
}

/// For the end of `--help`.
pub fn text(command: &str) -> String {
    let examples = of(command).iter().map(|(about, line)| format!("  # {about}\n  {line}"));
    format!("Examples:\n{}", examples.format("\n\n"))
}

#[test]
fn every_command_has_examples_that_parse() {
    let root = super::definition();
    for command in root.get_subcommands().filter(|it| !it.is_hide_set()).chain([&root]) {
        let name = command.get_name();
        assert!(!of(name).is_empty(), "`{name}` has no example");
        for (_, line) in of(name) {
            let words = line.trim_start_matches("sudo ").split(' ').take_while(|it| *it != ">");
            let matches = root.clone().try_get_matches_from(words);
            let matches = matches.unwrap_or_else(|error| panic!("{line}: {error}"));
            assert!(name == "monitor" || matches.subcommand_name() == Some(name), "{line}");
        }
    }
}
