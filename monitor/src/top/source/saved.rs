//! Pictures in files: reports, incidents, and what `top` itself saves.

use super::reported;
use super::trend::MAX_PERIODS;
use crate::daemon::incidents::{Incident, store};
use crate::render::types::{Moment, Report};
use crate::render::{subjects, words};
use crate::report_file;
use crate::top::picture::{Origin, Picture, Tables};
use anyhow::{Result, anyhow};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub fn load(path: &Path) -> Result<Picture> {
    #[derive(Deserialize)]
    struct Extras {
        incident: Option<IgnoredAny>,
        top: Option<Tables>,
    }
    let report = report_file::load(path)?;
    let extras: Extras =
        serde_json::from_slice(&report_file::read_json(path)?).map_err(|error| {
            anyhow!("{} is not a whole report: {error}; save it again", path.display())
        })?;
    let mut tables = extras.top.unwrap_or_else(|| reported::tables(&report, &[]));
    tables.threads.sort_by_key(|thread| thread.facts.id);
    let about = if extras.incident.is_some() {
        let Incident { head, history, .. } = store::load(path)?;
        add_trends(&mut tables, &history);
        let end = head.cleared.map_or("not seen to clear".into(), |at| format!("cleared {at}"));
        format!("incident on {}, opened {}, {end}", head.node, head.opened)
    } else {
        let node = report.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
        format!("report {}, made{node}", path.file_name().unwrap_or_default().display())
    };
    let named = report.processes.iter().filter(|process| !process.followed);
    let title = words::list(named.map(subjects::process), 1);
    Ok(Picture { title, origin: Origin::Saved(about), report, tables, ..Picture::default() })
}

/// Into a new file in `folder`, as a report with one more field.
pub fn save(picture: &Picture, folder: &Path) -> Result<PathBuf> {
    #[derive(Serialize)]
    struct Saved<'a> {
        #[serde(flatten)]
        report: &'a Report,
        top: &'a Tables,
    }
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let path = folder.join(format!("lockmon-{}.json", time.replace(['-', ':'], "")));
    let json = serde_json::to_vec(&Saved { report: &picture.report, top: &picture.tables })?;
    // Root may be in a folder where others can plant links.
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
    file.and_then(|mut file| file.write_all(&json)).map_err(|error| {
        anyhow!("cannot write {}: {error}; try again, or start elsewhere", path.display())
    })?;
    Ok(path)
}

fn add_trends(tables: &mut Tables, history: &[Moment]) {
    for lock in &mut tables.locks {
        lock.trend = vec![0.0; MAX_PERIODS];
        for moment in
            history.iter().filter(|it| it.pid == lock.pid && lock.label.is(&it.lock_id, &it.lock))
        {
            let index = (MAX_PERIODS - 1).checked_sub(moment.seconds_before as usize);
            if let Some(index) = index {
                // A wait that ended in this second may have begun long before it.
                lock.trend[index] = (moment.waiters as f64).max(moment.wait_seconds.min(1.0));
            }
        }
    }
}
