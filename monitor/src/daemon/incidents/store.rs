//! A folder of incidents. A file appears whole or not at all.

use super::{Head, Incident, VERSION};
use crate::daemon::role::Audience;
use crate::render::types::Moment;
use crate::report_file;
use anyhow::{Result, anyhow, ensure};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

pub(super) const UNFINISHED: &str = ".unfinished-";

pub(super) struct Store {
    folder: PathBuf,
    /// Locked, so that two daemons cannot share it.
    handle: File,
    /// By ID.
    entries: BTreeMap<String, Entry>,
    next_serial: usize,
}

pub(super) struct Entry {
    pub head: Head,
    pub is_from_this_run: bool,
    bytes: u64,
    /// IDs sort by time too, but only until the clock is stepped back.
    serial: usize,
}

pub fn load(path: &Path) -> Result<Incident> {
    #[derive(Deserialize)]
    struct Rest {
        history: Vec<Moment>,
    }
    let (head, report) = (load_head(path)?, report_file::load(path)?);
    Ok(Incident { head, report, history: parse::<Rest>(path)?.history })
}

pub fn load_head(path: &Path) -> Result<Head> {
    #[derive(Deserialize)]
    struct Outer {
        incident: serde_json::Value,
    }
    let head = parse::<Outer>(path)?.incident;
    let version = head["version"].as_u64().unwrap_or_default();
    ensure!(
        version <= VERSION.into(),
        "{} has incident version {version}, and this build reads up to {VERSION}; upgrade lockmon",
        path.display()
    );
    serde_json::from_value(head).map_err(|error| malformed(path, error))
}

/// The oldest first.
pub fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|it| it == "json") && path.is_file());
    paths.sort();
    Ok(paths)
}

pub fn path(folder: &Path, id: &str) -> PathBuf {
    folder.join(format!("{id}.json"))
}

fn parse<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_slice(&report_file::read_json(path)?).map_err(|error| malformed(path, error))
}

fn malformed(path: &Path, error: serde_json::Error) -> anyhow::Error {
    anyhow!("{} is not a whole incident: {error}; copy it again", path.display())
}

impl Store {
    pub fn open(folder: &Path) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let handle = File::open(folder)?;
        handle.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another daemon uses it"),
            TryLockError::Error(error) => error,
        })?;
        for entry in fs::read_dir(folder)?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(UNFINISHED) {
                fs::remove_file(entry.path())?;
            }
        }
        // A file that is not ours, or is from a newer release, is neither counted nor deleted.
        let entries = list(folder)?.into_iter().enumerate().filter_map(|(serial, path)| {
            let head =
                load_head(&path).ok().filter(|it| path.file_stem() == Some(it.id.as_ref()))?;
            let bytes = path.metadata().ok()?.len();
            Some((head.id.clone(), Entry { head, is_from_this_run: false, bytes, serial }))
        });
        let entries = BTreeMap::from_iter(entries);
        let next_serial = entries.values().map(|it| it.serial + 1).max().unwrap_or(0);
        Ok(Self { folder: folder.into(), handle, entries, next_serial })
    }

    /// False once its folder has been deleted, moved or replaced.
    pub fn is_in_place(&self) -> bool {
        let identity = |it: io::Result<fs::Metadata>| it.ok().map(|it| (it.dev(), it.ino()));
        identity(fs::metadata(&self.folder)) == identity(self.handle.metadata())
    }

    pub fn newest(&self, fits: impl Fn(&Entry) -> bool) -> Option<&Entry> {
        self.entries.values().filter(|entry| fits(entry)).max_by_key(|entry| entry.serial)
    }

    pub fn heads(&self) -> impl Iterator<Item = &Head> {
        self.entries.values().map(|entry| &entry.head)
    }

    pub fn load(&self, id: &str) -> Result<Incident> {
        load(&self.path(id))
    }

    pub fn write(&mut self, incident: &Incident) -> io::Result<()> {
        let (head, json) = (incident.head.clone(), serde_json::to_vec(incident)?);
        let mut file = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(&self.folder)?;
        file.write_all(&json)?;
        file.as_file().sync_all()?;
        file.persist(self.path(&head.id))?;
        let serial = self.entries.get(&head.id).map_or(self.next_serial, |entry| entry.serial);
        self.next_serial += 1;
        let entry = Entry { head, is_from_this_run: true, bytes: json.len() as u64, serial };
        self.entries.insert(incident.head.id.clone(), entry);
        self.handle.sync_all()
    }

    pub fn bytes(&self) -> u64 {
        self.entries.values().map(|entry| entry.bytes).sum()
    }

    /// Users' incidents go first, so that no user can push out the scheduler's. One always stays.
    pub fn trim(&mut self, limit: u64) -> io::Result<()> {
        while self.bytes() > limit && self.entries.len() > 1 {
            let worth = |it: &&Entry| (it.head.audience == Audience::Admin, it.serial);
            let oldest = self.entries.values().min_by_key(worth);
            let Some(id) = oldest.map(|entry| entry.head.id.clone()) else { break };
            match fs::remove_file(self.path(&id)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => self.entries.remove(&id),
            };
        }
        Ok(())
    }

    fn path(&self, id: &str) -> PathBuf {
        path(&self.folder, id)
    }
}
