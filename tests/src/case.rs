//! The usual test: run a program, and compare the monitor's view with the program's own.

use std::collections::BTreeSet;

use crate::{
    CAPTURE, Daemon, Lab, Mode, Program, Report, Subject, Truth, check, outlast_long_hold, python,
    watch_past_long_hold,
};

/// Declares a module of tests for each case: `name: [late, live] Case::new(..);`.
#[macro_export]
macro_rules! cases {
    ($($name:ident: [$($mode:ident),+] $case:expr;)+) => {$(
        mod $name {
            use super::*;

            fn case() -> $crate::Case {
                $case
            }

            $(#[test]
            fn $mode() {
                case().$mode();
            })+
        }
    )+};
}

pub struct Case {
    program: Program,
    /// A script of `programs/python`, to run in its place.
    script: Option<&'static str>,
    variant: &'static str,
    options: &'static str,
    without: &'static str,
    open_lab: fn() -> Lab,
}

impl Case {
    pub fn new(file: &str, variant: &'static str) -> Self {
        Self {
            program: Program::new(file),
            script: None,
            variant,
            options: "",
            without: "",
            open_lab: Lab::shared,
        }
    }

    pub fn python(script: &'static str, variant: &'static str) -> Self {
        Self { script: Some(script), ..Self::new(script, variant) }
    }

    pub fn compiled_with(self, flags: &'static str) -> Self {
        Self { program: self.program.flags(flags), ..self }
    }

    /// More options for the monitor.
    pub fn options(self, options: &'static str) -> Self {
        Self { options, ..self }
    }

    /// Kernel features for the monitor to do without.
    pub fn without(self, without: &'static str) -> Self {
        Self { without, ..self }
    }

    pub fn exclusive(self) -> Self {
        Self { open_lab: Lab::exclusive, ..self }
    }

    /// Looks after the hang, as a user would, and then with BPF and without libc's debug symbols.
    pub fn late(self) {
        let lab = (self.open_lab)();
        lab.sh.set_var("LOCKMON_WITHOUT", self.without);
        let subject = self.start(&lab);
        subject.play(self.variant);
        outlast_long_hold();
        let bpf = if self.options.contains("--no-bpf") { "" } else { "--bpf" };
        let reports = [String::new(), format!("{bpf} {}", lab.no_debug_files())].map(|more| {
            let arguments = format!("inspect {CAPTURE} {} {more}", self.options);
            println!("monitor {arguments}");
            let report = lab.report(lab.monitor(&arguments).args(subject.pid_options()));
            check(&report, &subject.truth(Mode::Late));
            lab.assert_replays(&report);
            report
        });
        if self.script.is_some() && python::has_oracle() {
            python::assert_frames_equal_py_spys(&lab, subject.pid(), &reports[1]);
        }
        assert!(subject.is_running(), "the program died: {}", *subject);
    }

    /// Looks at the core that `gcore` has taken, as an ordinary user, once the process is gone.
    pub fn core(self) {
        self.core_with(check);
    }

    /// The same, for a program whose trouble one instant cannot prove.
    pub fn core_unproven(self) {
        self.core_with(|report, truth| {
            report.assert_no_finding();
            let held = report.json["core"]["held"].as_array().unwrap();
            let tids = |role: &str| {
                BTreeSet::from_iter(
                    held.iter()
                        .flat_map(|it| it[role].as_array().unwrap())
                        .map(|it| it["tid"].as_u64().unwrap() as u32),
                )
            };
            assert_eq!(
                &tids("holders") | &tids("waiters"),
                &truth.ids("culprit") | &truth.ids("victim"),
                "{report}"
            );
        });
    }

    fn core_with(self, check: impl Fn(&Report, &Truth)) {
        let lab = (self.open_lab)();
        let subject = self.start(&lab);
        subject.play(self.variant);
        let (core, truth) = (lab.gcore(subject.pid()), subject.truth(Mode::Late));
        drop(subject);
        let inspect = lab.unprivileged(lab.monitor_path()).args(["inspect", "--json", "--core"]);
        check(&Report::of(&lab.finish(inspect.arg(core))), &truth);
    }

    /// Records every lock call from the start.
    pub fn live(self) {
        self.record("--deep --budget=off", Mode::Live);
    }

    /// Records only waits, which tells no more about a holder than a late look does.
    pub fn waits(self) {
        self.record("--probes=waits", Mode::Late);
    }

    /// The daemon has seen the program at rest for a while, and so passes over its threads.
    pub fn daemon(self) {
        let lab = (self.open_lab)();
        lab.sh.set_var("LOCKMON_WITHOUT", self.without);
        let subject = self.start(&lab);
        let daemon = Daemon::start(&lab, subject.pid(), self.options);
        outlast_long_hold();
        subject.play(self.variant);
        let metrics = daemon.wait_for_series("lockmon_findings{", |count| count == 1.0);
        let is_open = |kind: &str| {
            Daemon::total(&metrics, &format!("lockmon_findings{{kind=\"{kind}\"")) == Some(1.0)
        };
        let truth = subject.truth(Mode::Late);
        assert!(truth.last("kind").unwrap().split('|').any(is_open), "{}", daemon.process);
    }

    fn start(&self, lab: &Lab) -> Subject {
        match self.script {
            Some(file) => Subject::launch(lab, python::script(lab, &python::interpreter(), file)),
            None => Subject::start(lab, &self.program),
        }
    }

    fn record(self, probes: &str, mode: Mode) {
        let lab = (self.open_lab)();
        lab.sh.set_var("LOCKMON_WITHOUT", self.without);
        let subject = self.start(&lab);
        let recording = lab.record(subject.pid(), &format!("{CAPTURE} {probes} {}", self.options));
        subject.play(self.variant);
        watch_past_long_hold();
        let report = recording.stop();
        check(&report, &subject.truth(mode));
        lab.assert_replays(&report);
        assert!(subject.is_running(), "the program died: {}", *subject);
    }
}
