//! Fetches debug files with elfutils' client, which owns the server list and the cache.

use super::notes::Notes;
use super::{debug_files, helper_process, open};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use wait_timeout::ChildExt;

const DEADLINE: Duration = Duration::from_secs(30);
/// Without this pause, a dead server would cost the whole deadline for every module.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Debuginfod {
    failed_at: Option<Instant>,
}

impl Debuginfod {
    /// `what` is "debuginfo" or "executable".
    pub fn fetch(&mut self, what: &str, build_id: &[u8], notes: &mut Notes) -> Option<File> {
        if self.failed_at.is_some_and(|time| time.elapsed() < PAUSE_AFTER_FAILURE) {
            return None;
        }
        find(what, &debug_files::build_id_text(build_id)?).unwrap_or_else(|error| {
            self.failed_at = Some(Instant::now());
            notes.add(format!(
                "cannot fetch debug files with debuginfod-find: {error}; check that it is \
                 installed and that DEBUGINFOD_URLS names a live server"
            ));
            None
        })
    }
}

fn find(what: &str, build_id: &str) -> io::Result<Option<File>> {
    let mut child = Command::new("debuginfod-find")
        .args([what, build_id])
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let Ok(Some(status)) = child.wait_timeout(DEADLINE) else {
        helper_process::kill(child);
        return Err(io::ErrorKind::TimedOut.into());
    };
    let Some(mut output) = child.stdout.filter(|_| status.success()) else { return Ok(None) };
    let mut path = String::new();
    output.read_to_string(&mut path)?;
    open::regular_file(Path::new(path.trim_end())).map(Some)
}
