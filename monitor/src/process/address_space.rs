//! What a process has mapped, and where.

use super::guarded::guarded;
use super::mapping::Mapping;
use super::memory::Memory;
use std::{fs, io};

#[derive(Clone, Debug)]
pub struct AddressSpace {
    pub memory: Memory,
    /// In order of address.
    pub mappings: Vec<Mapping>,
}

impl AddressSpace {
    pub fn read(memory: Memory) -> io::Result<Self> {
        let path = format!("/proc/{}/maps", memory.tid);
        let maps = guarded(memory.pid, move || fs::read(path))?.map_err(|error| {
            match error.raw_os_error() {
                Some(libc::ESRCH) => io::ErrorKind::NotFound.into(),
                _ => error,
            }
        })?;
        let mappings = String::from_utf8_lossy(&maps).split('\n').filter_map(parse).collect();
        Ok(Self { memory, mappings })
    }

    pub fn mapping(&self, address: u64) -> Option<&Mapping> {
        let index = self.mappings.partition_point(|mapping| mapping.end <= address);
        self.mappings.get(index).filter(|mapping| mapping.start <= address)
    }
}

// The procfs crate rejects the whole file if one path is not UTF-8.
fn parse(line: &str) -> Option<Mapping> {
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let (start, end) = hex(start).zip(hex(end)).filter(|(start, end)| start < end)?;
    let permissions = fields.next()?;
    let offset = fields.next()?;
    let (major, minor) = fields.next()?.split_once(':')?;
    Some(Mapping {
        start,
        end,
        offset: hex(offset)?,
        device: rustix::fs::makedev(hex(major)? as u32, hex(minor)? as u32),
        inode: fields.next()?.parse().ok()?,
        executable: permissions.contains('x'),
        shared: permissions.contains('s'),
        path: fields.next().unwrap_or_default().trim_start().to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces() {
        let mapping = parse("1000-3000 r-xs 00002000 fe:01 42      /a b/c (deleted)").unwrap();
        assert_eq!(mapping.path, "/a b/c (deleted)");
        assert_eq!((mapping.offset, mapping.device, mapping.inode), (0x2000, 0xfe01, 42));
        assert!(mapping.executable && mapping.shared);
    }

    #[test]
    fn a_range_that_runs_backwards_is_no_mapping() {
        assert_eq!(parse("3000-1000 rw-p 00000000 00:00 0 "), None);
    }

    #[test]
    fn anonymous_memory_has_no_path() {
        assert_eq!(parse("1000-3000 rw-p 00000000 00:00 0 ").unwrap().path, "");
    }

    #[test]
    fn fuzz_maps() {
        let lines =
            ["1000-3000 r-xs 00002000 fe:01 42      /a b/c (deleted)", "1000-3000 rw-p 0 00:00 0 "];
        crate::fuzz::text(2000, &lines, |line| {
            parse(line).inspect(|it| assert!(it.start < it.end)).is_some()
        });
    }
}
