//! Many monitors on the same processes, in and out of nested PID namespaces, killed at random.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use lockmon_tests::*;
use rustix::process::{Pid, kill_process};

const MONITORS_AT_ONCE: u64 = 4;
const NEST: &str = "unshare --pid --fork --mount-proc --kill-child";
/// Starts a program beside a shell that stays the namespace's first process.
const BESIDE: &str = r#"exec 3<&0; "$0" <&3 & exec 3<&-; "$@"; wait"#;

/// A busy program in each of three namespaces, each within the one before.
struct Targets {
    tree: Process,
    /// As we know them.
    pids: Vec<u32>,
}

#[test]
fn the_targets_and_the_kernel_are_unharmed() {
    let setting = |name| std::env::var(name).unwrap().parse::<u64>().unwrap();
    let (kills, seed) = (setting("KILLS"), setting("SEED"));
    let lab = super::open_lab();
    let targets = Targets::start(&lab);
    let (shell_folder, attached) = (lab.sh.current_dir(), AtomicU32::new(0));
    let start = |line: String| {
        let folder = tempfile::tempdir_in(&shell_folder).unwrap().keep();
        let sh = xshell::Shell::new().unwrap();
        Process::start(cmd!(sh, "env").args(line.split(' ')), &folder.join("monitor"))
    };
    std::thread::scope(|scope| {
        for lane in 0..MONITORS_AT_ONCE {
            let (pids, start, attached) = (&targets.pids, &start, &attached);
            scope.spawn(move || {
                let mut random = Random(seed * MONITORS_AT_ONCE + lane);
                for round in 0..kills / MONITORS_AT_ONCE {
                    // Each namespace and each command gets its turn, whatever the seed.
                    let (depth, is_daemon) = ((lane + round) as usize % pids.len(), lane % 2 == 0);
                    let monitor = start(command_line(pids, depth, is_daemon, &mut random));
                    if round % 3 != 2 {
                        monitor.wait_for_line("watching");
                        attached.fetch_add(1, Ordering::Relaxed);
                    }
                    std::thread::sleep(Duration::from_millis(random.below(4000)));
                    assert!(monitor.is_running(), "{monitor}");
                    end(&monitor, depth, &mut random);
                }
            });
        }
    });
    println!(
        "{kills} monitors were killed, {} of them known to be attached",
        attached.into_inner()
    );

    for pid in &targets.pids {
        let written = || lab.sh.read_file(format!("/proc/{pid}/io")).unwrap();
        let before = written();
        wait_for("a target's next turn", || {
            (written() != before).then_some(()).ok_or_else(written)
        });
        assert!(targets.tree.is_running(), "{}", targets.tree.stderr());
        wait_for("the last breakpoint to go", || match changed_code(&lab, *pid) {
            changes if changes.is_empty() => Ok(()),
            changes => Err(changes),
        });
    }
    let log = lab.run(cmd!(lab.sh, "dmesg --notime"));
    let alarms = [
        "BUG:",
        "WARNING:",
        "Oops",
        "Call Trace",
        "protection fault",
        "detected stall",
        "traps:",
        "segfault",
    ];
    let alarms =
        Vec::from_iter(log.lines().filter(|line| alarms.iter().any(|it| line.contains(it))));
    assert!(log.contains("Linux version") && alarms.is_empty(), "{alarms:#?} in\n{log}");
    assert_eq!(lab.sh.read_file("/proc/sys/kernel/tainted").unwrap().trim(), "0", "{log}");
}

/// A monitor in the namespace at `depth`, on the target there and perhaps those further in.
fn command_line(pids: &[u32], depth: usize, is_daemon: bool, random: &mut Random) -> String {
    let watched = &pids[depth..=depth + random.below((pids.len() - depth) as u64) as usize];
    let inner = watched.iter().map(|pid| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:")).unwrap();
        ids.split_whitespace().nth(depth).unwrap().to_owned()
    });
    let enter = if depth == 0 {
        "env".into()
    } else {
        format!("nsenter --target={} --pid --mount", pids[depth])
    };
    let command = if is_daemon { "daemon --web.listen-address=127.0.0.1:0" } else { "record" };
    format!(
        "{enter} monitor {command} --deep --budget=off --pid={}",
        Vec::from_iter(inner).join(",")
    )
}

fn end(monitor: &Process, depth: usize, random: &mut Random) {
    let pid = if depth == 0 { monitor.pid() } else { monitor.first_child() };
    let signals: [&[Signal]; 3] =
        [&[Signal::KILL], &[Signal::TERM, Signal::KILL], &[Signal::STOP, Signal::KILL]];
    for signal in signals[random.below(3) as usize] {
        // After SIGTERM it may have gone already.
        let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), *signal);
        std::thread::sleep(Duration::from_millis(random.below(300)));
    }
    // `nsenter` stops when its child does.
    monitor.signal(Signal::CONT);
    monitor.finish();
}

/// Where the process's copy of libc's code differs from the file.
fn changed_code(lab: &Lab, pid: u32) -> String {
    use std::os::unix::fs::FileExt;
    let maps = lab.sh.read_file(format!("/proc/{pid}/maps")).unwrap();
    let code =
        maps.lines().find(|line| line.contains(" r-xp ") && line.contains("libc.so")).unwrap();
    let fields = Vec::from_iter(code.split([' ', '-']).filter(|field| !field.is_empty()));
    let [start, end, offset] =
        [0, 1, 4].map(|index| u64::from_str_radix(fields[index], 16).unwrap());
    let file = std::fs::read(&code[code.find('/').unwrap()..]).unwrap();
    let mut memory = vec![0; (end - start) as usize];
    std::fs::File::open(format!("/proc/{pid}/mem"))
        .unwrap()
        .read_exact_at(&mut memory, start)
        .unwrap();
    let pairs = (offset..).zip(memory.iter().zip(&file[offset as usize..]));
    pairs.filter(|(_, (now, then))| now != then).map(|(place, _)| format!("{place:#x} ")).collect()
}

impl Targets {
    fn start(lab: &Lab) -> Self {
        let busy = Program::new("busy.c").build(lab);
        let mut command = cmd!(lab.sh, "sh -c {BESIDE} {busy}");
        for _ in 0..2 {
            command = command.args(NEST.split(' ')).args(["sh", "-c", BESIDE]).arg(&busy);
        }
        let tree = lab.start(command);
        let mut pids = Vec::new();
        wait_for("the targets", || {
            (tree.stdout().matches("started").count() == 3)
                .then_some(())
                .ok_or_else(|| tree.to_string())
        });
        let mut pending = vec![tree.pid()];
        while let Some(pid) = pending.pop() {
            let children = lab.sh.read_file(format!("/proc/{pid}/task/{pid}/children")).unwrap();
            pending.extend(
                children.split_whitespace().rev().map(|child| child.parse::<u32>().unwrap()),
            );
            pids.extend(
                (std::fs::read_link(format!("/proc/{pid}/exe")).unwrap() == busy).then_some(pid),
            );
        }
        assert_eq!(pids.len(), 3);
        pids.iter().for_each(|_| tree.send_line(""));
        Self { tree, pids }
    }
}

/// A linear congruential generator, with Knuth's constants.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) % limit
    }
}
