//! What is looked at later and elsewhere: a large core, and a large page.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use lockmon_tests::{Browser, Lab, Signal};
use serde_json::Value;
use xshell::{Shell, cmd};

use super::inspect::{deadlocked_crowd, milliseconds};
use super::ratio::Ratio;
use super::spread::Spread;
use crate::build;

const ROUNDS: usize = 5;

pub fn core(sh: &Shell) -> Result<()> {
    println!("a deadlock in a sparse kernel core of 10 GiB, with 1,000 threads");
    let (lab, program) = (Lab::exclusive(), build::artifact(sh, "crowd"));
    let crowd = lab.start(cmd!(lab.sh, "prlimit --core=unlimited {program} 1 1000 1 10"));
    crowd.send_line("\n");
    crowd.wait_for_line("populated");
    sleep(Duration::from_secs(1));
    crowd.signal(Signal::ABORT);
    let core = lab.kernel_core(&crowd);
    let tools = [
        ("monitor inspect", lab.monitor("inspect --core").arg(&core).ignore_status()),
        ("gdb", cmd!(lab.sh, "gdb -batch -ex 'thread apply all bt' {program} {core}")),
    ];
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for ((_, command), times) in tools.iter().zip(&mut times) {
            times.push(milliseconds(command, "cross")?);
        }
    }
    for ((name, _), each) in tools.iter().zip(&times) {
        let ratio = Ratio::of(each, &times[1]);
        println!("  {name:<20}{:>8.1} ms  {ratio} times gdb", Spread::of(each).median);
    }
    let timed = cmd!(lab.sh, "/usr/bin/time --quiet --format=%M").arg(lab.monitor_path());
    let peak: f64 =
        lab.finish(timed.args(["inspect", "--core"]).arg(&core)).stderr.trim().parse()?;
    println!(
        "  {} MB of file, at most {:.0} MB resident",
        core.metadata()?.len() >> 20,
        peak / 1024.0
    );
    Ok(())
}

pub fn page(sh: &Shell) -> Result<()> {
    println!("opening a page in Chromium, with 10,000 threads in as many groups");
    let lab = Lab::exclusive();
    let crowd = deadlocked_crowd(sh, &lab, 10);
    sleep(Duration::from_secs(1));
    let mut report = lab.inspect(crowd.pid(), "").json;
    let model = report["threads"][0].clone();
    report["threads"] = Value::from_iter((0..10_000).map(|_| model.clone()));
    lab.sh.write_file("large.json", report.to_string())?;
    lab.finish(lab.monitor("show large.json --html=page.html"));
    let browser = Browser::start(&lab);
    let open = |_| {
        let start = Instant::now();
        browser.open("page.html");
        browser.evaluate("document.body.offsetHeight");
        start.elapsed().as_secs_f64() * 1e3
    };
    let times = Vec::from_iter((0..ROUNDS).map(open));
    println!("  {} kB, {} ms", lab.path("page.html").metadata()?.len() / 1000, Spread::of(&times));
    Ok(())
}
