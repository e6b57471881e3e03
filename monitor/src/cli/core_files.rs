//! `monitor inspect --core`

use super::flags::Analysis;
use super::output::{Capturing, Printing};
use super::{Outcome, progress};
use crate::collect::detail::Detail;
use crate::host::core_file::{CoreHost, Files};
use crate::render::convert::ToText;
use crate::session::Session;
use anyhow::ensure;
use itertools::Itertools;
use monitor_core::capture::Command;
use monitor_core::engine::EngineSettings;
use monitor_core::merge;
use monitor_core::thresholds::Thresholds;
use std::path::PathBuf;
use std::time::Duration;

pub fn inspect(
    paths: &[PathBuf],
    files: &Files,
    analysis: &Analysis,
    capturing: &Capturing,
    printing: &Printing,
) -> Outcome {
    ensure!(
        paths.len() == 1 || capturing.capture.is_none(),
        "a capture holds one core; give --capture with one --core"
    );
    let mut tools = analysis.tools(files.sysroot.as_deref())?;
    // The rules that a core can prove ask for no duration, and the others do not run.
    let thresholds = Thresholds { long_hold: Duration::ZERO, stall: Duration::ZERO };
    let settings = EngineSettings { thresholds, suppress: Vec::new(), samples_ranks: false };
    let mut reports = Vec::new();
    for path in paths {
        progress::set(format!("reading {}", path.display()));
        let mut session = Session::new(CoreHost::open(path, files, &mut tools)?, settings.clone());
        capturing.start(&mut session, Command::Inspect, printing)?;
        session.step(Detail::AllThreads)?;
        reports.push(session.engine.inspection().to_text());
        Capturing::finish(session.capture.take())?;
    }
    let runs = reports.iter().flat_map(|it| &it.processes).map(|it| Some(it.job.as_ref()?.key()));
    if reports.len() > 1 && { runs }.all_equal_value().is_ok_and(|run| run.is_some()) {
        reports = vec![merge::combine(reports)];
    }
    reports.sort_by_key(|report| report.findings.is_empty());
    super::outcome(&printing.publish(reports)?)
}
