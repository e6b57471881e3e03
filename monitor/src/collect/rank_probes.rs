//! Puts a rank's progress probes where the plan wants them.

use super::target::Target;
use super::tools::Tools;
use crate::probes::progress::{Point, ProgressProbes};
use crate::process::table;
use anyhow::{Context, Result};
use itertools::Itertools;
use monitor_core::mpi::standard;
use monitor_core::mpi::standard::{COMMON_CALLS, POLLS};
use monitor_core::observation::note::Note;
use monitor_core::observation::ranks::ProbeCounts;
use monitor_core::plan::WantedProbes;
use monitor_ebpf::progress::{Meaning, action};

const ADVANCE: Meaning = Meaning { action: action::ADVANCE, result_argument: 0, function: 0 };

#[derive(Default)]
pub struct RankProbes {
    attached: Option<ProgressProbes>,
    placed: WantedProbes,
    failed: bool,
}

impl RankProbes {
    pub(super) fn read(&mut self, tools: &mut Tools, target: &Target) -> ProbeCounts {
        let status = self.attached.as_ref().map(ProgressProbes::status).unwrap_or_default();
        if let Some(failure) = &status.failure {
            self.fail(tools, target, failure);
        }
        ProbeCounts {
            armed_at: status.armed_at.filter(|_| !status.ended),
            advanced: status.seen.advances > 0,
            failed: self.failed,
            polls: status.seen.polls,
            last_poll: status.seen.last_poll as usize,
        }
    }

    pub(super) fn provide(&mut self, tools: &mut Tools, target: &Target, wanted: &WantedProbes) {
        if *wanted == WantedProbes::default() {
            *self = Self { failed: self.failed, ..Self::default() };
        } else if !self.failed
            && let Err(error) = self.place(tools, target, wanted)
        {
            self.fail(tools, target, &format!("{error:#}"));
        }
    }

    fn place(&mut self, tools: &mut Tools, target: &Target, wanted: &WantedProbes) -> Result<()> {
        let mut points = Vec::new();
        for address in wanted.returns.difference(&self.placed.returns) {
            let site = tools.symbols.return_site(&target.space, *address);
            let (file, offset) = site.context(match crate::symbols::DECODES_FUNCTIONS {
                true => "the code that called MPI cannot be decoded",
                false => "the code that called MPI is not decoded on this architecture",
            })?;
            points.push(Point { file, offset, meaning: ADVANCE });
        }
        let adds_calls = wanted.all_calls && !self.placed.all_calls;
        if adds_calls {
            points.extend(call_points(tools, target));
        }
        if points.is_empty() && !adds_calls {
            return Ok(());
        }
        let kernel = tools.kernel.as_ref().context("that needs BPF")?;
        let attached = match &mut self.attached {
            Some(attached) => attached,
            none => {
                none.insert(ProgressProbes::start(kernel, target.process.pid, target.memory().tid)?)
            }
        };
        attached.add(points);
        self.placed.returns.extend(&wanted.returns);
        self.placed.all_calls |= wanted.all_calls;
        Ok(())
    }

    fn fail(&mut self, tools: &mut Tools, target: &Target, cause: &str) {
        (self.failed, self.attached) = (true, None);
        if table::is_alive(target.memory().tid) {
            let cause = cause.lines().next().unwrap_or_default();
            tools.note(Note::CannotProbeRank { cause: cause.into() });
        }
    }
}

/// Each probe takes a while to remove, so only the functions that the program imports get one.
fn call_points(tools: &mut Tools, target: &Target) -> Vec<Point> {
    let imports = tools.symbols.mpi_imports(&target.space);
    let mut calls = imports.iter().filter_map(|name| standard::standard_name(name)).collect_vec();
    if calls.is_empty() {
        calls.extend(COMMON_CALLS.into_iter().chain(POLLS.map(|it| it.0)).map(String::from));
    }
    let poll = |call: &str| POLLS.iter().position(|(name, _)| *name == call);
    calls.retain(|call| standard::communicates(call) || poll(call).is_some());
    // Every binding and wrapper ends up in the profiling name. Polls are hit most, so come last.
    let calls = calls.iter().unique().sorted_by_key(|call| poll(call));
    let names = calls.map(|call| format!("P{call}")).collect_vec();
    let mut points = Vec::new();
    for module in
        tools.symbols.probe_sites(&target.space, &names.iter().map(String::as_str).collect_vec())
    {
        let point = |offset, meaning| Point { file: module.file.clone(), offset, meaning };
        for function in &module.functions {
            let Some(index) = poll(function.name.trim_start_matches('P')) else {
                points.push(point(function.entry.file_offset, ADVANCE));
                continue;
            };
            let meaning = |action| Meaning {
                action,
                result_argument: POLLS[index].1,
                function: index as u32,
            };
            // A poll whose result cannot be seen must count as one that succeeded.
            let entry = if function.returns.is_empty() { ADVANCE } else { meaning(action::POLL) };
            let exits = function.returns.iter();
            points.extend(exits.map(|exit| point(exit.file_offset, meaning(action::POLL_RETURN))));
            points.push(point(function.start, entry));
        }
    }
    points
}
