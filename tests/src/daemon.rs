//! A running `monitor daemon`.

use serde_json::Value;
use xshell::{Cmd, cmd};

use crate::{LONG_HOLD, Lab, Namespace, Process, wait_for};

pub struct Daemon<'lab> {
    pub process: Process,
    pub address: String,
    lab: &'lab Lab,
    namespace: Option<&'lab Namespace<'lab>>,
}

impl<'lab> Daemon<'lab> {
    /// Returns once the daemon listens on a free port and watches.
    pub fn start(lab: &'lab Lab, pid: u32, options: &str) -> Self {
        let threshold = if options.contains("--long-hold") { "" } else { LONG_HOLD };
        let command = lab.monitor(&format!("daemon --pid={pid} {threshold} {options}"));
        Self::launch(lab, None, command.arg("--web.listen-address=127.0.0.1:0"))
    }

    /// One that finds its own targets, on its usual port and socket.
    pub fn searching(lab: &'lab Lab, namespace: &'lab Namespace, options: &str) -> Self {
        let threshold = if options.contains("--long-hold") { "" } else { LONG_HOLD };
        let arguments = format!("daemon --state-dir=incidents {threshold} {options}");
        Self::launch(lab, Some(namespace), namespace.monitor(&arguments))
    }

    pub fn launch(lab: &'lab Lab, namespace: Option<&'lab Namespace>, command: Cmd) -> Self {
        let process = lab.start(command);
        let line = process.wait_for_line("listening on 127.0.0.1:");
        let port =
            line.split_once("127.0.0.1:").unwrap().1.chars().take_while(char::is_ascii_digit);
        let address = format!("127.0.0.1:{}", String::from_iter(port));
        process.wait_for_line("ready");
        Self { process, address, lab, namespace }
    }

    pub fn metrics(&self) -> String {
        let address = &self.address;
        let curl = self.namespace.map_or(cmd!(self.lab.sh, "curl"), |it| it.host_command("curl"));
        self.lab.run(curl.args(["-fsS", &format!("http://{address}/metrics")]))
    }

    /// Waits until the series that start like this add up to an acceptable value, and returns
    /// that scrape.
    #[track_caller]
    pub fn wait_for_series(&self, series: &str, accept: impl Fn(f64) -> bool) -> String {
        wait_for(series, || match self.metrics() {
            metrics if Self::total(&metrics, series).is_some_and(&accept) => Ok(metrics),
            metrics => Err(format!("{metrics}{}", self.process)),
        })
    }

    /// Waits until another look has ended, and returns that scrape.
    #[track_caller]
    pub fn wait_for_a_look(&self) -> String {
        let series = "lockmon_look_seconds_total";
        let before = Self::total(&self.metrics(), series).unwrap();
        self.wait_for_series(series, |total| total > before)
    }

    /// The heads of the incidents in the lab's folder `incidents`, all of which must be readable.
    #[track_caller]
    pub fn incidents(lab: &Lab) -> Vec<Value> {
        let listed = lab.finish(lab.monitor("incidents --state-dir=incidents --json"));
        assert!(listed.status.success() && listed.stderr.is_empty(), "{listed}");
        serde_json::from_str(&listed.stdout).unwrap()
    }

    /// The sum of the series with this name, or `None` if there is none.
    pub fn total(metrics: &str, series: &str) -> Option<f64> {
        let lines = metrics.lines().filter(|line| line.starts_with(series));
        let values = lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values.reduce(|sum, value| sum + value)
    }

    /// Waits until this many findings of a kind are open, and returns that scrape.
    #[track_caller]
    pub fn wait_for_findings(&self, kind: &str, count: u32) -> String {
        let series = format!("lockmon_findings{{kind=\"{kind}\",");
        self.wait_for_series(&series, |total| total == f64::from(count))
    }
}
