//! Capture files: writing one, and the host that replays one.

use super::Host;
use crate::anonymize::Anonymizer;
use crate::collect::detail::Detail;
use crate::report_file::GZIP_MAGIC;
use anyhow::{Error, Result, anyhow, ensure};
use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use monitor_core::capture::{Codec, Command, Damage, Header, Record, VERSION};
use monitor_core::engine::EngineSettings;
use monitor_core::observation::Observation;
use monitor_core::plan::Plan;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// Both before compression.
pub const MAX_BYTES: u64 = 1 << 30;
const MAX_LINE_BYTES: u64 = 64 << 20;
/// Kept free for the last record.
const END_BYTES: u64 = 64;

pub struct Writer {
    path: PathBuf,
    /// After a failure, the error.
    stream: io::Result<GzEncoder<File>>,
    codec: Codec,
    anonymizer: Option<Anonymizer>,
    bytes: u64,
    at_limit: bool,
}

pub struct Replay {
    pub header: Header,
    /// The command went on after the capture had reached its size limit.
    pub ended_at_limit: bool,
    lines: Lines,
    codec: Codec,
    next: Option<Observation>,
}

struct Lines {
    path: PathBuf,
    stream: Box<dyn BufRead>,
    number: usize,
    bytes: u64,
}

impl Writer {
    pub fn create(
        path: &Path,
        command: Command,
        settings: &EngineSettings,
        anonymizer: Option<Anonymizer>,
    ) -> Result<Self> {
        let monitor = env!("CARGO_PKG_VERSION").into();
        let header = Header { version: VERSION, monitor, command, settings: settings.clone() };
        let file = create_private(path).map_err(|error| {
            anyhow!("cannot write {}: {error}; choose another path", path.display())
        })?;
        let stream = Ok(GzEncoder::new(file, Compression::fast()));
        let mut writer = Self {
            path: path.into(),
            stream,
            codec: Codec::default(),
            anonymizer,
            bytes: 0,
            at_limit: false,
        };
        writer.write(&header, MAX_BYTES);
        Ok(writer)
    }

    /// A failure is kept for `finish`, so that it does not cost the user the report.
    pub fn add(&mut self, seen: &Observation) {
        if !self.at_limit && self.stream.is_ok() {
            let look = Record::Look(self.codec.encode(seen).into());
            self.write(&look, MAX_BYTES - END_BYTES);
        }
    }

    /// Returns whether the capture had to end early, at its size limit.
    pub fn finish(mut self) -> Result<bool> {
        self.write(&Record::End { at_limit: self.at_limit }, MAX_BYTES);
        self.stream.and_then(GzEncoder::finish).map_err(|error| {
            anyhow!(
                "cannot write {}: {error}; free some space, or choose another path",
                self.path.display()
            )
        })?;
        Ok(self.at_limit)
    }

    fn write(&mut self, record: &impl Serialize, limit: u64) {
        let Ok(stream) = &mut self.stream else { return };
        let line = match &self.anonymizer {
            Some(anonymizer) => anonymizer.to_json(record).and_then(|it| serde_json::to_vec(&it)),
            None => serde_json::to_vec(record),
        };
        let written = line.map_err(io::Error::from).and_then(|mut line| {
            line.push(b'\n');
            if line.len() as u64 > MAX_LINE_BYTES || self.bytes + line.len() as u64 > limit {
                self.at_limit = true;
                return Ok(());
            }
            self.bytes += line.len() as u64;
            stream.write_all(&line)
        });
        if let Err(error) = written {
            self.stream = Err(error);
        }
    }
}

/// An existing file is replaced rather than rewritten, since others may have it open.
fn create_private(path: &Path) -> io::Result<File> {
    if fs::symlink_metadata(path).is_ok_and(|it| it.is_file()) {
        fs::remove_file(path)?;
    }
    let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    if file.metadata()?.is_file() {
        file.set_permissions(Permissions::from_mode(0o600))?;
    }
    Ok(file)
}

impl Replay {
    pub fn open(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            lockmon_capture: u64,
        }
        let (name, mut lines) = (path.display(), Lines::open(path)?);
        let first = lines.next()?.unwrap_or_default();
        let Versioned { lockmon_capture: version } = serde_json::from_slice(&first).map_err(|_| {
            anyhow!("{name} is not a capture; save one with --capture, or open a report with `monitor show`")
        })?;
        ensure!(
            version <= VERSION.into(),
            "{name} has capture version {version}, and this build reads up to {VERSION}; upgrade lockmon"
        );
        let header: Header = lines.parse(&first)?;
        header.check().map_err(|damage| lines.damaged(describe(damage)))?;
        let mut replay =
            Self { header, ended_at_limit: false, lines, codec: Codec::default(), next: None };
        replay.next = replay.read_look()?;
        ensure!(
            replay.next.is_some(),
            "{name} holds no look; capture again, for longer or fewer processes"
        );
        Ok(replay)
    }

    fn read_look(&mut self) -> Result<Option<Observation>> {
        let line = self.lines.next()?.ok_or_else(|| self.lines.cut_short())?;
        match self.lines.parse(&line)? {
            Record::Look(look) => {
                self.codec.decode(*look).map(Some).map_err(|it| self.lines.damaged(describe(it)))
            }
            Record::End { at_limit } => {
                self.ended_at_limit = at_limit;
                // Reading on to the end is also what verifies the checksum.
                self.lines
                    .next()?
                    .map_or(Ok(None), |_| Err(self.lines.damaged("it goes on after its end")))
            }
        }
    }
}

impl Host for Replay {
    fn observe(&mut self, _: Detail) -> Result<Observation> {
        let seen = self.next.take().ok_or_else(|| self.lines.cut_short())?;
        self.next = self.read_look()?;
        Ok(seen)
    }

    /// The capture already holds what following the plan showed.
    fn follow(&mut self, _: Plan) {}

    fn is_over(&self) -> bool {
        self.next.is_none()
    }
}

impl Lines {
    /// A user may have unpacked the file, to see what it holds before sending it on.
    fn open(path: &Path) -> Result<Self> {
        let unreadable = |error| {
            anyhow!("cannot read {}: {error}; check the path and its permissions", path.display())
        };
        let file = File::open(path).map_err(unreadable)?;
        let size = file.metadata().map_err(unreadable)?.len();
        let mut file = BufReader::new(file);
        let stream: Box<dyn BufRead> =
            match file.fill_buf().map_err(unreadable)?.starts_with(&GZIP_MAGIC) {
                true => Box::new(BufReader::new(GzDecoder::new(file))),
                false => Box::new(file),
            };
        let lines = Self { path: path.into(), stream, number: 0, bytes: 0 };
        if size > MAX_BYTES { Err(lines.too_large()) } else { Ok(lines) }
    }

    /// Skips blank lines. None at the end of the file.
    fn next(&mut self) -> Result<Option<Vec<u8>>> {
        loop {
            let mut line = Vec::new();
            self.number += 1;
            let read = self.stream.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut line);
            let size = read.map_err(|error| match error.kind() {
                ErrorKind::UnexpectedEof => self.cut_short(),
                _ => self.damaged(error),
            })? as u64;
            self.bytes += size;
            if size > MAX_LINE_BYTES || self.bytes > MAX_BYTES {
                return Err(self.too_large());
            }
            // An editor on Windows may have put a byte order mark in front.
            let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            if size == 0 || !text.is_empty() {
                return Ok((size > 0).then(|| text.into()));
            }
        }
    }

    fn parse<T: DeserializeOwned>(&self, line: &[u8]) -> Result<T> {
        serde_json::from_slice(line).map_err(|error| match error.is_eof() {
            true => self.cut_short(),
            false => self.damaged(error),
        })
    }

    fn cut_short(&self) -> Error {
        anyhow!(
            "{} is cut short at line {}; copy it again, or capture again and let the command end",
            self.path.display(),
            self.number
        )
    }

    fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        anyhow!(
            "{} is damaged at line {} ({cause}); copy it again",
            self.path.display(),
            self.number
        )
    }

    fn too_large(&self) -> Error {
        anyhow!(
            "{} is too large: a capture unpacks to at most {} GiB, in lines of at most {} MiB; is it the right file?",
            self.path.display(),
            MAX_BYTES >> 30,
            MAX_LINE_BYTES >> 20
        )
    }
}

fn describe(damage: Damage) -> &'static str {
    match damage {
        Damage::TimeGoesBack => "a look is older than the one before it",
        Damage::UnknownThread => "it refers to a thread that the look before lacks",
        Damage::OutOfRange => "a number is out of range",
    }
}
