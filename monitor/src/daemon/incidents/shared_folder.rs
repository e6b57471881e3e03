//! Copies of jobs' verdicts, in a folder that a site shares between its nodes and login nodes.
//!
//! Each job has a folder of root's, named by its ID. The files there belong to the job's owner, and
//! nobody else can read them.

use super::SavedVerdict;
use super::store::{self, UNFINISHED};
use crate::daemon::{lock, spawn};
use crate::render::escape::printable;
use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tracing::error;

pub const DEFAULT_FOLDER: &str = "/var/lib/lockmon-verdicts";
/// Copies that wait in memory for the file server.
const MAX_PENDING: usize = 64;
const RETRY_AFTER: Duration = Duration::from_secs(30);

/// Writes on a thread of its own, since a dead file server is just what makes jobs hang.
#[derive(Default)]
pub struct Copier(Arc<Mutex<Queue>>);

#[derive(Default)]
struct Queue {
    /// By incident, so only the latest state of each is written.
    pending: BTreeMap<String, (SavedVerdict, PathBuf)>,
    is_served: bool,
}

impl Copier {
    pub fn copy(&self, verdict: &SavedVerdict, folder: &Path) {
        let mut queue = lock(&self.0);
        queue.pending.insert(verdict.head.id.clone(), (verdict.clone(), folder.into()));
        if queue.pending.len() > MAX_PENDING {
            queue.pending.pop_first();
        }
        if !queue.is_served {
            let theirs = self.0.clone();
            queue.is_served = spawn("verdicts", move || serve(&theirs)).is_ok();
        }
    }
}

pub fn of_job(folder: &Path, job: u32) -> PathBuf {
    folder.join(job.to_string())
}

/// Ends when nothing is left.
fn serve(queue: &Mutex<Queue>) {
    let take = || {
        let mut queue = lock(queue);
        queue.is_served = !queue.pending.is_empty();
        queue.pending.pop_last()
    };
    let mut is_failing = false;
    while let Some((id, (verdict, folder))) = take() {
        let Err(error) = write(&verdict, &folder) else { continue };
        if !std::mem::replace(&mut is_failing, true) {
            let cause = format!("cannot copy a verdict to {}: {error:#}", folder.display());
            error!("{}; will keep trying", printable(&cause));
        }
        lock(queue).pending.entry(id).or_insert((verdict, folder));
        std::thread::sleep(RETRY_AFTER);
    }
}

fn write(verdict: &SavedVerdict, folder: &Path) -> Result<()> {
    let Some(record) = &verdict.head.job else { return Ok(()) };
    check_is_ours(folder)?;
    let folder = of_job(folder, record.id);
    fs::DirBuilder::new().recursive(true).create(&folder).context(
        "root must be able to write there, and under systemd that takes verdict-dir.conf",
    )?;
    check_is_ours(&folder)?;
    fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
    let mut file = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(&folder)?;
    file.write_all(&serde_json::to_vec(&verdict.to_incident())?)?;
    file.as_file().set_permissions(Permissions::from_mode(0o400))?;
    file.as_file().sync_all()?;
    fchown(file.as_file(), verdict.head.uid, None)
        .context("the daemon needs CAP_CHOWN; restart it, under systemd with verdict-dir.conf")?;
    file.persist(store::path(&folder, &verdict.head.id))?;
    Ok(())
}

/// Whoever else could write there could lead us to any other place.
fn check_is_ours(folder: &Path) -> Result<()> {
    let facts = fs::metadata(folder).context("create it, as root's with mode 755")?;
    ensure!(
        facts.uid() == rustix::process::geteuid().as_raw() && facts.mode() & 0o022 == 0,
        "other users can write to {}; make it root's, with mode 755",
        folder.display()
    );
    Ok(())
}

#[test]
fn a_folder_that_others_can_write_is_refused() {
    use monitor_core::job_record::{JobRecord, Occasion};
    let folder = tempfile::tempdir().unwrap();
    let verdict =
        SavedVerdict::new(JobRecord::new(7, Occasion::TimeLimit), None, Default::default());
    let with_mode = |mode| {
        fs::set_permissions(&folder, Permissions::from_mode(mode)).unwrap();
        write(&verdict, folder.path())
    };
    assert!(with_mode(0o1777).unwrap_err().to_string().contains("other users can write"));
    with_mode(0o755).unwrap();
    let files = store::list(&of_job(folder.path(), 7)).unwrap();
    assert!(SavedVerdict::load(&files[0]).unwrap().head.is_about_job(7));
}
