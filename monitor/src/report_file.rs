//! Reports on disk.

use crate::render::types::Report;
use anyhow::{Result, anyhow, ensure};
use monitor_core::report::VERSION;
use serde::Deserialize;
use std::fs::{File, OpenOptions};
use std::io::{Read, Write};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const MAX_REPORT_BYTES: u64 = 512 << 20;

pub fn load(path: &Path) -> Result<Report> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let name = path.display();
    let json = &read_json(path)?;
    ensure!(
        !json.starts_with(&GZIP_MAGIC),
        "{name} is compressed; if it is a capture, open it with `monitor replay`"
    );
    let malformed =
        |error| anyhow!("{name} is not a whole report: {error}; save one with --output or --json");
    let Versioned { version } = serde_json::from_slice(json).map_err(malformed)?;
    ensure!(
        version <= VERSION,
        "{name} has format version {version}, and this build reads up to {VERSION}; upgrade lockmon"
    );
    serde_json::from_slice(json).map_err(malformed)
}

/// The text of a report, or of something that contains one.
pub fn read_json(path: &Path) -> Result<Vec<u8>> {
    let name = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_REPORT_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| {
            anyhow!("cannot read {name}: {error}; check the path and its permissions")
        })?;
    ensure!(
        bytes.len() as u64 <= MAX_REPORT_BYTES,
        "{name} is over 512 MiB; is it the right file?"
    );
    // An editor on Windows may have put a byte order mark in front.
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).map(Vec::from).unwrap_or(bytes))
}

/// Opened before a recording, so that a bad path does not waste it, and replaced only after it.
pub struct Output {
    file: File,
    path: PathBuf,
}

impl Output {
    pub fn open(path: &Path) -> Result<Self> {
        // Stacks and paths of other users' processes are not for everyone.
        let file =
            OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path);
        let file = file.map_err(|error| {
            anyhow!("cannot write {}: {error}; choose another path", path.display())
        })?;
        Ok(Self { file, path: path.into() })
    }

    /// Leaves the file as it is, or absent.
    pub fn check(path: &Path) -> Result<()> {
        match std::fs::symlink_metadata(path) {
            Ok(found) if found.file_type().is_fifo() => Ok(()),
            Ok(_) => Self::open(path).map(drop),
            Err(_) => Self::open(path).and_then(|_| Ok(std::fs::remove_file(path)?)),
        }
    }

    pub fn write(mut self, bytes: &[u8]) -> Result<()> {
        let mut replace = || {
            if self.file.metadata()?.is_file() {
                self.file.set_len(0)?;
            }
            self.file.write_all(bytes)
        };
        replace().map_err(|error| {
            anyhow!(
                "cannot write {}: {error}; free some space, or choose another path",
                self.path.display()
            )
        })
    }
}
